// Reads and writes a Program message in protobuf's binary encoding.
#ifndef OARLOCK_PROTO_BINARY_H_
#define OARLOCK_PROTO_BINARY_H_

#include "base/arena.h"
#include "base/text.h"
#include "proto/program.pb-c.h"

// Checks the bytes against the schema. It refuses what protobuf-c would silently accept or cut
// short: unknown fields, unknown enum values, and strings that hold a NUL or are not UTF-8.
oar_error *oar_check_binary(const uint8_t *data, size_t size);

// Checks the bytes and decodes them into messages that `arena` owns.
oar_error *oar_parse_binary(const uint8_t *data, size_t size, oar_arena *arena,
                            Oarlock__Program **program);

// Returns an error only if the bytes state a format_version that this library cannot read. The rest
// of the file need not fit the schema.
oar_error *oar_check_binary_version(const uint8_t *data, size_t size);

// Appends the program's encoding to `out`.
void oar_pack_binary(const Oarlock__Program *program, oar_text *out);

#endif  // OARLOCK_PROTO_BINARY_H_
