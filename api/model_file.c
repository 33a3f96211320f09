// The public functions that create, load and save programs. They are here, above ops/, because they
// bind a program to the process's op registry, which framework/ cannot name.
#include "framework/model_file/model_file.h"

#include <string.h>

#include "base/file.h"
#include "framework/ir/program_files.h"
#include "ops/registry.h"

static const size_t max_model_bytes = INT32_MAX;  // This is protobuf's own limit.

static oar_format format_of(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && strcmp(dot, ".pb") == 0 ? OAR_FORMAT_BINARY : OAR_FORMAT_TEXT;
}

oar_error *oar_program_create(const char *name, oar_program **program) {
  *program = NULL;
  return oar_program_new(name, &oar_ops, program);
}

oar_error *oar_program_parse(const void *data, size_t size, oar_format format, const char *source,
                             oar_program **program) {
  *program = NULL;
  return oar_model_read(data, size, format, source ? source : "model", &oar_ops, program);
}

oar_error *oar_program_load(const char *path, oar_program **program) {
  *program = NULL;
  oar_text contents = {0};
  oar_error *error = oar_file_read(path, max_model_bytes, &contents);
  // To protobuf, an empty file is a valid empty program. But it is usually left by a failed export.
  if (!error && !contents.size) {
    error = oar_errorf(OAR_ERROR_PROGRAM, "%s: the file is empty", path);
  }
  if (!error) {
    error = oar_program_parse(contents.data, contents.size, format_of(path), path, program);
  }
  oar_text_free(&contents);
  OAR_TRY(error);
  error = oar_program_use_model_file(*program, path, OAR_FILE_MODEL);
  if (error) {
    oar_program_free(*program);
    *program = NULL;
  }
  return error;
}

// Encodes the program, and refuses a result that would be too large to read back.
static oar_error *write_model(const oar_program *program, oar_format format, oar_text *contents) {
  OAR_TRY(oar_model_write(program, format, contents));
  if (contents->size <= max_model_bytes) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM,
                    "the model file would have %s, and protobuf's limit is 2 GiB: declare large "
                    "parameters by their shapes, and keep their values in a checkpoint",
                    oar_bytes_phrase((double)contents->size).text);
}

oar_error *oar_program_serialize(const oar_program *program, oar_format format, char **data,
                                 size_t *size) {
  *data = NULL;
  if (format != OAR_FORMAT_TEXT && format != OAR_FORMAT_BINARY) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%d is not a format", format);
  }
  oar_text contents = {0};
  oar_error *error = write_model(program, format, &contents);
  *size = contents.size;
  if (!error) error = oar_text_finish(&contents, data);
  oar_text_free(&contents);
  return error;
}

oar_error *oar_program_save(const oar_program *program, const char *path) {
  OAR_TRY(oar_program_check_output(program, path, OAR_FILE_MODEL));
  oar_text contents = {0};
  oar_error *error = write_model(program, format_of(path), &contents);
  if (!error) error = oar_file_write(path, contents.data, contents.size);
  oar_text_free(&contents);
  return error;
}
