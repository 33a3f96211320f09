#include "trainer/fit/run_folder.h"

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
#include "framework/ir/program_files.h"
#include "framework/model_file/model_file.h"
#include "trainer/metrics/curves.h"
#include "trainer/metrics/tensorboard.h"

static bool exists(const char *path) { return access(path, F_OK) == 0; }

// ---- Staging ------------------------------------------------------------------------------------

static oar_error *remove_matches(const char *path, const char *pattern) {
  DIR *listing = opendir(path);
  if (!listing) return errno == ENOENT ? NULL : oar_system_error(path, "list");
  for (const struct dirent *entry; (entry = readdir(listing));) {
    if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0)
      unlinkat(dirfd(listing), entry->d_name, 0);
  }
  closedir(listing);
  return NULL;
}

// Nothing of an earlier run must pass for this one's. Its checkpoint goes last, so that a best one
// is never left alone.
static oar_error *remove_earlier_run(const oar_run_folder *folder) {
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    const char *path = folder->final_paths[file];
    if (unlink(path) != 0 && errno != ENOENT) return oar_system_error(path, "remove");
  }
  return remove_matches(folder->path, OAR_RUN_EVENTS);
}

static oar_error *discard_staged(const oar_run_folder *folder) {
  OAR_TRY(remove_matches(folder->staging_path, "*"));
  if (rmdir(folder->staging_path) == 0 || errno == ENOENT) return NULL;
  return oar_system_error(folder->staging_path, "remove");
}

// It can be cut short anywhere, and done again: the program is staged only while the earlier run
// has yet to go, and the checkpoint is the last to move.
static oar_error *move_up(const oar_run_folder *folder) {
  if (exists(folder->staged_paths[OAR_PROGRAM_FILE])) {
    for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
      oar_copy_permissions(folder->final_paths[file], folder->staged_paths[file]);
    }
    OAR_TRY(remove_earlier_run(folder));
  }
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    const char *path = folder->final_paths[file];
    if (rename(folder->staged_paths[file], path) != 0 && errno != ENOENT) {
      return oar_system_error(path, "replace");
    }
  }
  oar_sync_folder(folder->path);
  return discard_staged(folder);
}

// ---- Opening ------------------------------------------------------------------------------------

// The name of a file that this run would replace, or NULL.
static const char *trace_of_a_run(const oar_run_folder *folder) {
  static const oar_run_file files[] = {OAR_CHECKPOINT_FILE, OAR_BEST_FILE, OAR_METRICS_FILE,
                                       OAR_PROGRAM_FILE, OAR_CURVES_FILE};
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    const char *path = folder->final_paths[files[i]];
    struct stat status;
    if (lstat(path, &status) == 0) return strrchr(path, '/') + 1;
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

static void name_files(oar_arena *arena, const char *path, oar_run_folder *folder) {
  struct timespec time;  // TensorBoard reads the files of a folder in the order of their names.
  clock_gettime(CLOCK_REALTIME, &time);
  oar_phrase events =
      oar_phrasef(OAR_EVENTS_PREFIX "%010ld.%09ld.oarlock", time.tv_sec, time.tv_nsec);
  const char *names[] = {
      [OAR_PROGRAM_FILE] = OAR_RUN_PROGRAM, [OAR_METRICS_FILE] = OAR_RUN_METRICS,
      [OAR_EVENTS_FILE] = events.text,      [OAR_CURVES_FILE] = OAR_RUN_CURVES,
      [OAR_BEST_FILE] = OAR_RUN_BEST,       [OAR_CHECKPOINT_FILE] = OAR_RUN_CHECKPOINT,
  };
  *folder = (oar_run_folder){.path = path,
                             .staging_path = oar_arena_printf(arena, "%s/" OAR_RUN_STAGING, path)};
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    folder->final_paths[file] = oar_arena_printf(arena, "%s/%s", path, names[file]);
    folder->staged_paths[file] =
        oar_arena_printf(arena, "%s/" OAR_RUN_STAGING "/%s", path, names[file]);
  }
}

