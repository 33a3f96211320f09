// Implements oar_executor_load_weights(), which starts a model from the weights of another run or
// another framework. Like PyTorch's load_state_dict(), it matches tensors to parameters by name,
// and `partial` corresponds to strict=False. Optimizers and generators keep their state.
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "base/text.h"
#include "data/formats/safetensors_index.h"
#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "framework/ir/program.h"
#include "trainer/checkpoint/format.h"
#include "trainer/checkpoint/locate.h"
#include "trainer/checkpoint/padding_rows.h"
#include "trainer/input/split_record.h"

// A parameter of the model, and the tensor of the file that it is loaded from.
typedef struct {
  const oar_state *parameter;
  const oar_named_tensor *source;
} weight_match;

typedef struct {
  oar_executor *executor;
  bool partial;
  char *path;
  oar_safetensors file;            // The file's arena also holds the tables and list below.
  oar_hash_table tensors;          // The file's tensors, by name.
  oar_hash_table parameters;       // The model's parameters, by name.
  oar_hash_table matched_tensors;  // The tensors that some parameter is loaded from, by name.
  OAR_LIST(weight_match) matches;
  oar_text skipped;  // A line of the report for each parameter that is not loaded.
  oar_text report;
  void *buffer;  // Room to convert the largest parameter in.
} weight_loader;

// Names a tensor's type. A type that Oarlock lacks goes by its code in the file.
static const char *dtype_in_file(const oar_named_tensor *entry) {
  oar_dtype dtype = entry->tensor.type.dtype;
  return dtype ? oar_dtype_name(dtype) : entry->type_code;
}

// ---- Finding each parameter's tensor ------------------------------------------------------------

static bool has_extra_prefix(const char *longer, const char *name) {
  size_t length = strlen(longer);
  return length > strlen(name) && strcmp(longer + length - strlen(name), name) == 0;
}

// Returns the file's tensor that was probably meant for a missing parameter, or NULL. A file's
// names often differ from the model's by a prefix, such as "module.".
static const char *find_similar_name(const weight_loader *loader, const char *name) {
  oar_suggestion suggestion = {.name = name};
  OAR_EACH (entry, loader->file.tensors) {
    if (oar_hash_table_get(&loader->parameters, entry->name)) continue;
    if (has_extra_prefix(entry->name, name)) return entry->name;
    oar_suggestion_consider(&suggestion, entry->name);
  }
  return suggestion.nearest;
}

static oar_phrase describe_missing(const weight_loader *loader, const char *name) {
  const char *similar = loader->partial ? NULL : find_similar_name(loader, name);
  if (!similar) return oar_phrasef("is not in the file");
  return oar_phrasef("is not in the file, which has \"%s\"", similar);
}

static oar_phrase describe_mismatch(const oar_named_tensor *source, const oar_type *wanted) {
  const oar_type *given = &source->raw.type;
  return oar_phrasef("is %s %s in the file, but %s %s in the model", dtype_in_file(source),
                     oar_shape_phrase(given->shape, given->rank).text,
                     oar_dtype_name(wanted->dtype),
                     oar_shape_phrase(wanted->shape, wanted->rank).text);
}

// Notes that a parameter cannot be loaded, which is an error unless the load is partial.
static oar_error *skip_parameter(weight_loader *loader, const char *name, oar_phrase reason) {
  oar_text_printf(&loader->skipped, "  not loaded: \"%s\" %s\n", name, reason.text);
  if (loader->partial) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "\"%s\" %s; to load only the weights that fit, use --partial",
                    name, reason.text);
}

// The safetensors library's save_model() stores only one of several tied tensors. The file's
// metadata then maps each of the other names to the stored one.
static const oar_named_tensor *find_tensor(const weight_loader *loader, const char *name) {
  const oar_named_tensor *tensor = oar_hash_table_get(&loader->tensors, name);
  if (tensor) return tensor;
  const char *tied_name = oar_checkpoint_metadata(&loader->file, name);
  return tied_name ? oar_hash_table_get(&loader->tensors, tied_name) : NULL;
}

// Floating types convert to each other, and so do integer types. Integers for a floating parameter
// are refused, because they are probably quantized and would lack their scale.
static bool can_convert(oar_dtype given, oar_dtype wanted) {
  return given && oar_is_floating(given) == oar_is_floating(wanted);
}

static oar_error *match_parameter(weight_loader *loader, const oar_state *parameter) {
  const char *name = parameter->name;
  const oar_named_tensor *source = find_tensor(loader, name);
  if (!source) return skip_parameter(loader, name, describe_missing(loader, name));
  const oar_type *given = &source->raw.type;
  const oar_type *wanted = &parameter->type;
  if (!oar_same_shape(given, wanted) || !can_convert(given->dtype, wanted->dtype)) {
    return skip_parameter(loader, name, describe_mismatch(source, wanted));
  }
  oar_error *error = oar_raw_array_check_convertible(&source->raw, wanted->dtype);
  if (error) return oar_error_prefix(error, "\"%s\"", name);
  oar_arena *arena = &loader->file.arena;
  weight_match match = {.parameter = parameter, .source = source};
  bool is_added = OAR_PUSH(arena, loader->matches, match) &&
                  oar_hash_table_put(arena, &loader->matched_tensors, source->name, source);
  return is_added ? NULL : oar_out_of_memory();
}

