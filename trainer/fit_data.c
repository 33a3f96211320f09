#include "trainer/fit_data.h"

#include <stdlib.h>
#include <zlib.h>

#include "executor/executor.h"

oar_error *oar_fit_open_data(oar_executor *executor, const oar_fit_options *options,
                             const oar_training *training, oar_dataset *train, oar_dataset *eval) {
  const oar_program *program = oar_executor_program(executor);
  oar_data_sources train_sources = {"training",
                                    options->data_dir,
                                    training->train_files,
                                    training->train_file_count,
                                    options->train_data,
                                    options->train_data_count};
  oar_data_sources eval_sources = {"evaluation",         options->data_dir,
                                   training->eval_files, training->eval_file_count,
                                   options->eval_data,   options->eval_data_count};
  OAR_TRY(oar_dataset_open(program, &train_sources, training->batch_size, train));
  if (!train->rows) return oar_errorf(OAR_ERROR_DATA, "no training data is given");
  OAR_TRY(oar_dataset_open(program, &eval_sources, training->batch_size, eval));
  OAR_EACH (column, train->columns) {
    if (!eval->rows || oar_dataset_find(eval, column->input)) continue;
    return oar_errorf(OAR_ERROR_DATA, "input \"%s\" has training data but no evaluation data",
                      column->input);
  }
  return NULL;
}

static const oar_data_file *files_read(oar_arena *arena, const oar_dataset *data, size_t *count) {
  OAR_LIST(oar_data_file) files = {0};
  OAR_EACH (column, data->columns) {
    if (!column->path) continue;
    char *absolute = realpath(column->path, NULL);
    oar_data_file file = {column->input,
                          oar_arena_string(arena, absolute ? absolute : column->path)};
    free(absolute);
    if (!OAR_PUSH(arena, files, file)) break;
  }
  *count = files.count;
  return files.items;
}

oar_error *oar_fit_record_data(oar_arena *arena, const oar_dataset *train, const oar_dataset *eval,
                               oar_training *training) {
  training->train_files = files_read(arena, train, &training->train_file_count);
  training->eval_files = files_read(arena, eval, &training->eval_file_count);
  return arena->failed ? oar_out_of_memory() : NULL;
}

json_t *oar_dataset_fingerprint(const oar_dataset *dataset) {
  json_t *fingerprint = json_object();
  OAR_EACH (column, dataset->columns) {
    const oar_type *type = &column->all.type;
    json_t *value = json_sprintf("%s %s with checksum %08lx", oar_dtype_name(type->dtype),
                                 oar_shape_phrase(type->shape, type->rank).text,
                                 crc32_z(0, column->all.data, oar_byte_count(type)));
    oar_phrase key = oar_phrasef("input \"%s\"", column->input);
    if (json_object_set_new(fingerprint, key.text, value) == 0) continue;
    json_decref(fingerprint);
    return NULL;
  }
  return fingerprint;
}