oar_error *oar_run_folder_open(oar_arena *arena, const oar_fit_options *options,
                               oar_run_folder *folder) {
  const char *path = options->out_dir;
  if (!*path) return oar_errorf(OAR_ERROR_ARGUMENT, "the run's folder has an empty name");
  name_files(arena, path, folder);
  const char *lock_path = oar_arena_printf(arena, "%s/" OAR_RUN_LOCK, path);
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(make_parents(lock_path));
  OAR_TRY(lock(folder, lock_path));
  // Better now than after an epoch.
  if (access(path, W_OK) != 0) return oar_system_error(path, "write");
  OAR_TRY(exists(folder->staged_paths[OAR_CHECKPOINT_FILE]) ? move_up(folder)
                                                            : discard_staged(folder));
  folder->continues = options->resume && exists(folder->final_paths[OAR_CHECKPOINT_FILE]);
  const char *trace = trace_of_a_run(folder);
  folder->replaces = trace && options->overwrite;
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    bool is_staged = folder->replaces || (!folder->continues && file >= OAR_BEST_FILE);
    folder->paths[file] = (is_staged ? folder->staged_paths : folder->final_paths)[file];
  }
  if (!trace || options->resume || options->overwrite) return NULL;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s; choose another folder, go on with that run "
                    "(--resume), or overwrite it (--overwrite)",
                    path, trace);
}

// A learning rate is state, which may have been written since the program was.
static oar_error *copy_learning_rates(oar_executor *executor, oar_program *program) {
  OAR_EACH (recorded, program->optimizers) {
    oar_optimizer *settings = &recorded->options;
    oar_fetch rate = {oar_arena_printf(&program->persistent, "%s.learning_rate", settings->name),
                      OAR_FLOAT64, &settings->learning_rate, sizeof settings->learning_rate};
    OAR_TRY(rate.name ? oar_executor_read_state(executor, &rate) : oar_out_of_memory());
  }
  return NULL;
}

static void mark_pretrained(oar_program *program, const json_t *names) {
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    oar_value *parameter = name ? oar_hash_table_get(&program->graph->values_by_name, name) : NULL;
    if (parameter) oar_set_pretrained(&program->builder, parameter, true);
  }
}

// The model file that repeats this run.
static oar_error *print_program(oar_executor *executor, const oar_training *training,
                                const json_t *pretrained, oar_text *text) {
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
  if (!error) mark_pretrained(copy, pretrained);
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
  const char *program = folder->final_paths[OAR_PROGRAM_FILE];
  // Starting again would put a worse checkpoint in place of a best one.
  if (exists(program) && !exists(folder->final_paths[OAR_BEST_FILE])) {
    error = oar_file_read(program, SIZE_MAX, &earlier);
  }
  bool is_same = earlier.size && strcmp(earlier.data, folder->program_text.data) == 0;
  oar_text_free(&earlier);
  if (error || is_same) return error;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s, but no checkpoint to resume from; choose another "
                    "folder, or overwrite it (--overwrite)",
                    folder->path, trace);
}

// A resumed run rewrites the model file and the checkpoints that it may have come from.
static oar_error *check_may_replace(const oar_run_folder *folder, const oar_program *program,
                                    bool resumes) {
  unsigned replaceable = resumes ? ~(unsigned)OAR_FILE_DATA : OAR_FILE_RUN;
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    OAR_TRY(
        oar_error_prefix(oar_program_check_output(program, folder->final_paths[file], replaceable),
                         "a run in %s would replace its own source", folder->path));
    const char *path = folder->final_paths[file];
    if (exists(path) && access(path, W_OK) != 0) return oar_system_error(path, "write");
  }
  return NULL;
}

oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training,
                                  const json_t *pretrained) {
  if (!folder->path) return NULL;
  OAR_TRY(check_may_replace(folder, oar_executor_program(executor), options->resume));
  if (folder->continues) OAR_TRY(oar_executor_use_run(executor, folder->path));
  OAR_TRY(print_program(executor, training, pretrained, &folder->program_text));
  return options->resume && !folder->continues ? check_may_start_again(folder) : NULL;
}

