// protobuf-c does the decoding and encoding. But it keeps unknown fields and enum numbers, cuts a
// string at a NUL, and never says what was wrong with its input. So this file first walks the wire
// format itself, and checks each field against the schema.
#include "proto/binary.h"

#include <inttypes.h>

#include "base/utf8.h"
#include "proto/version.h"

// The bytes that have yet to be read.
typedef struct {
  const uint8_t *at, *end;
} byte_range;

// One field in the wire format.
typedef struct {
  uint64_t number;  // The field's number in the schema.
  ProtobufCWireType wire_type;
  uint64_t varint;     // The value, if the wire type is VARINT.
  byte_range payload;  // The value's bytes, for any other wire type.
} wire_field;

// Reads an integer that is stored in groups of 7 bits, lowest first. Returns false if it is cut
// short or too long.
static bool read_varint(byte_range *rest, uint64_t *value) {
  *value = 0;
  for (int shift = 0; shift < 64 && rest->at < rest->end; shift += 7) {
    uint8_t byte = *rest->at++;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Reads the next field. Returns false if the bytes are malformed or have run out.
static bool read_wire_field(byte_range *rest, wire_field *wire) {
  uint64_t tag, size = 0;
  if (!read_varint(rest, &tag)) return false;
  *wire = (wire_field){.number = tag >> 3, .wire_type = tag & 7};
  switch (wire->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: return read_varint(rest, &wire->varint);
    case PROTOBUF_C_WIRE_TYPE_64BIT: size = 8; break;
    case PROTOBUF_C_WIRE_TYPE_32BIT: size = 4; break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
      if (!read_varint(rest, &size)) return false;
      break;
    default: return false;
  }
  if (size > (uint64_t)(rest->end - rest->at)) return false;
  wire->payload = (byte_range){.at = rest->at, .end = rest->at + size};
  rest->at += size;
  return true;
}

// Returns the schema's description of a wire field, or NULL if the message type has no such
// field.
static const ProtobufCFieldDescriptor *field_of(const ProtobufCMessageDescriptor *type,
                                                const wire_field *wire) {
  if (wire->number > INT32_MAX) return NULL;
  return protobuf_c_message_descriptor_get_field(type, (unsigned)wire->number);
}

static bool wire_type_fits(const ProtobufCFieldDescriptor *field, ProtobufCWireType wire_type) {
  bool has_length = wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
  if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE) {
    return has_length;
  }
  if (has_length) return field->label == PROTOBUF_C_LABEL_REPEATED;  // This is a packed list.
  return wire_type == (field->type == PROTOBUF_C_TYPE_DOUBLE ? PROTOBUF_C_WIRE_TYPE_64BIT
                                                             : PROTOBUF_C_WIRE_TYPE_VARINT);
}

static oar_error *check_wire_field(const ProtobufCMessageDescriptor *type, const wire_field *wire) {
  const ProtobufCFieldDescriptor *field = field_of(type, wire);
  if (!field) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s has no field number %" PRIu64, type->short_name,
                      wire->number);
  }
  const char *problem = NULL;
  if (!wire_type_fits(field, wire->wire_type)) {
    problem = "has the wrong type: the file is damaged, or not an Oarlock model";
  } else if (field->type == PROTOBUF_C_TYPE_STRING) {
    problem = oar_string_problem((const char *)wire->payload.at,
                                 (size_t)(wire->payload.end - wire->payload.at));
  } else if (field->type == PROTOBUF_C_TYPE_ENUM &&
             !protobuf_c_enum_descriptor_get_value(field->descriptor, (int32_t)wire->varint)) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s.%s cannot be %" PRId32, type->short_name, field->name,
                      (int32_t)wire->varint);
  }
  if (!problem) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM, "%s.%s %s", type->short_name, field->name, problem);
}

// Checks a message and those nested in it. `file` is the start of the file, for offsets in errors.
static oar_error *check_message(const ProtobufCMessageDescriptor *type, byte_range rest,
                                const uint8_t *file) {
  while (rest.at < rest.end) {
    ptrdiff_t offset = rest.at - file;
    wire_field wire;
    if (!read_wire_field(&rest, &wire)) {
      return oar_errorf(OAR_ERROR_PROGRAM, "byte %td: the file is cut short or damaged", offset);
    }
    OAR_TRY(oar_error_prefix(check_wire_field(type, &wire), "byte %td", offset));
    const ProtobufCFieldDescriptor *field = field_of(type, &wire);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
      OAR_TRY(check_message(field->descriptor, wire.payload, file));
    }
  }
  return NULL;
}

oar_error *oar_check_binary(const uint8_t *data, size_t size) {
  return check_message(&oarlock__program__descriptor, (byte_range){.at = data, .end = data + size},
                       data);
}

oar_error *oar_check_binary_version(const uint8_t *data, size_t size) {
  int32_t version = 1;
  wire_field wire;
  byte_range rest = {.at = data, .end = data + size};
  while (read_wire_field(&rest, &wire)) {
    const ProtobufCFieldDescriptor *field = field_of(&oarlock__program__descriptor, &wire);
    if (field && field->offset == offsetof(Oarlock__Program, format_version) &&
        wire_type_fits(field, wire.wire_type)) {
      version = (int32_t)wire.varint;
    }
  }
  return oar_check_format_version(version);
}

// protobuf-c allocates through these two functions. The arena frees all the messages together.
static void *allocate(void *arena, size_t size) { return oar_arena_allocate(arena, size, 1); }

static void free_nothing(void *arena, void *pointer) {
  (void)arena;
  (void)pointer;
}

oar_error *oar_parse_binary(const uint8_t *data, size_t size, oar_arena *arena,
                            Oarlock__Program **program) {
  OAR_TRY(oar_check_binary(data, size));
  ProtobufCAllocator allocator = {.alloc = allocate, .free = free_nothing, .allocator_data = arena};
  *program = oarlock__program__unpack(&allocator, size, data);
  if (arena->failed) return oar_out_of_memory();
  return *program ? NULL : oar_errorf(OAR_ERROR_PROGRAM, "the file is damaged");
}

// Adapts an oar_text to protobuf-c's output interface.
typedef struct {
  ProtobufCBuffer base;
  oar_text *out;
} text_buffer;

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes) {
  oar_text_append(((text_buffer *)buffer)->out, bytes, size);
}

void oar_pack_binary(const Oarlock__Program *program, oar_text *out) {
  text_buffer buffer = {.base = {.append = append}, .out = out};
  oarlock__program__pack_to_buffer(program, &buffer.base);
}
