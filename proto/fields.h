// Reflection for protobuf-c: reads and writes the fields of any message through its descriptor.
#ifndef OARLOCK_PROTO_FIELDS_H_
#define OARLOCK_PROTO_FIELDS_H_

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"

// One value of any type that program.proto uses.
typedef union {
  int32_t int32;  // This also holds an enum's number.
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

// Returns how many values a field has been given: 0 or 1, unless it is repeated. A default value
// does not count.
size_t oar_field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);

// Returns value `index` of a repeated field, or the value of a singular field.
oar_field_value oar_field_get(const ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field, size_t index);

// Sets a singular field, or appends to a repeated one. A repeated field must have been filled by
// this function alone, because its capacity is inferred from its length. Returns false if memory
// ran out.
bool oar_field_add(oar_arena *arena, ProtobufCMessage *message,
                   const ProtobufCFieldDescriptor *field, oar_field_value value);

// Returns a new message with no fields set, or NULL if memory ran out.
ProtobufCMessage *oar_message_create(oar_arena *arena, const ProtobufCMessageDescriptor *type);

#endif  // OARLOCK_PROTO_FIELDS_H_
