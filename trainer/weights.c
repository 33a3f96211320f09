// Starting from the weights of another run, or of another framework.
#include <stdlib.h>

#include "base/suggest.h"
#include "executor/executor.h"
#include "framework/program.h"
#include "trainer/checkpoint.h"
#include "trainer/saved_run.h"

typedef struct {
  const oar_state *parameter;
  const oar_tensor *source;
} pairing;

typedef struct {
  oar_executor *executor;
  bool partial;
  oar_safetensors file;
  oar_table tensors, parameters;  // Of the file and of the model, by name.
  OAR_LIST(pairing) pairs;
  oar_text misfits;  // A line of the report for each parameter that is in no pair.
  oar_text report;
} loading;

static oar_phrase type_phrase(const oar_type *type) {
  return oar_phrasef("%s %s", oar_dtype_name(type->dtype),
                     oar_shape_phrase(type->shape, type->rank).text);
}

// A file's names often differ from the model's by a prefix, such as "module.".
static oar_phrase say_absent(const loading *self, const char *name) {
  oar_suggestion near = {name};
  OAR_EACH (entry, self->file.tensors) {
    if (self->partial || oar_table_get(&self->parameters, entry->name)) continue;
    size_t length = strlen(entry->name);
    if (length > strlen(name) && strcmp(entry->name + length - strlen(name), name) == 0) {
      near.nearest = entry->name;
      break;
    }
    oar_suggestion_consider(&near, entry->name);
  }
  if (!near.nearest) return oar_phrasef("is not in the file");
  return oar_phrasef("is not in the file, which has \"%s\"", near.nearest);
}

static oar_error *skip(loading *self, const char *name, oar_phrase reason) {
  oar_text_printf(&self->misfits, "  not loaded: \"%s\" %s\n", name, reason.text);
  if (self->partial) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "\"%s\" %s; or load only what fits (--partial)", name,
                    reason.text);
}

static oar_error *match(loading *self, const oar_state *parameter) {
  const oar_tensor *source = oar_table_get(&self->tensors, parameter->name);
  if (!source) return skip(self, parameter->name, say_absent(self, parameter->name));
  const oar_type *given = &source->type, *wanted = &parameter->type;
  bool converts = oar_is_floating(given->dtype) && oar_is_floating(wanted->dtype);
  if (!oar_same_shape(given, wanted) || (given->dtype != wanted->dtype && !converts)) {
    return skip(self, parameter->name,
                oar_phrasef("is %s in the file, but %s in the model", type_phrase(given).text,
                            type_phrase(wanted).text));
  }
  return OAR_PUSH(&self->file.arena, self->pairs, (pairing){parameter, source})
             ? NULL
             : oar_out_of_memory();
}

static oar_error *match_all(loading *self) {
  const oar_graph *graph = oar_executor_program(self->executor)->graph;
  oar_arena *arena = &self->file.arena;
  oar_safetensors_sort_by_name(&self->file);
  OAR_EACH (entry, self->file.tensors)
    oar_table_put(arena, &self->tensors, entry->name, &entry->tensor);
  OAR_EACH (op, graph->ops) {
    if ((*op)->state) oar_table_put(arena, &self->parameters, (*op)->state->name, *op);
  }
  if (arena->failed) return oar_out_of_memory();
  OAR_EACH (op, graph->ops) {
    if ((*op)->state) OAR_TRY(match(self, (*op)->state));
  }
  if (self->pairs.count) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "no tensor in it has a parameter's name and shape%s%s%s",
                    self->file.tensors.count ? "; its first is \"" : "",
                    self->file.tensors.count ? self->file.tensors.items->name : "",
                    self->file.tensors.count ? "\"" : "");
}

