#include "trainer/checkpoint/save.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "data/formats/safetensors_index.h"
#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "framework/ir/program_files.h"
#include "framework/model_file/model_file.h"
#include "ops/registry.h"
#include "trainer/checkpoint/locate.h"
#include "trainer/checkpoint/padding_rows.h"
#include "trainer/input/split_record.h"

static const char version_key[] = "oarlock_format_version";
static const char format_version[] = "1";

typedef struct {
  oar_executor *executor;
  const oar_checkpoint_target *target;  // When saving.
  oar_safetensors file;  // Its tensors have no data, unless that is not the first replica's.
} state_list;

static oar_error *list_state(state_list *state) {
  oar_feed item;
  for (size_t i = 0; oar_executor_state_at(state->executor, i, &item); i++) {
    oar_named_tensor entry = {item.name};
    OAR_TRY(oar_type_of_feed(&item, &entry.tensor.type));
    if (!OAR_PUSH(&state->file.arena, state->file.tensors, entry)) return oar_out_of_memory();
  }
  return NULL;
}

// One tensor at a time, so that saving never holds a second copy of all state.
static oar_error *bytes_of(oar_executor *executor, const oar_named_tensor *entry,
                           const void **bytes) {
  oar_fetch fetch = {.name = entry->name, .result = entry->tensor.data};
  if (!fetch.result) OAR_TRY(oar_executor_read_state(executor, &fetch));
  *bytes = fetch.result ? fetch.result : "";
  return NULL;
}

// ---- The checksum, which does not depend on how a writer lays the file out ----------------------

static uLong add_string(uLong crc, const char *string) {
  return crc32_z(crc, (const Bytef *)string, strlen(string) + 1);
}

// The next key in alphabetical order, or NULL.
static const char *key_after(json_t *object, const char *previous) {
  const char *next = NULL;
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    const char *key = json_object_iter_key(at);
    if (strcmp(key, previous) > 0 && (!next || strcmp(key, next) < 0)) next = key;
  }
  return next;
}

static oar_error *checksum(oar_executor *executor, oar_safetensors *file, oar_phrase *result) {
  uLong crc = 0;
  for (const char *key = "oarlock_"; (key = key_after(file->metadata, key));) {
    if (strncmp(key, "oarlock_", strlen("oarlock_")) != 0) break;
    if (strcmp(key, OAR_METADATA_CHECKSUM) == 0) continue;
    crc = add_string(add_string(crc, key), json_string_value(json_object_get(file->metadata, key)));
  }
  oar_safetensors_sort_by_name(file);
  OAR_EACH (entry, file->tensors) {
    const void *bytes;
    OAR_TRY(bytes_of(executor, entry, &bytes));
    crc = crc32_z(add_string(crc, entry->name), bytes, oar_byte_count(&entry->tensor.type));
  }
  *result = oar_phrasef("%08lx", crc);
  return NULL;
}

// ---- Saving -------------------------------------------------------------------------------------

// Gives a generator's tensor a row for each replica of every process, if they differ.
static oar_error *gather_generator(state_list *state, oar_named_tensor *entry, const char *name) {
  oar_executor *executor = state->executor;
  int count = oar_executor_world_size(executor), first = oar_executor_rank(executor);
  oar_generator *all = OAR_NEW(&state->file.arena, oar_generator, (size_t)count);
  oar_error *error = all ? NULL : oar_out_of_memory();
  for (int i = 0; i < oar_executor_replica_count(executor) && !error; i++) {
    error = oar_executor_get_generator(executor, i, name, &all[first + i]);
  }
  OAR_TRY(oar_executor_agree(executor, error, 0, "saving"));
  OAR_TRY(oar_executor_all_reduce_sum(executor, all, (size_t)count * sizeof *all));
  if (memcmp(all, all + 1, (size_t)(count - 1) * sizeof *all) == 0) return NULL;
  entry->tensor = (oar_tensor){{OAR_INT64, 2, {count, OAR_GENERATOR_WORDS}}, all};
  return NULL;
}

// After a loss, only the first replica's generators are sure to go with its weights.
static oar_error *gather_generators(state_list *state) {
  if (oar_executor_has_lost_a_replica(state->executor)) return NULL;
  OAR_EACH (entry, state->file.tensors) {
    const char *name = oar_generator_name(entry->name);
    if (name) OAR_TRY(gather_generator(state, entry, name));
  }
  return NULL;
}

static oar_error *note(state_list *state, const char *key, const char *text) {
  if (!state->file.metadata) state->file.metadata = json_object();
  if (!text || json_object_set_new(state->file.metadata, key, json_string(text)) == 0) return NULL;
  return oar_out_of_memory();
}

