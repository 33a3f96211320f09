#include "trainer/checkpoint/locate.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "executor/executor.h"
#include "proto/document.h"

static oar_error *join(const char *folder, const char *name, char **path) {
  if (asprintf(path, "%s/%s", folder, name) >= 0) return NULL;
  *path = NULL;
  return oar_out_of_memory();
}

oar_error *oar_find_checkpoint(const char *path, bool last, char **file) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
    *file = strdup(path);
    return *file ? NULL : oar_out_of_memory();
  }
  const char *const names[] = {OAR_RUN_BEST, OAR_RUN_CHECKPOINT};
  for (size_t i = last; i < OAR_COUNT(names); i++) {
    OAR_TRY(join(path, names[i], file));
    if (access(*file, F_OK) == 0) return NULL;
    free(*file);
  }
  *file = NULL;
  return oar_errorf(OAR_ERROR_IO, "%s holds no run's checkpoint", path);
}

static oar_error *use_all(oar_executor *executor, Oarlock__Data *const *data, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (data[i]->file) OAR_TRY(oar_executor_use_file(executor, data[i]->file, OAR_FILE_DATA));
  }
  return NULL;
}

// Only a run's model file says which data it read. The checkpoint loads without that file.
static oar_error *use_data_of_run(oar_executor *executor, const char *folder) {
  char *path;
  OAR_TRY(join(folder, OAR_RUN_PROGRAM, &path));
  oar_text text = {0};
  oar_document model = {0};
  oar_error *unread = oar_file_read(path, INT32_MAX, &text), *error = NULL;
  if (!unread) unread = oar_document_parse(text.data, text.size, OAR_FORMAT_TEXT, path, &model);
  const Oarlock__Training *training = unread ? NULL : model.program->training;
  if (training) error = use_all(executor, training->train_data, training->n_train_data);
  if (training && !error) error = use_all(executor, training->eval_data, training->n_eval_data);
  if (unread && oar_error_get_code(unread) == OAR_ERROR_MEMORY) error = oar_out_of_memory();
  oar_error_free(unread);
  oar_document_free(&model);
  oar_text_free(&text);
  free(path);
  return error;
}

oar_error *oar_use_checkpoint(oar_executor *executor, const char *path, oar_file_role role) {
  OAR_TRY(oar_executor_use_file(executor, path, role));
  char folder[PATH_MAX];
  if (!realpath(path, folder)) return NULL;
  char *name = strrchr(folder, '/');
  *name++ = '\0';
  if (strcmp(name, OAR_RUN_BEST) != 0 && strcmp(name, OAR_RUN_CHECKPOINT) != 0) return NULL;
  char *model;
  OAR_TRY(join(folder, OAR_RUN_PROGRAM, &model));
  bool is_in_a_run = access(model, F_OK) == 0;
  free(model);
  if (!is_in_a_run) return NULL;
  OAR_TRY(oar_executor_use_run(executor, folder));
  return use_data_of_run(executor, folder);
}
