// Reads a Program message from protobuf's text format, which protobuf-c does not support. The
// parser follows the message descriptors, so a new field in program.proto needs no code here.
#ifndef OARLOCK_PROTO_PARSER_H_
#define OARLOCK_PROTO_PARSER_H_

#include "base/hash_table.h"
#include "proto/program.pb-c.h"

// Parses the text into messages that `arena` owns, and records in `lines` where each one starts.
// Errors begin with "SOURCE:LINE:COLUMN: ".
oar_error *oar_parse_text(const char *data, size_t size, const char *source, oar_arena *arena,
                          oar_hash_table *lines, Oarlock__Program **program);

// Returns the line that oar_parse_text() recorded in `lines` for a message, or 0 if there is none.
int oar_message_line(const oar_hash_table *lines, const void *message);

// Returns an error only if the text states a format_version that this library cannot read. The rest
// of the file need not fit the schema.
oar_error *oar_check_text_version(const char *data, size_t size, const char *source);

#endif  // OARLOCK_PROTO_PARSER_H_