static oar_error *describe(state_list *state) {
  oar_text program = {0};
  oar_error *error =
      oar_model_write_without_weights(oar_executor_program(state->executor), &program);
  // A program that spells out millions of constants would make the file unreadable to others.
  bool fits = !error && program.size < OAR_SAFETENSORS_HEADER_LIMIT / 2;
  if (!error) error = note(state, version_key, format_version);
  if (!error && fits) error = note(state, OAR_METADATA_PROGRAM, program.data);
  oar_text_free(&program);
  OAR_TRY(error);
  OAR_TRY(note(state, OAR_METADATA_PREPROCESSING, oar_executor_preprocessing(state->executor)));
  OAR_TRY(note(state, OAR_METADATA_SPLIT, oar_executor_split_record(state->executor)));
  OAR_TRY(note(state, OAR_METADATA_RUN, state->target->run));
  oar_phrase sum;
  OAR_TRY(checksum(state->executor, &state->file, &sum));
  return note(state, OAR_METADATA_CHECKSUM, sum.text);
}

static oar_error *write_state(FILE *stream, void *context) {
  state_list *state = context;
  OAR_TRY(oar_safetensors_write_header(&state->file, stream));
  OAR_EACH (entry, state->file.tensors) {
    const void *bytes;
    OAR_TRY(bytes_of(state->executor, entry, &bytes));
    fwrite(bytes, 1, oar_byte_count(&entry->tensor.type), stream);
  }
  return NULL;
}

static ssize_t append_to_text(void *text, const char *bytes, size_t size) {
  oar_text_append(text, bytes, size);
  return (ssize_t)size;
}

static oar_error *write_to_memory(state_list *state, oar_text *memory) {
  FILE *stream = fopencookie(memory, "w", (cookie_io_functions_t){.write = append_to_text});
  if (!stream) return oar_out_of_memory();
  oar_error *error = write_state(stream, state);
  fclose(stream);
  return !error && memory->failed ? oar_out_of_memory() : error;
}

static oar_error *write_file(state_list *state) {
  if (oar_executor_rank(state->executor) != 0) return NULL;
  OAR_TRY(describe(state));
  if (state->target->memory) return write_to_memory(state, state->target->memory);
  return oar_file_replace(state->target->path, write_state, state);
}

static oar_error *save(state_list *state, oar_error *own) {
  if (!own) own = list_state(state);
  bool is_ready = !own;
  oar_error *error = oar_executor_agree(state->executor, own, 0, "saving");
  if (!error) error = gather_generators(state);
  if (!error) return oar_executor_agree(state->executor, write_file(state), 0, "saved");
  // The first rank has all the weights, which must not be lost with another.
  if (is_ready && oar_error_get_code(error) == OAR_ERROR_DEVICE) oar_error_free(write_file(state));
  return error;
}

oar_error *oar_checkpoint_save(oar_executor *executor, oar_error *own,
                               const oar_checkpoint_target *target) {
  state_list state = {executor, target};
  oar_error *error = save(&state, own);
  oar_safetensors_free(&state.file);
  return error;
}

oar_error *oar_executor_save(oar_executor *executor, const char *path) {
  oar_error *error = NULL;
  if (oar_executor_rank(executor) == 0) {
    error = oar_program_check_output(oar_executor_program(executor), path, OAR_FILE_STATE);
  }
  return oar_checkpoint_save(executor, error, &(oar_checkpoint_target){path});
}

// ---- Loading ------------------------------------------------------------------------------------

const char *oar_checkpoint_metadata(const oar_safetensors *file, const char *key) {
  return json_string_value(json_object_get(file->metadata, key));
}

// A file that another program wrote has neither a version nor a checksum.
static oar_error *check_is_intact(oar_safetensors *file) {
  const char *version = oar_checkpoint_metadata(file, version_key);
  const char *stated = oar_checkpoint_metadata(file, OAR_METADATA_CHECKSUM);
  if (!version && !stated) return NULL;
  if (version && strcmp(version, format_version) != 0) {
    return oar_errorf(OAR_ERROR_DATA, "its format version is %s, and Oarlock %s reads only %s",
                      version, OAR_VERSION, format_version);
  }
  oar_phrase actual;
  OAR_TRY(checksum(NULL, file, &actual));
  if (stated && strcmp(stated, actual.text) == 0) return NULL;
  return oar_errorf(OAR_ERROR_DATA, "damaged: its contents do not match its checksum");
}

oar_error *oar_checkpoint_read(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_safetensors_read(path, file));
  return oar_error_prefix(check_is_intact(file), "%s", path);
}

oar_error *oar_checkpoint_read_weights(const char *path, oar_safetensors *file) {
  OAR_TRY(oar_safetensors_read_weights(path, file));
  return oar_error_prefix(check_is_intact(file), "%s", path);
}

static oar_phrase type_phrase(const oar_type *type) {
  return oar_phrasef("%s %s", oar_dtype_name(type->dtype),
                     oar_shape_phrase(type->shape, type->rank).text);
}

// Orders the names at one index of two sorted lists. The end of a list comes after every name.
static int compare_names(const oar_safetensors *a, const oar_safetensors *b, size_t index) {
  if (index >= a->tensors.count) return 1;
  if (index >= b->tensors.count) return -1;
  return strcmp(a->tensors.items[index].name, b->tensors.items[index].name);
}