static oar_error *match_parameters(weight_loader *loader) {
  const oar_graph *graph = oar_executor_program(loader->executor)->graph;
  oar_safetensors *file = &loader->file;
  oar_safetensors_sort_by_name(file);
  OAR_EACH (entry, file->tensors) {
    oar_hash_table_put(&file->arena, &loader->tensors, entry->name, entry);
  }
  OAR_EACH (op, graph->ops) {
    const oar_state *parameter = (*op)->state;
    if (parameter) oar_hash_table_put(&file->arena, &loader->parameters, parameter->name, *op);
  }
  if (file->arena.failed) return oar_out_of_memory();
  OAR_EACH (op, graph->ops) {
    if ((*op)->state) OAR_TRY(match_parameter(loader, (*op)->state));
  }
  if (loader->matches.count) return NULL;
  static const char no_match[] = "no tensor in it has a parameter's name and shape";
  if (!file->tensors.count) return oar_errorf(OAR_ERROR_DATA, "%s", no_match);
  return oar_errorf(OAR_ERROR_DATA, "%s; its first tensor is \"%s\"", no_match,
                    file->tensors.items[0].name);
}

// ---- Tensors that no parameter takes ------------------------------------------------------------

static bool is_unused(const weight_loader *loader, const oar_named_tensor *entry) {
  return !oar_hash_table_get(&loader->parameters, entry->name) &&
         !oar_hash_table_get(&loader->matched_tensors, entry->name);
}

// Returns whether a tensor is the state of a generator or of an optimizer. The names of an
// optimizer's tensors share a prefix with its float64 scalar PREFIX.learning_rate.
static bool is_optimizer_or_generator_state(const weight_loader *loader, const char *name) {
  if (oar_generator_name(name)) return true;
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    oar_phrase rate_name = oar_phrasef("%.*s.learning_rate", (int)(dot - name), name);
    const oar_named_tensor *rate = oar_hash_table_get(&loader->tensors, rate_name.text);
    if (rate && rate->tensor.type.dtype == OAR_FLOAT64 && rate->tensor.type.rank == 0) return true;
  }
  return false;
}

// A matrix that the model ties may have been saved once under each of its names.
static bool repeats_a_loaded_matrix(const weight_loader *loader, const oar_named_tensor *entry) {
  if (entry->raw.type.rank < 2) return false;
  OAR_EACH (match, loader->matches) {
    const oar_named_tensor *loaded = match->source;
    if (loaded->size != entry->size) continue;
    if (memcmp(loaded->raw.bytes, entry->raw.bytes, (size_t)entry->size) == 0) return true;
  }
  return false;
}

// A model that lacks one of the file's weights is not the model that was trained. Integer and bool
// tensors are not weights: they hold counts, positions and masks, such as num_batches_tracked.
static oar_error *check_all_weights_are_used(const weight_loader *loader) {
  OAR_EACH (entry, loader->file.tensors) {
    if (!is_unused(loader, entry)) continue;
    oar_dtype dtype = entry->raw.type.dtype;
    if (dtype && !oar_is_floating(dtype)) continue;
    if (is_optimizer_or_generator_state(loader, entry->name)) continue;
    if (repeats_a_loaded_matrix(loader, entry)) continue;
    return oar_errorf(OAR_ERROR_DATA,
                      "\"%s\" is in the file, but not a parameter of the model; to load only the "
                      "weights that fit, use --partial",
                      entry->name);
  }
  return NULL;
}

// ---- The report ---------------------------------------------------------------------------------

static void report_match(const weight_match *match, oar_text *out) {
  const char *name = match->parameter->name;
  oar_text_printf(out, "  loaded: \"%s\"", name);
  if (strcmp(name, match->source->name) != 0) {
    oar_text_printf(out, ", tied to \"%s\"", match->source->name);
  }
  if (match->source->tensor.type.dtype != match->parameter->type.dtype) {
    oar_text_printf(out, ", converted from %s", dtype_in_file(match->source));
  }
  oar_text_printf(out, "\n");
}

static void report_unused(const weight_loader *loader, oar_text *out) {
  size_t state_count = 0;
  OAR_EACH (entry, loader->file.tensors) {
    if (!is_unused(loader, entry)) continue;
    if (is_optimizer_or_generator_state(loader, entry->name)) {
      state_count++;
    } else {
      oar_text_printf(out, "  not used: \"%s\" is not a parameter of the model\n", entry->name);
    }
  }
  if (state_count) {
    oar_text_printf(out, "  not used: %zu tensors of optimizers and generators\n", state_count);
  }
}

