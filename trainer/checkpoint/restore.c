// Loads a checkpoint: its state into an executor, or the model that it embeds into a new program.
#include "trainer/checkpoint/restore.h"

#include <stdlib.h>
#include <string.h>

#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "framework/ir/program.h"
#include "framework/ir/program_files.h"
#include "framework/model_file/model_file.h"
#include "ops/registry.h"
#include "trainer/checkpoint/format.h"
#include "trainer/checkpoint/locate.h"
#include "trainer/checkpoint/padding_rows.h"
#include "trainer/input/split_record.h"

// Returns whether a tensor is a generator that was saved with a row for each replica.
static bool is_per_replica_generator(const oar_named_tensor *saved) {
  const oar_type *type = &saved->tensor.type;
  return oar_generator_name(saved->name) && type->dtype == OAR_INT64 && type->rank == 2 &&
         type->shape[0] > 0 && type->shape[1] == OAR_GENERATOR_WORDS;
}

// ---- Checking that the file matches the model ---------------------------------------------------

static oar_phrase type_phrase(const oar_type *type) {
  return oar_phrasef("%s %s", oar_dtype_name(type->dtype),
                     oar_shape_phrase(type->shape, type->rank).text);
}

// Compares the names at one index of two sorted lists. The end of a list comes after every name.
static int compare_names(const oar_safetensors *a, const oar_safetensors *b, size_t index) {
  if (index >= a->tensors.count) return 1;
  if (index >= b->tensors.count) return -1;
  return strcmp(a->tensors.items[index].name, b->tensors.items[index].name);
}

static oar_error *check_same_tensors(oar_safetensors *file, oar_safetensors *model) {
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
    if (is_per_replica_generator(saved)) continue;
    const oar_type *given = &saved->tensor.type;
    const oar_type *wanted = &model->tensors.items[i].tensor.type;
    if (given->dtype != wanted->dtype || !oar_same_shape(given, wanted)) {
      return oar_errorf(OAR_ERROR_DATA, "\"%s\" is %s, but the model's is %s", saved->name,
                        type_phrase(given).text, type_phrase(wanted).text);
    }
  }
  return NULL;
}

static oar_error *check_matches_model(oar_executor *executor, oar_safetensors *file) {
  oar_safetensors model = {0};
  oar_error *error = oar_checkpoint_list_state(executor, &model);
  if (!error) error = check_same_tensors(file, &model);
  oar_safetensors_free(&model);
  return error;
}

// ---- Restoring the state ------------------------------------------------------------------------

// With more replicas than saved rows, the rows repeat. Replicas that share a row still draw
// different numbers, because each takes its own part of the random stream.
static oar_error *restore_per_replica_generator(oar_executor *executor,
                                                const oar_named_tensor *saved) {
  int64_t row_count = saved->tensor.type.shape[0];
  for (int i = 0; i < oar_executor_replica_count(executor); i++) {
    size_t row = (size_t)((oar_executor_rank(executor) + i) % row_count);
    // The generator is copied out because the file's bytes need not be aligned.
    oar_generator generator;
    memcpy(&generator, (const char *)saved->tensor.data + row * sizeof generator, sizeof generator);
    OAR_TRY(oar_executor_set_generator(executor, i, oar_generator_name(saved->name), &generator));
  }
  return NULL;
}

static oar_error *restore_tensor(oar_executor *executor, const oar_named_tensor *saved) {
  if (is_per_replica_generator(saved)) return restore_per_replica_generator(executor, saved);
  const oar_type *type = &saved->tensor.type;
  oar_feed state = {
      .name = saved->name,
      .dtype = type->dtype,
      .rank = type->rank,
      .shape = type->shape,
      .data = saved->tensor.data,
  };
  return oar_executor_write_state(executor, &state);
}

static oar_error *restore_state(oar_executor *executor, const oar_safetensors *file) {
  OAR_TRY(oar_split_record_restore(executor, oar_checkpoint_metadata(file, OAR_METADATA_SPLIT),
                                   oar_checkpoint_metadata(file, OAR_METADATA_RUN)));
  const char *preprocessing = oar_checkpoint_metadata(file, OAR_METADATA_PREPROCESSING);
  OAR_TRY(oar_executor_set_preprocessing(executor, preprocessing));
  OAR_EACH (saved, file->tensors) OAR_TRY(restore_tensor(executor, saved));
  return oar_zero_unread_padding_rows(executor, file);
}

oar_error *oar_checkpoint_restore(oar_executor *executor, oar_error *local_error, const char *path,
                                  oar_safetensors *file) {
  if (!local_error) local_error = oar_error_prefix(check_matches_model(executor, file), "%s", path);
  OAR_TRY(oar_executor_agree(executor, local_error, 0, "loading"));
  return oar_error_prefix(restore_state(executor, file), "%s", path);
}

oar_error *oar_executor_load(oar_executor *executor, const char *path) {
  oar_safetensors file = {0};
  char *checkpoint;
  oar_error *error = oar_find_checkpoint(path, /*last=*/false, &checkpoint);
  if (!error) error = oar_checkpoint_read(checkpoint, &file);
  if (!error) error = oar_use_checkpoint(executor, checkpoint, OAR_FILE_STATE);
  error = oar_checkpoint_restore(executor, error, checkpoint, &file);
  oar_safetensors_free(&file);
  free(checkpoint);
  return error;
}

// ---- Loading the embedded model -----------------------------------------------------------------

static oar_error *read_program(const char *path, oar_safetensors *file, oar_program **program) {
  OAR_TRY(oar_checkpoint_read(path, file));
  const char *text = oar_checkpoint_metadata(file, OAR_METADATA_PROGRAM);
  if (!text) return oar_errorf(OAR_ERROR_DATA, "%s: it holds tensors, but no model", path);
  OAR_TRY(oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, path, &oar_ops, program));
  // The embedded model has no initial weights, so it must not run until weights have been loaded.
  OAR_EACH (op, (*program)->graph->ops) {
    if ((*op)->state) oar_set_pretrained(&(*program)->builder, (*op)->outputs[0], true);
  }
  // With this role an executor may save its state back to the file, but the program cannot be saved
  // over it.
  return oar_program_use_model_file(*program, path, OAR_FILE_STATE);
}

oar_error *oar_program_load_checkpoint(const char *path, oar_program **program) {
  oar_safetensors file = {0};
  char *checkpoint;
  *program = NULL;
  oar_error *error = oar_find_checkpoint(path, /*last=*/false, &checkpoint);
  if (!error) error = read_program(checkpoint, &file, program);
  if (error) {
    oar_program_free(*program);
    *program = NULL;
  }
  oar_safetensors_free(&file);
  free(checkpoint);
  return error;
}
