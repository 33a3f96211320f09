// Starting from the weights of another run, or of another framework.
#include <stdlib.h>

#include "base/suggest.h"
#include "base/text.h"
#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "framework/ir/program.h"
#include "trainer/checkpoint/locate.h"
#include "trainer/checkpoint/padding_rows.h"
#include "trainer/checkpoint/save.h"
#include "trainer/input/split_record.h"

typedef struct {
  const oar_state *parameter;
  const oar_named_tensor *source;
} pairing;

typedef struct {
  oar_executor *executor;
  bool partial;
  char *path;
  oar_safetensors file;
  oar_hash_table tensors, parameters;  // Of the file and of the model, by name.
  oar_hash_table used;                 // The tensors that are in a pair.
  OAR_LIST(pairing) pairs;
  oar_text misfits;  // A line of the report for each parameter that is in no pair.
  oar_text report;
} loading;

static const char *dtype_in_file(const oar_named_tensor *entry) {
  oar_dtype dtype = entry->tensor.type.dtype;
  return dtype ? oar_dtype_name(dtype) : entry->type_code;
}

// ---- Finding each parameter's tensor ------------------------------------------------------------

// A file's names often differ from the model's by a prefix, such as "module.".
static oar_phrase say_absent(const loading *self, const char *name) {
  oar_suggestion near = {name};
  OAR_EACH (entry, self->file.tensors) {
    if (self->partial || oar_hash_table_get(&self->parameters, entry->name)) continue;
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

// Of tensors that are tied, safetensors' save_model() stores one. Its metadata then gives the name
// of that one for each of the others.
static const oar_named_tensor *find_tensor(const loading *self, const char *name) {
  const oar_named_tensor *own = oar_hash_table_get(&self->tensors, name);
  const char *kept = oar_checkpoint_metadata(&self->file, name);
  return own || !kept ? own : oar_hash_table_get(&self->tensors, kept);
}

// Integers for a floating parameter are likely to be quantized, and so to lack their scale.
static bool converts(const oar_raw_array *given, oar_dtype wanted) {
  return given->type.dtype && oar_is_floating(given->type.dtype) == oar_is_floating(wanted);
}

static oar_error *match(loading *self, const oar_state *parameter) {
  const char *name = parameter->name;
  const oar_named_tensor *source = find_tensor(self, name);
  if (!source) return skip(self, name, say_absent(self, name));
  const oar_type *given = &source->raw.type, *wanted = &parameter->type;
  if (!oar_same_shape(given, wanted) || !converts(&source->raw, wanted->dtype)) {
    return skip(
        self, name,
        oar_phrasef("is %s %s in the file, but %s %s in the model", dtype_in_file(source),
                    oar_shape_phrase(given->shape, given->rank).text, oar_dtype_name(wanted->dtype),
                    oar_shape_phrase(wanted->shape, wanted->rank).text));
  }
  OAR_TRY(oar_error_prefix(oar_raw_array_check_convertible(&source->raw, wanted->dtype), "\"%s\"",
                           name));
  oar_arena *arena = &self->file.arena;
  bool is_kept = OAR_PUSH(arena, self->pairs, (pairing){parameter, source}) &&
                 oar_hash_table_put(arena, &self->used, source->name, source);
  return is_kept ? NULL : oar_out_of_memory();
}

static oar_error *match_all(loading *self) {
  const oar_graph *graph = oar_executor_program(self->executor)->graph;
  oar_arena *arena = &self->file.arena;
  oar_safetensors_sort_by_name(&self->file);
  OAR_EACH (entry, self->file.tensors)
    oar_hash_table_put(arena, &self->tensors, entry->name, entry);
  OAR_EACH (op, graph->ops) {
    if ((*op)->state) oar_hash_table_put(arena, &self->parameters, (*op)->state->name, *op);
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

// ---- Tensors that no parameter takes ------------------------------------------------------------

static bool is_left_over(const loading *self, const oar_named_tensor *entry) {
  return !oar_hash_table_get(&self->parameters, entry->name) &&
         !oar_hash_table_get(&self->used, entry->name);
}

static bool has_scalar(const loading *self, oar_phrase name, oar_dtype dtype) {
  const oar_named_tensor *entry = oar_hash_table_get(&self->tensors, name.text);
  return entry && entry->tensor.type.dtype == dtype && !entry->tensor.type.rank;
}

// Whether it is the state of a generator, or has the prefix of an optimizer's.
static bool is_run_state(const loading *self, const char *name) {
  if (oar_generator_name(name)) return true;
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    oar_phrase rate = oar_phrasef("%.*s.learning_rate", (int)(dot - name), name);
    if (has_scalar(self, rate, OAR_FLOAT64)) return true;
  }
  return false;
}

// A matrix that the model ties may have been saved once under each of its names.
static bool repeats_a_loaded_matrix(const loading *self, const oar_named_tensor *entry) {
  OAR_EACH (pair, self->pairs) {
    const oar_named_tensor *loaded = pair->source;
    if (entry->raw.type.rank < 2 || loaded->size != entry->size) continue;
    if (memcmp(loaded->raw.bytes, entry->raw.bytes, (size_t)entry->size) == 0) return true;
  }
  return false;
}

// Without a weight that the file has, the model is not the one that was trained. Integers and
// bools are no weights, but counts, positions and masks, such as num_batches_tracked.
static oar_error *check_no_weight_is_left(const loading *self) {
  OAR_EACH (entry, self->file.tensors) {
    oar_dtype dtype = entry->raw.type.dtype;
    if (!is_left_over(self, entry) || (dtype && !oar_is_floating(dtype))) continue;
    if (is_run_state(self, entry->name) || repeats_a_loaded_matrix(self, entry)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "\"%s\" is in the file, but not a parameter of the model; or load only what "
                      "fits (--partial)",
                      entry->name);
  }
  return NULL;
}

// ---- Loading ------------------------------------------------------------------------------------

static void write_report(loading *self, const char *path) {
  oar_text *out = &self->report;
  oar_text_printf(out, "loaded %zu of the model's %zu parameters from %s\n", self->pairs.count,
                  self->parameters.count, path);
  OAR_EACH (pair, self->pairs) {
    const char *name = pair->parameter->name;
    oar_text_printf(out, "  loaded: \"%s\"", name);
    if (strcmp(name, pair->source->name) != 0) {
      oar_text_printf(out, ", tied to \"%s\"", pair->source->name);
    }
    if (pair->source->tensor.type.dtype != pair->parameter->type.dtype) {
      oar_text_printf(out, ", converted from %s", dtype_in_file(pair->source));
    }
    oar_text_printf(out, "\n");
  }
  oar_text_append(out, self->misfits.data, self->misfits.size);
  out->failed |= self->misfits.failed;
  size_t run_states = 0;
  OAR_EACH (entry, self->file.tensors) {
    if (!is_left_over(self, entry)) continue;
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
  if (!self->partial) OAR_TRY(oar_split_record_restore(self->executor, &self->file));
  const char *learnt = oar_checkpoint_metadata(&self->file, OAR_METADATA_PREPROCESSING);
  if (!learnt) return NULL;
  oar_text_printf(&self->report, "  %s: its vocabulary, classes and scaling\n",
                  self->partial ? "not used" : "loaded");
  return self->partial ? NULL : oar_executor_set_preprocessing(self->executor, learnt);
}

// No checkpoint can stand in for an index or one of its shards, so none may replace them.
static oar_error *use_files(const loading *self, const char *path) {
  OAR_EACH (shard, self->file.shards) {
    OAR_TRY(oar_executor_use_file(self->executor, (*shard)->contents.path, OAR_FILE_SOURCE));
  }
  bool is_copy = !self->partial && !self->file.shards.count;
  return oar_use_checkpoint(self->executor, path, is_copy ? OAR_FILE_STATE : OAR_FILE_SOURCE);
}

// All that can fail comes before the first parameter changes.
static oar_error *prepare(loading *self, const char *file_or_folder, void **room) {
  OAR_TRY(oar_find_checkpoint(file_or_folder, true, &self->path));
  const char *path = self->path;
  OAR_TRY(oar_checkpoint_read_weights(path, &self->file));
  OAR_TRY(oar_error_prefix(match_all(self), "%s", path));
  if (!self->partial) OAR_TRY(oar_error_prefix(check_no_weight_is_left(self), "%s", path));
  OAR_TRY(use_files(self, path));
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
    const oar_raw_array *source = &pair->source->raw;
    oar_raw_array_gather(source, NULL, oar_raw_array_rows(source), type->dtype, room);
    oar_feed state = {pair->parameter->name, type->dtype, type->rank, type->shape, room};
    OAR_TRY(oar_executor_write_state(self->executor, &state));
  }
  oar_executor_accept_initial_state(self->executor);
  return oar_zero_unread_padding_rows(self->executor, &self->file);
}

oar_error *oar_executor_load_weights(oar_executor *executor, const char *path, bool partial,
                                     char **report) {
  loading self = {.executor = executor, .partial = partial};
  void *room = NULL;
  if (report) *report = NULL;
  oar_error *error = oar_executor_agree(executor, prepare(&self, path, &room), 0, "weights");
  if (!error) error = write_parameters(&self, room);
  if (!error && report) error = oar_text_finish_printable(&self.report, report);
  free(room);
  oar_text_free(&self.misfits);
  oar_text_free(&self.report);
  oar_safetensors_free(&self.file);
  free(self.path);
  return error;
}
