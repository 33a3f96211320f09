// Finds a field's values by the offsets in its descriptor. protobuf-c stores a repeated field as a
// count and an array, an optional scalar as a `has_` flag and a value, and an optional string or
// message as a pointer. The count or the flag is at `quantifier_offset`.
#include "proto/fields.h"

#include <string.h>

#define MEMBER(type, message, offset) (*(type *)((char *)(message) + (offset)))

static bool is_pointer(const ProtobufCFieldDescriptor *field) {
  return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE;
}

static size_t value_size(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_ENUM: return sizeof(int32_t);
    case PROTOBUF_C_TYPE_BOOL: return sizeof(protobuf_c_boolean);
    default: return is_pointer(field) ? sizeof(void *) : sizeof(int64_t);
  }
}

static char *value_address(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                           size_t index) {
  if (!oar_field_is_repeated(field)) return (char *)message + field->offset;
  return MEMBER(char *, message, field->offset) + index * value_size(field);
}

size_t oar_field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
  if (oar_field_is_repeated(field)) return MEMBER(size_t, message, field->quantifier_offset);
  if (!is_pointer(field)) return MEMBER(protobuf_c_boolean, message, field->quantifier_offset) != 0;
  const void *pointer = MEMBER(void *, message, field->offset);
  return pointer && pointer != field->default_value;
}

oar_field_value oar_field_get(const ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field, size_t index) {
  oar_field_value value = {.uint64 = 0};
  memcpy(&value, value_address(message, field, index), value_size(field));
  return value;
}

bool oar_field_add(oar_arena *arena, ProtobufCMessage *message,
                   const ProtobufCFieldDescriptor *field, oar_field_value value) {
  size_t count = oar_field_count(message, field);
  if (oar_field_is_repeated(field)) {
    // A message has nowhere to store a capacity. But the array grows by doubling, so it can be full
    // only when its length is 0 or a power of two.
    bool may_be_full = (count & (count - 1)) == 0;
    size_t capacity = may_be_full ? count : count + 1;
    if (!oar_arena_grow(arena, (char *)message + field->offset, count, &capacity,
                        value_size(field))) {
      return false;
    }
    MEMBER(size_t, message, field->quantifier_offset) = count + 1;
  } else if (!is_pointer(field)) {
    MEMBER(protobuf_c_boolean, message, field->quantifier_offset) = true;
  }
  memcpy(value_address(message, field, count), &value, value_size(field));
  return true;
}

ProtobufCMessage *oar_message_create(oar_arena *arena, const ProtobufCMessageDescriptor *type) {
  ProtobufCMessage *message = oar_arena_allocate(arena, 1, type->sizeof_message);
  if (message) protobuf_c_message_init(type, message);
  return message;
}