static bool has_a_generator_for_each_replica(const oar_named_tensor *saved) {
  const oar_type *type = &saved->tensor.type;
  return oar_generator_name(saved->name) && type->dtype == OAR_INT64 && type->rank == 2 &&
         type->shape[0] > 0 && type->shape[1] == OAR_GENERATOR_WORDS;
}

static oar_error *check_matches(oar_safetensors *file, oar_safetensors *model) {
  oar_safetensors_sort_by_name(file);
  oar_safetensors_sort_by_name(model);
  for (size_t i = 0; i < file->tensors.count || i < model->tensors.count; i++) {
    int order = compare_names(model, file, i);
    if (order < 0) {
      return oar_errorf(OAR_ERROR_DATA, "lacks the model's \"%s\"", model->tensors.items[i].name);
    }
    const oar_named_tensor *saved = &file->tensors.items[i];
    if (order > 0) {
      return oar_errorf(OAR_ERROR_DATA, "holds \"%s\", which the model lacks", saved->name);
    }
    if (has_a_generator_for_each_replica(saved)) continue;
    const oar_named_tensor *wanted = &model->tensors.items[i];
    const oar_type *given = &saved->tensor.type, *type = &wanted->tensor.type;
    if (given->dtype != type->dtype || !oar_same_shape(given, type)) {
      return oar_errorf(OAR_ERROR_DATA, "\"%s\" is %s, but the model's is %s", saved->name,
                        type_phrase(given).text, type_phrase(type).text);
    }
  }
  return NULL;
}

static oar_error *check(state_list *state, oar_safetensors *file) {
  OAR_TRY(list_state(state));
  return check_matches(file, &state->file);
}

// With more replicas than were saved, the rows repeat. Each still draws its own part of a stream.
static oar_error *deal_generators(oar_executor *executor, const oar_named_tensor *saved) {
  for (int i = 0; i < oar_executor_replica_count(executor); i++) {
    size_t row = (size_t)((oar_executor_rank(executor) + i) % saved->tensor.type.shape[0]);
    oar_generator own;
    memcpy(&own, (const char *)saved->tensor.data + row * sizeof own, sizeof own);
    OAR_TRY(oar_executor_set_generator(executor, i, oar_generator_name(saved->name), &own));
  }
  return NULL;
}

static oar_error *restore(oar_executor *executor, const oar_safetensors *file) {
  OAR_TRY(oar_split_record_restore(executor, file));
  OAR_TRY(oar_executor_set_preprocessing(
      executor, oar_checkpoint_metadata(file, OAR_METADATA_PREPROCESSING)));
  OAR_EACH (entry, file->tensors) {
    const oar_type *type = &entry->tensor.type;
    oar_feed item = {entry->name, type->dtype, type->rank, type->shape, entry->tensor.data};
    OAR_TRY(has_a_generator_for_each_replica(entry) ? deal_generators(executor, entry)
                                                    : oar_executor_write_state(executor, &item));
  }
  return oar_zero_unread_padding_rows(executor, file);
}

oar_error *oar_checkpoint_restore(oar_executor *executor, oar_error *own, const char *path,
                                  oar_safetensors *file) {
  state_list state = {executor};
  oar_error *error = own ? own : oar_error_prefix(check(&state, file), "%s", path);
  error = oar_executor_agree(executor, error, 0, "loading");
  if (!error) error = oar_error_prefix(restore(executor, file), "%s", path);
  oar_safetensors_free(&state.file);
  return error;
}

oar_error *oar_executor_load(oar_executor *executor, const char *path) {
  oar_safetensors file = {0};
  char *found;
  oar_error *error = oar_find_checkpoint(path, false, &found);
  if (!error) error = oar_checkpoint_read(found, &file);
  if (!error) error = oar_use_checkpoint(executor, found, OAR_FILE_STATE);
  error = oar_checkpoint_restore(executor, error, found, &file);
  oar_safetensors_free(&file);
  free(found);
  return error;
}

static oar_error *read_program(const char *path, oar_safetensors *file, oar_program **program) {
  OAR_TRY(oar_checkpoint_read(path, file));
  const char *text = oar_checkpoint_metadata(file, OAR_METADATA_PROGRAM);
  if (!text) return oar_errorf(OAR_ERROR_DATA, "%s: it holds tensors, but no model", path);
  OAR_TRY(oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, path, &oar_ops, program));
  OAR_EACH (op, (*program)->graph->ops) {
    if ((*op)->state) oar_set_pretrained(&(*program)->builder, (*op)->outputs[0], true);
  }
  // The executor that loads these weights may save them back, and the program may not.
  return oar_program_use_model_file(*program, path, OAR_FILE_STATE);
}

oar_error *oar_program_load_checkpoint(const char *path, oar_program **program) {
  oar_safetensors file = {0};
  char *found;
  *program = NULL;
  oar_error *error = oar_find_checkpoint(path, false, &found);
  if (!error) error = read_program(found, &file, program);
  if (error) {
    oar_program_free(*program);
    *program = NULL;
  }
  oar_safetensors_free(&file);
  free(found);
  return error;
}
