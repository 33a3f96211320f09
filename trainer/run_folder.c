#include "trainer/run_folder.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "executor/executor.h"
#include "framework/model_file.h"

static oar_error *check_is_free(const oar_run_folder *folder) {
  const char *files[] = {folder->checkpoint_path, folder->metrics_path, folder->program_path};
  for (size_t i = 0; i < OAR_COUNT(files) && !folder->overwrite; i++) {
    if (access(files[i], F_OK) != 0) continue;
    return oar_errorf(
        OAR_ERROR_IO,
        "%s holds another run's %s; choose another folder, or overwrite (--overwrite)",
        folder->path, strrchr(files[i], '/') + 1);
  }
  return NULL;
}

oar_error *oar_run_folder_choose(oar_arena *arena, const char *path, bool overwrite,
                                 oar_run_folder *folder) {
  if (!*path) return oar_errorf(OAR_ERROR_ARGUMENT, "the run's folder has an empty name");
  *folder = (oar_run_folder){
      .path = path,
      .program_path = oar_arena_printf(arena, "%s/program.pbtxt", path),
      .metrics_path = oar_arena_printf(arena, "%s/metrics.jsonl", path),
      .checkpoint_path = oar_arena_printf(arena, "%s/checkpoint.safetensors", path),
      .overwrite = overwrite,
  };
  return arena->failed ? oar_out_of_memory() : check_is_free(folder);
}

// Makes each folder that is followed by a slash in `file`.
static oar_error *make_parents(const char *file) {
  char *path = strdup(file);
  if (!path) return oar_out_of_memory();
  oar_error *error = NULL;
  for (char *slash = strchr(path + 1, '/'); slash && !error; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(path, 0777) != 0 && errno != EEXIST) error = oar_system_error(path, "create");
    *slash = '/';
  }
  free(path);
  return error;
}

// A learning rate is state, which may have been written since the program was.
static oar_error *copy_learning_rates(oar_executor *executor, oar_program *program) {
  OAR_EACH (recorded, program->minimizations) {
    oar_optimizer *settings = &recorded->settings;
    oar_fetch rate = {oar_arena_printf(&program->lasting, "%s.learning_rate", settings->name),
                      OAR_FLOAT64, &settings->learning_rate, sizeof settings->learning_rate};
    OAR_TRY(rate.name ? oar_executor_read_state(executor, &rate) : oar_out_of_memory());
  }
  return NULL;
}

// The model file that repeats this run.
static oar_error *print_program(oar_executor *executor, const oar_training *training,
                                oar_text *text) {
  const oar_program *program = oar_executor_program(executor);
  oar_text bytes = {0};
  oar_program *copy = NULL;
  oar_error *error = oar_model_write(program, OAR_FORMAT_BINARY, &bytes);
  if (!error) {
    error = oar_model_read(bytes.data, bytes.size, OAR_FORMAT_BINARY, "program.pbtxt",
                           program->graph->registry, &copy);
  }
  if (!error) error = oar_program_set_training(copy, training);
  if (!error) error = copy_learning_rates(executor, copy);
  if (!error) error = oar_model_write(copy, OAR_FORMAT_TEXT, text);
  oar_program_free(copy);
  oar_text_free(&bytes);
  return error;
}

oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_training *training) {
  if (!folder->path) return NULL;
  OAR_TRY(print_program(executor, training, &folder->program_text));
  OAR_TRY(make_parents(folder->metrics_path));
  // Better now than after an epoch. The second test tells a file from a folder.
  if (access(folder->path, W_OK) != 0 ||
      (access(folder->metrics_path, W_OK) != 0 && errno != ENOENT)) {
    return oar_system_error(folder->path, "write");
  }
  return NULL;
}

oar_error *oar_run_folder_claim(oar_run_folder *folder) {
  if (!folder->path) return NULL;
  OAR_TRY(check_is_free(folder));
  folder->metrics = fopen(folder->metrics_path, folder->overwrite ? "we" : "wxe");
  if (!folder->metrics) return oar_system_error(folder->metrics_path, "create");
  // An earlier run's checkpoint must not pass for this one's.
  if (unlink(folder->checkpoint_path) != 0 && errno != ENOENT) {
    return oar_system_error(folder->checkpoint_path, "remove");
  }
  return oar_file_write(folder->program_path, folder->program_text.data, folder->program_text.size);
}

// NULL if memory ran out.
static char *line_of(const oar_report *report) {
  json_t *line = json_pack("{sI sI ss sI}", "step", (json_int_t)report->step, "epoch",
                           (json_int_t)report->epoch, "split", report->split, "samples",
                           (json_int_t)report->samples);
  bool failed = !line;
  for (size_t i = 0; i < report->count && !failed; i++) {
    json_t *value = isfinite(report->values[i]) ? json_real(report->values[i]) : json_null();
    failed = json_object_set_new(line, report->names[i], value) != 0;
  }
  char *text = failed ? NULL : json_dumps(line, 0);
  json_decref(line);
  return text;
}

oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report) {
  if (!folder->path) return NULL;
  char *line = line_of(report);
  if (!line) return oar_out_of_memory();
  bool written = fprintf(folder->metrics, "%s\n", line) > 0 && fflush(folder->metrics) == 0;
  oar_error *error = written ? NULL : oar_system_error(folder->metrics_path, "write");
  free(line);
  return error;
}

void oar_run_folder_close(oar_run_folder *folder) {
  if (folder->metrics) fclose(folder->metrics);
  oar_text_free(&folder->program_text);
}
