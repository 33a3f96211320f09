#include "trainer/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "executor/executor.h"
#include "framework/model_file.h"
#include "trainer/curves.h"
#include "trainer/events.h"

// ---- Opening ------------------------------------------------------------------------------------

static bool exists(const char *path) { return access(path, F_OK) == 0; }

// The name of a file that some run has left, or NULL.
static const char *trace_of_a_run(const oar_run_folder *folder) {
  const char *files[] = {folder->checkpoint_path, folder->best_path, folder->metrics_path,
                         folder->program_path};
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    if (exists(files[i])) return strrchr(files[i], '/') + 1;
  }
  return NULL;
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

// The kernel releases the lock when the process ends, however it ends. A file system that has no
// locks, as on some clusters, is no reason not to train.
static oar_error *lock(oar_run_folder *folder, const char *path) {
  folder->lock = fopen(path, "ae");
  if (!folder->lock) return oar_system_error(folder->path, "write");
  if (flock(fileno(folder->lock), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return NULL;
  return oar_errorf(OAR_ERROR_IO, "%s is in use by a run that is still going", folder->path);
}

oar_error *oar_run_folder_open(oar_arena *arena, const oar_fit_options *options,
                               oar_run_folder *folder) {
  const char *path = options->out_dir;
  if (!*path) return oar_errorf(OAR_ERROR_ARGUMENT, "the run's folder has an empty name");
  struct timespec time;  // TensorBoard reads the files of a folder in the order of their names.
  clock_gettime(CLOCK_REALTIME, &time);
  *folder = (oar_run_folder){
      .path = path,
      .program_path = oar_arena_printf(arena, "%s/program.pbtxt", path),
      .metrics_path = oar_arena_printf(arena, "%s/metrics.jsonl", path),
      .checkpoint_path = oar_arena_printf(arena, "%s/checkpoint.safetensors", path),
      .best_path = oar_arena_printf(arena, "%s/best.safetensors", path),
      .curves_path = oar_arena_printf(arena, "%s/curves.svg", path),
      .events_path = oar_arena_printf(arena, "%s/" OAR_EVENTS_PREFIX "%010ld.%09ld.oarlock", path,
                                      time.tv_sec, time.tv_nsec),
  };
  const char *lock_path = oar_arena_printf(arena, "%s/.lock", path);
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(make_parents(lock_path));
  OAR_TRY(lock(folder, lock_path));
  // Better now than after an epoch.
  if (access(path, W_OK) != 0) return oar_system_error(path, "write");
  folder->continues = options->resume && exists(folder->checkpoint_path);
  const char *trace = trace_of_a_run(folder);
  if (!trace || options->resume || options->overwrite) return NULL;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s; choose another folder, go on with that run "
                    "(--resume), or overwrite it (--overwrite)",
                    path, trace);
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

// A run that was killed before its first checkpoint starts again. What another left is kept.
static oar_error *check_may_start_again(const oar_run_folder *folder) {
  const char *trace = trace_of_a_run(folder);
  if (!trace) return NULL;
  oar_text earlier = {0};
  oar_error *error = NULL;
  if (exists(folder->program_path)) error = oar_file_read(folder->program_path, SIZE_MAX, &earlier);
  bool is_same = earlier.size && strcmp(earlier.data, folder->program_text.data) == 0;
  oar_text_free(&earlier);
  if (error || is_same) return error;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s, but no checkpoint to resume from; choose another "
                    "folder, or overwrite it (--overwrite)",
                    folder->path, trace);
}

oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training) {
  if (!folder->path) return NULL;
  OAR_TRY(print_program(executor, training, &folder->program_text));
  return options->resume && !folder->continues ? check_may_start_again(folder) : NULL;
}

oar_error *oar_run_folder_recall(oar_run_folder *folder, int64_t last_step) {
  if (!folder->path || !exists(folder->metrics_path)) return NULL;
  oar_text contents = {0};
  oar_error *error = oar_file_read(folder->metrics_path, SIZE_MAX, &contents);
  if (!error) {
    error = oar_history_read(&folder->history, &contents, last_step, &folder->kept_size);
    error = oar_error_within(error, "%s", folder->metrics_path);
  }
  oar_text_free(&contents);
  return error;
}