static void write_report(weight_loader *loader) {
  oar_text *out = &loader->report;
  oar_text_printf(out, "loaded %zu of the model's %zu parameters from %s\n", loader->matches.count,
                  loader->parameters.count, loader->path);
  OAR_EACH (match, loader->matches) report_match(match, out);
  oar_text_append(out, loader->skipped.data, loader->skipped.size);
  if (loader->skipped.failed) out->failed = true;
  report_unused(loader, out);
  if (oar_checkpoint_metadata(&loader->file, OAR_METADATA_PREPROCESSING)) {
    oar_text_printf(out, "  %s: its vocabulary, classes and scaling\n",
                    loader->partial ? "not used" : "loaded");
  }
}

// ---- Loading ------------------------------------------------------------------------------------

// Marks the files as in use. A checkpoint may later be saved over a single file that was loaded
// whole. It may not replace a partly loaded file, an index or a shard, since it is no copy of them.
static oar_error *use_files(const weight_loader *loader) {
  OAR_EACH (shard, loader->file.shards) {
    OAR_TRY(oar_executor_use_file(loader->executor, (*shard)->contents.path, OAR_FILE_SOURCE));
  }
  bool may_be_replaced = !loader->partial && !loader->file.shards.count;
  return oar_use_checkpoint(loader->executor, loader->path,
                            may_be_replaced ? OAR_FILE_STATE : OAR_FILE_SOURCE);
}

static oar_error *allocate_buffer(weight_loader *loader) {
  size_t largest = 1;  // malloc(0) may return NULL.
  OAR_EACH (match, loader->matches) {
    size_t bytes = oar_byte_count(&match->parameter->type);
    if (bytes > largest) largest = bytes;
  }
  loader->buffer = malloc(largest);
  return loader->buffer ? NULL : oar_out_of_memory();
}

// The weights expect their data to be preprocessed and split as it was in training.
static oar_error *restore_data_records(const weight_loader *loader) {
  const oar_safetensors *file = &loader->file;
  OAR_TRY(oar_split_record_restore(loader->executor,
                                   oar_checkpoint_metadata(file, OAR_METADATA_SPLIT),
                                   oar_checkpoint_metadata(file, OAR_METADATA_RUN)));
  const char *preprocessing = oar_checkpoint_metadata(file, OAR_METADATA_PREPROCESSING);
  return preprocessing ? oar_executor_set_preprocessing(loader->executor, preprocessing) : NULL;
}

// Does everything that can fail, before the first parameter changes.
static oar_error *prepare(weight_loader *loader, const char *file_or_folder) {
  OAR_TRY(oar_find_checkpoint(file_or_folder, /*last=*/true, &loader->path));
  const char *path = loader->path;
  OAR_TRY(oar_safetensors_read_weights(path, &loader->file));
  OAR_TRY(oar_checkpoint_verify(path, &loader->file));
  OAR_TRY(oar_error_prefix(match_parameters(loader), "%s", path));
  if (!loader->partial) OAR_TRY(oar_error_prefix(check_all_weights_are_used(loader), "%s", path));
  OAR_TRY(use_files(loader));
  write_report(loader);
  if (loader->report.failed) return oar_out_of_memory();
  OAR_TRY(allocate_buffer(loader));
  // A model that is partly new may be meant for other data.
  return loader->partial ? NULL : restore_data_records(loader);
}

static oar_error *write_parameters(const weight_loader *loader) {
  OAR_EACH (match, loader->matches) {
    const oar_type *type = &match->parameter->type;
    const oar_raw_array *source = &match->source->raw;
    oar_raw_array_gather(source, NULL, oar_raw_array_rows(source), type->dtype, loader->buffer);
    oar_feed state = {
        .name = match->parameter->name,
        .dtype = type->dtype,
        .rank = type->rank,
        .shape = type->shape,
        .data = loader->buffer,
    };
    OAR_TRY(oar_executor_write_state(loader->executor, &state));
  }
  OAR_TRY(oar_executor_accept_initial_state(loader->executor));
  return oar_zero_unread_padding_rows(loader->executor, &loader->file);
}

oar_error *oar_executor_load_weights(oar_executor *executor, const char *path, bool partial,
                                     char **report) {
  weight_loader loader = {.executor = executor, .partial = partial};
  if (report) *report = NULL;
  oar_error *error = oar_executor_agree(executor, prepare(&loader, path), 0, "weights");
  if (!error) error = write_parameters(&loader);
  if (!error && report) error = oar_text_finish_printable(&loader.report, report);
  free(loader.buffer);
  oar_text_free(&loader.skipped);
  oar_text_free(&loader.report);
  oar_safetensors_free(&loader.file);
  free(loader.path);
  return error;
}
