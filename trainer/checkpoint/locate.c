// Finds the checkpoint in a run's folder, and the run that a checkpoint belongs to.
#include "trainer/checkpoint/locate.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "executor/executor.h"
#include "proto/document.h"

// The caller frees `*path`.
static oar_error *join_path(const char *folder, const char *name, char **path) {
  if (asprintf(path, "%s/%s", folder, name) >= 0) return NULL;
  *path = NULL;
  return oar_out_of_memory();
}

// Sets `*path` to the path of a file in a folder, or to NULL if there is no such file. The caller
// frees `*path`.
static oar_error *find_in_folder(const char *folder, const char *name, char **path) {
  OAR_TRY(join_path(folder, name, path));
  if (access(*path, F_OK) != 0) {
    free(*path);
    *path = NULL;
  }
  return NULL;
}

oar_error *oar_find_checkpoint(const char *path, bool last, char **file) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
    *file = strdup(path);
    return *file ? NULL : oar_out_of_memory();
  }
  *file = NULL;
  if (!last) OAR_TRY(find_in_folder(path, OAR_RUN_BEST, file));
  if (!*file) OAR_TRY(find_in_folder(path, OAR_RUN_CHECKPOINT, file));
  return *file ? NULL : oar_errorf(OAR_ERROR_IO, "%s is a folder that holds no checkpoint", path);
}

static oar_error *use_data_files(oar_executor *executor, Oarlock__Data *const *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (data[i]->file) OAR_TRY(oar_executor_use_file(executor, data[i]->file, OAR_FILE_DATA));
  }
  return NULL;
}

// Marks the data files that a run's model file names as in use. A model file that cannot be read is
// no error, because the checkpoint loads without it.
static oar_error *use_data_of_run(oar_executor *executor, const char *model_path) {
  oar_text text = {0};
  oar_document model = {0};
  oar_error *read_error = oar_file_read(model_path, INT32_MAX, &text);
  if (!read_error) {
    read_error = oar_document_parse(text.data, text.size, OAR_FORMAT_TEXT, model_path, &model);
  }
  oar_error *error = NULL;
  if (read_error) {
    if (oar_error_get_code(read_error) == OAR_ERROR_MEMORY) error = oar_out_of_memory();
    oar_error_free(read_error);
  } else if (model.program->training) {
    const Oarlock__Training *training = model.program->training;
    error = use_data_files(executor, training->train_data, training->n_train_data);
    if (!error) error = use_data_files(executor, training->eval_data, training->n_eval_data);
  }
  oar_document_free(&model);
  oar_text_free(&text);
  return error;
}

oar_error *oar_use_checkpoint(oar_executor *executor, const char *path, oar_file_role role) {
  OAR_TRY(oar_executor_use_file(executor, path, role));
  char folder[PATH_MAX];
  if (!realpath(path, folder)) return NULL;
  char *last_slash = strrchr(folder, '/');
  *last_slash = '\0';
  const char *name = last_slash + 1;
  // A checkpoint belongs to a run if it has one of a run's two names, with a model file beside it.
  if (strcmp(name, OAR_RUN_BEST) != 0 && strcmp(name, OAR_RUN_CHECKPOINT) != 0) return NULL;
  char *model_path;
  OAR_TRY(find_in_folder(folder, OAR_RUN_PROGRAM, &model_path));
  if (!model_path) return NULL;
  oar_error *error = oar_executor_use_run(executor, folder);
  if (!error) error = use_data_of_run(executor, model_path);
  free(model_path);
  return error;
}
