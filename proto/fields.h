// Reads and writes any message's fields through protobuf-c's descriptors.
#ifndef OARLOCK_PROTO_FIELDS_H_
#define OARLOCK_PROTO_FIELDS_H_

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"

// One value of any type that program.proto uses.
typedef union {
  int32_t int32;  // Or an enum's number.
  uint32_t uint32;
  int64_t int64;
  uint64_t uint64;
  double number;
  protobuf_c_boolean flag;
  char *string;
  ProtobufCMessage *message;
} oar_field_value;

static inline bool oar_field_is_repeated(const ProtobufCFieldDescriptor *field) {
  return field->label == PROTOBUF_C_LABEL_REPEATED;
}

// How many values were given: 0 or 1 unless the field is repeated. A default does not count.
size_t oar_field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);

oar_field_value oar_field_get(const ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field, size_t index);

// Sets a singular field, or appends to a repeated one that only this function has filled. False if
// memory ran out.
bool oar_field_add(oar_arena *arena, ProtobufCMessage *message,
                   const ProtobufCFieldDescriptor *field, oar_field_value value);

// A message with no fields set, or NULL if memory ran out.
ProtobufCMessage *oar_message_create(oar_arena *arena, const ProtobufCMessageDescriptor *type);

#endif  // OARLOCK_PROTO_FIELDS_H_
