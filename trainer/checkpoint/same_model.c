#include "trainer/checkpoint/same_model.h"

#include "framework/model_file/model_file.h"

enum { LONGEST_QUOTE = 240 };

// Both models are read and written again, so that it does not matter which version wrote one.
static oar_error *spell_out(const char *text, const oar_op_registry *registry, oar_text *out) {
  oar_program *program = NULL;
  OAR_TRY(oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, "its model", registry, &program));
  program->name = "";
  program->training = (oar_training)OAR_TRAINING_INIT;
  OAR_EACH (recorded, program->optimizers) recorded->options.learning_rate = 0;
  oar_error *error = oar_model_write_without_weights(program, out);
  oar_program_free(program);
  return error;
}

// A statement begins a line. The lines that continue it are indented by four spaces or more.
static bool starts_statement(const char *text, const char *at) {
  return at == text || (at[-1] == '\n' && strncmp(at, "    ", 4) != 0);
}

// The statement around a place, on one line.
static void quote(const char *text, size_t place, oar_text *out) {
  const char *at = text + place;
  while (!starts_statement(text, at)) at--;
  at += strspn(at, " \n");
  if (!*at) {
    oar_text_printf(out, "nothing");
    return;
  }
  oar_text_printf(out, "`");
  for (size_t length = 0; *at && (*at != '\n' || !starts_statement(text, at + 1)); length++) {
    size_t blanks = strspn(at, " \n");
    if (blanks && length > LONGEST_QUOTE) {
      oar_text_printf(out, " ...");
      break;
    }
    oar_text_append(out, blanks ? " " : at, 1);
    at += blanks ? blanks : 1;
  }
  oar_text_printf(out, "`");
}

static oar_error *compare(const char *was, const char *is) {
  size_t place = 0;
  while (was[place] && was[place] == is[place]) place++;
  if (was[place] == is[place]) return NULL;
  oar_text message = {0};
  oar_text_printf(&message, "the model has changed: it had ");
  quote(was, place, &message);
  oar_text_printf(&message, " where it now has ");
  quote(is, place, &message);
  oar_error *error =
      message.failed ? oar_out_of_memory() : oar_errorf(OAR_ERROR_DATA, "%s", message.data);
  oar_text_free(&message);
  return error;
}

oar_error *oar_check_same_model(const char *saved_text, const oar_program *program) {
  const oar_op_registry *registry = program->graph->registry;
  oar_text own = {0}, was = {0}, is = {0};
  oar_error *error = oar_model_write_without_weights(program, &own);
  if (!error && strcmp(own.data, saved_text) != 0) {
    error = spell_out(saved_text, registry, &was);
    if (!error) error = spell_out(own.data, registry, &is);
    if (!error) error = compare(was.data, is.data);
  }
  oar_text_free(&own);
  oar_text_free(&was);
  oar_text_free(&is);
  return error;
}