oar_error *oar_run_folder_read_history(oar_run_folder *folder, int64_t last_step) {
  if (!folder->path || !exists(folder->paths[OAR_METRICS_FILE])) return NULL;
  oar_text contents = {0};
  oar_error *error = oar_file_read(folder->paths[OAR_METRICS_FILE], SIZE_MAX, &contents);
  if (!error) {
    error = oar_history_read(&folder->history, &contents, last_step, &folder->kept_size);
    error = oar_error_prefix(error, "%s", folder->paths[OAR_METRICS_FILE]);
  }
  oar_text_free(&contents);
  return error;
}

// ---- Writing ------------------------------------------------------------------------------------

// What a run that was killed may have left.
static oar_error *remove_leftovers(const oar_run_folder *folder) {
  static const char *const half_written[] = {
      OAR_RUN_CHECKPOINT ".[0-9]*.tmp", OAR_RUN_BEST ".[0-9]*.tmp", OAR_RUN_PROGRAM ".[0-9]*.tmp",
      OAR_RUN_CURVES ".[0-9]*.tmp"};
  for (size_t i = 0; i < OAR_COUNT(half_written); i++) {
    OAR_TRY(remove_matches(folder->path, half_written[i]));
  }
  return folder->continues || folder->replaces ? NULL
                                               : remove_matches(folder->path, OAR_RUN_EVENTS);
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
  OAR_TRY(remove_leftovers(folder));
  if (!folder->continues && mkdir(folder->staging_path, S_IRWXU) != 0) {
    return oar_system_error(folder->staging_path, "create");
  }
  OAR_TRY(oar_file_write(folder->paths[OAR_PROGRAM_FILE], folder->program_text.data,
                         folder->program_text.size));
  folder->metrics = fopen(folder->paths[OAR_METRICS_FILE], "ae");
  if (!folder->metrics || ftruncate(fileno(folder->metrics), (off_t)folder->kept_size) != 0) {
    return oar_system_error(folder->paths[OAR_METRICS_FILE], "write");
  }
  folder->events = fopen(folder->paths[OAR_EVENTS_FILE], "wbe");
  if (!folder->events) return oar_system_error(folder->paths[OAR_EVENTS_FILE], "create");
  oar_text start = {0};
  oar_events_begin(&start, last_step + 1);
  return append(folder->events, folder->paths[OAR_EVENTS_FILE], &start);
}

oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report) {
  if (!folder->path) return NULL;
  oar_text line = {0}, event = {0};
  oar_history_add(&folder->history, report, &line);
  OAR_TRY(append(folder->metrics, folder->paths[OAR_METRICS_FILE], &line));
  oar_events_add(&event, report);
  return append(folder->events, folder->paths[OAR_EVENTS_FILE], &event);
}

oar_error *oar_run_folder_sync(oar_run_folder *folder) {
  if (!folder->path || fdatasync(fileno(folder->metrics)) == 0) return NULL;
  return oar_system_error(folder->paths[OAR_METRICS_FILE], "write");
}

oar_error *oar_run_folder_commit(oar_run_folder *folder, oar_executor *executor) {
  if (!folder->path) return NULL;
  OAR_TRY(move_up(folder));
  memcpy(folder->paths, folder->final_paths, sizeof folder->paths);
  return oar_executor_use_run(executor, folder->path);
}

oar_error *oar_run_folder_draw_curves(oar_run_folder *folder, int64_t best_step) {
  if (folder->drawn_lines == folder->history.lines.count) return NULL;
  folder->drawn_lines = folder->history.lines.count;
  oar_text picture = {0};
  oar_curves_draw(&folder->history, best_step, &picture);
  oar_error *error =
      picture.failed ? oar_out_of_memory()
                     : oar_file_write(folder->paths[OAR_CURVES_FILE], picture.data, picture.size);
  oar_text_free(&picture);
  return error;
}

void oar_run_folder_close(oar_run_folder *folder) {
  if (folder->metrics) fclose(folder->metrics);
  if (folder->events) fclose(folder->events);
  if (folder->metrics && !exists(folder->staged_paths[OAR_CHECKPOINT_FILE])) {
    oar_error_free(discard_staged(folder));
  }
  if (folder->lock) {
    flock(fileno(folder->lock), LOCK_UN);  // A child that the host has forked may share it.
    fclose(folder->lock);
  }
  oar_text_free(&folder->program_text);
  oar_arena_free(&folder->history.arena);
}
