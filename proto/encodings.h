// The two encodings behind proto/document.h. Both are driven by the descriptors, so a field that is
// added to program.proto needs no code here.
#ifndef OARLOCK_PROTO_ENCODINGS_H_
#define OARLOCK_PROTO_ENCODINGS_H_

#include "proto/document.h"

oar_error *oar_parse_text(const char *data, size_t size, const char *source,
                          oar_document *document);
void oar_print_text(const Oarlock__Program *program, oar_text *out);

// Refuses whatever protobuf-c would drop or cut short without a word.
oar_error *oar_check_binary(const uint8_t *data, size_t size);
oar_error *oar_parse_binary(const uint8_t *data, size_t size, oar_document *document);
void oar_pack_binary(const Oarlock__Program *program, oar_text *out);

// These refuse a file that states a format_version that we cannot read, whatever else it holds.
oar_error *oar_check_text_version(const char *data, size_t size, const char *source);
oar_error *oar_check_binary_version(const uint8_t *data, size_t size);
oar_error *oar_check_format_version(int64_t version);

#endif  // OARLOCK_PROTO_ENCODINGS_H_
