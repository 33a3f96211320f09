// Writes a Program message in protobuf's text format. The printer follows the message descriptors,
// so a new field in program.proto needs no code here.
#ifndef OARLOCK_PROTO_PRINTER_H_
#define OARLOCK_PROTO_PRINTER_H_

#include "base/text.h"
#include "proto/program.pb-c.h"

// Appends the program's text to `out`, wrapped at 100 columns.
void oar_print_text(const Oarlock__Program *program, oar_text *out);

#endif  // OARLOCK_PROTO_PRINTER_H_
