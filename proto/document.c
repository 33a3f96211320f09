// Hands a model file to the parser or printer for its encoding. When parsing fails, it looks for a
// better explanation than the first syntax error, such as a file of another format.
#include "proto/document.h"

#include <string.h>

#include "base/file_kind.h"
#include "proto/binary.h"
#include "proto/parser.h"
#include "proto/printer.h"
#include "proto/version.h"

static bool is_binary_program(const void *data, size_t size) {
  if (oar_is_plain_text(data, size)) return false;
  oar_error *error = oar_check_binary(data, size);
  oar_error_free(error);
  return !error;
}

// Looks for the underlying reason why a file did not parse: it is not a model, it is in the other
// encoding, or it has a newer format_version. Returns NULL if none of those applies.
static oar_error *diagnose(const void *data, size_t size, oar_format format, const char *source) {
  const char *kind = oar_file_kind(data, size);
  if (kind) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: not a model file: it is %s; %s", source, kind,
                      oar_file_advice(data, size, OAR_USE_MODEL));
  }
  if (format == OAR_FORMAT_TEXT) {
    if (!is_binary_program(data, size)) return oar_check_text_version(data, size, source);
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: this is a binary model, and only a name that ends in .pb is read as one",
                      source);
  }
  if (oar_is_plain_text(data, size) && memchr(data, ':', size)) {
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "%s: this is text, but a name that ends in .pb is read as binary; use .pbtxt",
                      source);
  }
  return oar_error_prefix(oar_check_binary_version(data, size), "%s", source);
}

static oar_error *decode(const void *data, size_t size, oar_format format, const char *source,
                         oar_document *document) {
  oar_arena *arena = &document->arena;
  if (format == OAR_FORMAT_TEXT) {
    OAR_TRY(oar_parse_text(data, size, source, arena, &document->lines, &document->program));
  } else {
    oar_error *error = oar_parse_binary(data, size, arena, &document->program);
    OAR_TRY(oar_error_prefix(error, "%s", source));
  }
  return oar_check_format_version(document->program->format_version);
}

oar_error *oar_document_parse(const void *data, size_t size, oar_format format, const char *source,
                              oar_document *document) {
  *document = (oar_document){0};
  if (format != OAR_FORMAT_TEXT && format != OAR_FORMAT_BINARY) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%s: %d is not a format", source, format);
  }
  if (size > INT32_MAX) {
    return oar_errorf(OAR_ERROR_PROGRAM, "%s: larger than protobuf's limit of 2 GiB", source);
  }
  if (!size) data = "";  // Empty input may come as NULL.
  oar_error *error = decode(data, size, format, source, document);
  if (!error) return NULL;
  document->program = NULL;
  oar_error *cause = diagnose(data, size, format, source);
  if (!cause) return error;
  oar_error_free(error);
  return cause;
}

int oar_document_line(const oar_document *document, const void *message) {
  return oar_message_line(&document->lines, message);
}

void oar_document_free(oar_document *document) {
  oar_arena_free(&document->arena);
  *document = (oar_document){0};
}

void oar_document_write(const Oarlock__Program *program, oar_format format, oar_text *out) {
  oar_text_append(out, "", 0);  // An empty program must still leave `out->data` a string.
  if (format == OAR_FORMAT_TEXT) {
    oar_print_text(program, out);
  } else {
    oar_pack_binary(program, out);
  }
}
