// Compares two models by writing both as canonical text and finding the first byte that differs.
#include "trainer/checkpoint/same_model.h"

#include <string.h>

#include "base/text.h"
#include "framework/ir/program.h"
#include "framework/model_file/model_file.h"

// A quotation ends at the first gap between words after this many characters.
enum { MAX_QUOTE_LENGTH = 240 };

// Parses a model and writes it again, without the parts that may differ. Writing it again removes
// any differences of spelling between versions of Oarlock.
static oar_error *canonicalize(const char *text, const oar_op_registry *registry, oar_text *out) {
  oar_program *program = NULL;
  OAR_TRY(oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, "its model", registry, &program));
  program->name = "";
  program->training = (oar_training)OAR_TRAINING_INIT;
  OAR_EACH (optimizer, program->optimizers) optimizer->options.learning_rate = 0;
  oar_error *error = oar_model_write_without_weights(program, out);
  oar_program_free(program);
  return error;
}

// A statement begins a line. The lines that continue it are indented by four spaces or more.
static bool starts_statement(const char *text, const char *at) {
  return at == text || (at[-1] == '\n' && strncmp(at, "    ", 4) != 0);
}

static bool ends_statement(const char *text, const char *at) {
  return !*at || (*at == '\n' && starts_statement(text, at + 1));
}

// Appends the statement that contains `text[offset]`, on one line and between backquotes.
static void quote_statement(const char *text, size_t offset, oar_text *out) {
  const char *at = text + offset;
  while (!starts_statement(text, at)) at--;
  at += strspn(at, " \n");
  if (!*at) {
    oar_text_printf(out, "nothing");
    return;
  }
  oar_text_printf(out, "`");
  for (size_t length = 0; !ends_statement(text, at); length++) {
    size_t blanks = strspn(at, " \n");
    if (!blanks) {
      oar_text_append(out, at++, 1);
    } else if (length <= MAX_QUOTE_LENGTH) {
      oar_text_append(out, " ", 1);
      at += blanks;
    } else {
      oar_text_printf(out, " ...");
      break;
    }
  }
  oar_text_printf(out, "`");
}

static oar_error *compare_texts(const char *saved, const char *current) {
  size_t offset = 0;
  while (saved[offset] && saved[offset] == current[offset]) offset++;
  if (saved[offset] == current[offset]) return NULL;
  oar_text message = {0};
  oar_text_printf(&message, "the model has changed: it had ");
  quote_statement(saved, offset, &message);
  oar_text_printf(&message, " where it now has ");
  quote_statement(current, offset, &message);
  oar_error *error =
      message.failed ? oar_out_of_memory() : oar_errorf(OAR_ERROR_DATA, "%s", message.data);
  oar_text_free(&message);
  return error;
}

oar_error *oar_check_same_model(const char *saved_text, const oar_program *program) {
  const oar_op_registry *registry = program->graph->registry;
  oar_text current_text = {0}, saved = {0}, current = {0};
  oar_error *error = oar_model_write_without_weights(program, &current_text);
  if (!error && strcmp(current_text.data, saved_text) != 0) {
    error = canonicalize(saved_text, registry, &saved);
    if (!error) error = canonicalize(current_text.data, registry, &current);
    if (!error) error = compare_texts(saved.data, current.data);
  }
  oar_text_free(&current_text);
  oar_text_free(&saved);
  oar_text_free(&current);
  return error;
}