// Whether it is the state of a generator, or has the prefix of an optimizer's.
static bool is_run_state(const loading *self, const char *name) {
  if (!oar_checkpoint_entry(&self->file, OAR_CHECKPOINT_SUM)) return false;
  const char *dot = strchr(name, '.');
  if (*name == '@' || !dot) return *name == '@';
  oar_phrase rate = oar_phrasef("%.*s.learning_rate", (int)(dot - name), name);
  return oar_table_get(&self->tensors, rate.text) != NULL;
}

static void write_report(loading *self, const char *path) {
  oar_text *out = &self->report;
  oar_text_printf(out, "loaded %zu of the model's %zu parameters from %s\n", self->pairs.count,
                  self->parameters.count, path);
  OAR_EACH (pair, self->pairs) {
    oar_dtype given = pair->source->type.dtype;
    bool is_converted = given != pair->parameter->type.dtype;
    oar_text_printf(out, "  loaded: \"%s\"%s%s\n", pair->parameter->name,
                    is_converted ? ", converted from " : "",
                    is_converted ? oar_dtype_name(given) : "");
  }
  oar_text_append(out, self->misfits.data, self->misfits.size);
  out->failed |= self->misfits.failed;
  size_t run_states = 0;
  OAR_EACH (entry, self->file.tensors) {
    if (oar_table_get(&self->parameters, entry->name)) continue;
    if (is_run_state(self, entry->name)) {
      run_states++;
    } else {
      oar_text_printf(out, "  not used: \"%s\" is not a parameter of the model\n", entry->name);
    }
  }
  if (run_states) {
    oar_text_printf(out, "  not used: %zu tensors of optimizers and generators\n", run_states);
  }
}

// The weights expect data to be read as it was. A partly new model may be for other data.
static oar_error *take_learnt(loading *self) {
  const char *learnt = oar_checkpoint_entry(&self->file, OAR_CHECKPOINT_LEARNT);
  if (!learnt) return NULL;
  oar_text_printf(&self->report, "  %s: its vocabulary, classes and scaling\n",
                  self->partial ? "not used" : "loaded");
  return self->partial ? NULL : oar_executor_set_learnt(self->executor, learnt);
}

// All that can fail comes before the first parameter changes.
static oar_error *prepare(loading *self, const char *path, void **room) {
  OAR_TRY(oar_checkpoint_read(path, &self->file));
  OAR_TRY(oar_error_within(match_all(self), "%s", path));
  OAR_TRY(
      oar_use_checkpoint(self->executor, path, self->partial ? OAR_FILE_SOURCE : OAR_FILE_STATE));
  write_report(self, path);
  size_t most = 0;
  OAR_EACH (pair, self->pairs) {
    size_t bytes = oar_byte_count(&pair->parameter->type);
    if (bytes > most) most = bytes;
  }
  *room = malloc(most + 1);
  if (!*room) return oar_out_of_memory();
  OAR_TRY(take_learnt(self));
  return self->report.failed ? oar_out_of_memory() : NULL;
}

static oar_error *write_parameters(const loading *self, void *room) {
  OAR_EACH (pair, self->pairs) {
    const oar_type *type = &pair->parameter->type;
    oar_cast_elements(pair->source->type.dtype, pair->source->data, type->dtype, room,
                      oar_element_count(type));
    oar_feed state = {pair->parameter->name, type->dtype, type->rank, type->shape, room};
    OAR_TRY(oar_executor_write_state(self->executor, &state));
  }
  oar_executor_accept_initial_state(self->executor);
  return NULL;
}

oar_error *oar_executor_load_weights(oar_executor *executor, const char *path, bool partial,
                                     char **report) {
  loading self = {executor, partial};
  void *room = NULL;
  if (report) *report = NULL;
  oar_error *error = oar_executor_agree(executor, prepare(&self, path, &room), 0, "weights");
  if (!error) error = write_parameters(&self, room);
  if (!error && report) error = oar_text_finish(&self.report, report);
  free(room);
  oar_text_free(&self.misfits);
  oar_text_free(&self.report);
  oar_safetensors_free(&self.file);
  return error;
}