// ---- Writing ------------------------------------------------------------------------------------

static bool is_left_over(const oar_run_folder *folder, const char *name) {
  static const char *const half_written[] = {"checkpoint.safetensors.[0-9]*.tmp",
                                             "best.safetensors.[0-9]*.tmp",
                                             "program.pbtxt.[0-9]*.tmp", "curves.svg.[0-9]*.tmp"};
  for (size_t i = 0; i < OAR_COUNT(half_written); i++) {
    if (fnmatch(half_written[i], name, 0) == 0) return true;
  }
  return !folder->continues && fnmatch(OAR_EVENTS_PREFIX "*.oarlock", name, 0) == 0;
}

// Nothing of an earlier run must pass for this one's.
static oar_error *clear(const oar_run_folder *folder) {
  const char *files[] = {folder->checkpoint_path, folder->best_path, folder->curves_path};
  for (size_t i = 0; i < OAR_COUNT(files) && !folder->continues; i++) {
    if (unlink(files[i]) != 0 && errno != ENOENT) return oar_system_error(files[i], "remove");
  }
  DIR *listing = opendir(folder->path);
  if (!listing) return oar_system_error(folder->path, "list");
  for (const struct dirent *entry; (entry = readdir(listing));) {
    if (is_left_over(folder, entry->d_name)) unlinkat(dirfd(listing), entry->d_name, 0);
  }
  closedir(listing);
  return NULL;
}

// Takes `text`.
static oar_error *append(FILE *stream, const char *path, oar_text *text) {
  oar_error *error = text->failed ? oar_out_of_memory() : NULL;
  if (!error && (fwrite(text->data, text->size, 1, stream) != 1 || fflush(stream) != 0)) {
    error = oar_system_error(path, "write");
  }
  oar_text_free(text);
  return error;
}

oar_error *oar_run_folder_claim(oar_run_folder *folder, int64_t last_step) {
  if (!folder->path) return NULL;
  OAR_TRY(clear(folder));
  OAR_TRY(
      oar_file_write(folder->program_path, folder->program_text.data, folder->program_text.size));
  folder->metrics = fopen(folder->metrics_path, "ae");
  if (!folder->metrics || ftruncate(fileno(folder->metrics), (off_t)folder->kept_size) != 0) {
    return oar_system_error(folder->metrics_path, "write");
  }
  folder->events = fopen(folder->events_path, "wbe");
  if (!folder->events) return oar_system_error(folder->events_path, "create");
  oar_text start = {0};
  oar_events_begin(&start, last_step + 1);
  return append(folder->events, folder->events_path, &start);
}

oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report) {
  if (!folder->path) return NULL;
  oar_text line = {0}, event = {0};
  oar_history_add(&folder->history, report, &line);
  OAR_TRY(append(folder->metrics, folder->metrics_path, &line));
  oar_events_add(&event, report);
  return append(folder->events, folder->events_path, &event);
}

oar_error *oar_run_folder_sync(oar_run_folder *folder) {
  if (!folder->path || fdatasync(fileno(folder->metrics)) == 0) return NULL;
  return oar_system_error(folder->metrics_path, "write");
}

oar_error *oar_run_folder_draw(oar_run_folder *folder, int64_t best_step) {
  if (folder->drawn_lines == folder->history.lines.count) return NULL;
  folder->drawn_lines = folder->history.lines.count;
  oar_text picture = {0};
  oar_curves_draw(&folder->history, best_step, &picture);
  oar_error *error = picture.failed
                         ? oar_out_of_memory()
                         : oar_file_write(folder->curves_path, picture.data, picture.size);
  oar_text_free(&picture);
  return error;
}

void oar_run_folder_close(oar_run_folder *folder) {
  if (folder->metrics) fclose(folder->metrics);
  if (folder->events) fclose(folder->events);
  if (folder->lock) {
    flock(fileno(folder->lock), LOCK_UN);  // A child that the host has forked may share it.
    fclose(folder->lock);
  }
  oar_text_free(&folder->program_text);
  oar_arena_free(&folder->history.arena);
}
