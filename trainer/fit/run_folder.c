// Locks, stages and commits the files of a run's folder. A complete checkpoint in the staging
// folder is the commit point: from then on the commit is finished even after a crash, and before
// then the staged files are discarded.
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
#include "framework/ir/program.h"
#include "framework/ir/program_files.h"
#include "framework/model_file/model_file.h"
#include "trainer/metrics/curves.h"
#include "trainer/metrics/tensorboard.h"

// The order in which a commit removes an earlier run's files, and then moves the staged ones. The
// program is first, so it is in the staging folder only until the earlier run is gone. The
// checkpoint is last, so it is there until the commit is complete, and a best checkpoint is never
// left without it.
static const oar_run_file commit_order[OAR_RUN_FILE_COUNT] = {
    OAR_PROGRAM_FILE, OAR_METRICS_FILE, OAR_EVENTS_FILE,
    OAR_CURVES_FILE,  OAR_BEST_FILE,    OAR_CHECKPOINT_FILE,
};

static bool exists(const char *path) { return access(path, F_OK) == 0; }

// ---- Staging ------------------------------------------------------------------------------------

// Removes the files in the folder `path` whose names match a shell pattern.
static oar_error *remove_matches(const char *path, const char *pattern) {
  DIR *listing = opendir(path);
  if (!listing) return errno == ENOENT ? NULL : oar_system_error(path, "list");
  for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
    if (fnmatch(pattern, entry->d_name, FNM_PERIOD) != 0) continue;
    unlinkat(dirfd(listing), entry->d_name, 0);
  }
  closedir(listing);
  return NULL;
}

// Removes every file of the run that is being overwritten, so that none passes for this run's.
static oar_error *remove_earlier_run(const oar_run_folder *folder) {
  for (size_t i = 0; i < OAR_COUNT(commit_order); i++) {
    const char *path = folder->final_paths[commit_order[i]];
    if (unlink(path) != 0 && errno != ENOENT) return oar_system_error(path, "remove");
  }
  return remove_matches(folder->path, OAR_RUN_EVENTS);
}

static oar_error *discard_staged(const oar_run_folder *folder) {
  OAR_TRY(remove_matches(folder->staging_path, "*"));
  if (rmdir(folder->staging_path) == 0 || errno == ENOENT) return NULL;
  return oar_system_error(folder->staging_path, "remove");
}

// This can be cut short at any point and run again, because of `commit_order`.
static oar_error *commit_staged(const oar_run_folder *folder) {
  bool has_earlier_run = exists(folder->staged_paths[OAR_PROGRAM_FILE]);
  if (has_earlier_run) {
    for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
      oar_copy_permissions(folder->final_paths[file], folder->staged_paths[file]);
    }
    OAR_TRY(remove_earlier_run(folder));
  }
  for (size_t i = 0; i < OAR_COUNT(commit_order); i++) {
    const char *path = folder->final_paths[commit_order[i]];
    if (rename(folder->staged_paths[commit_order[i]], path) != 0 && errno != ENOENT) {
      return oar_system_error(path, "replace");
    }
  }
  oar_sync_folder(folder->path);
  return discard_staged(folder);
}

// Deals with the staging folder of a process that has died, if there is one.
static oar_error *recover_staged(const oar_run_folder *folder) {
  if (exists(folder->staged_paths[OAR_CHECKPOINT_FILE])) return commit_staged(folder);
  return discard_staged(folder);
}

static bool is_staged(const oar_run_folder *folder, oar_run_file file) {
  if (folder->replaces) return true;
  if (folder->resumes) return false;
  return file == OAR_BEST_FILE || file == OAR_CHECKPOINT_FILE;
}

// ---- Opening ------------------------------------------------------------------------------------

// Returns the name of the most valuable file that this run would replace, or NULL.
static const char *find_existing_file(const oar_run_folder *folder) {
  static const oar_run_file files[] = {OAR_CHECKPOINT_FILE, OAR_BEST_FILE, OAR_METRICS_FILE,
                                       OAR_PROGRAM_FILE, OAR_CURVES_FILE};
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    const char *path = folder->final_paths[files[i]];
    struct stat status;
    if (lstat(path, &status) == 0) return strrchr(path, '/') + 1;
  }
  return NULL;
}

// Creates every folder on the way to `file`, like mkdir -p.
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

// The operating system releases the lock when the process ends, however it ends. On a file system
// without locks, as some clusters have, the run goes ahead unlocked.
static oar_error *lock_folder(oar_run_folder *folder, const char *lock_path) {
  folder->lock = fopen(lock_path, "ae");
  if (!folder->lock) return oar_system_error(folder->path, "write");
  if (flock(fileno(folder->lock), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return NULL;
  return oar_errorf(OAR_ERROR_IO, "%s is in use by a run that is still going", folder->path);
}

// Running out of memory sets `arena->failed`.
static void name_files(oar_arena *arena, const char *path, oar_run_folder *folder) {
  // TensorBoard reads a folder's files in the order of their names, so the name holds the time.
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  oar_phrase events =
      oar_phrasef(OAR_EVENTS_PREFIX "%010ld.%09ld.oarlock", now.tv_sec, now.tv_nsec);
  const char *names[] = {
      [OAR_PROGRAM_FILE] = OAR_RUN_PROGRAM, [OAR_METRICS_FILE] = OAR_RUN_METRICS,
      [OAR_EVENTS_FILE] = events.text,      [OAR_CURVES_FILE] = OAR_RUN_CURVES,
      [OAR_BEST_FILE] = OAR_RUN_BEST,       [OAR_CHECKPOINT_FILE] = OAR_RUN_CHECKPOINT,
  };
  *folder = (oar_run_folder){
      .path = path,
      .staging_path = oar_arena_printf(arena, "%s/" OAR_RUN_STAGING, path),
  };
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
  OAR_TRY(lock_folder(folder, lock_path));
  // Without this check, a folder that cannot be written would fail the run only after an epoch.
  if (access(path, W_OK) != 0) return oar_system_error(path, "write");
  OAR_TRY(recover_staged(folder));

  const char *existing = find_existing_file(folder);
  folder->resumes = options->resume && exists(folder->final_paths[OAR_CHECKPOINT_FILE]);
  folder->replaces = existing && options->overwrite;
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    folder->paths[file] =
        is_staged(folder, file) ? folder->staged_paths[file] : folder->final_paths[file];
  }
  if (!existing || options->resume || options->overwrite) return NULL;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s; choose another folder, continue that run "
                    "(--resume), or overwrite it (--overwrite)",
                    path, existing);
}

// ---- Preparing ----------------------------------------------------------------------------------

// A learning rate is state, which the host may have changed since the program was built.
static oar_error *copy_learning_rates(oar_executor *executor, oar_program *program) {
  OAR_EACH (optimizer, program->optimizers) {
    oar_optimizer *options = &optimizer->options;
    const char *name = oar_arena_printf(&program->persistent, "%s.learning_rate", options->name);
    if (!name) return oar_out_of_memory();
    oar_fetch rate = {
        .name = name,
        .dtype = OAR_FLOAT64,
        .data = &options->learning_rate,
        .capacity = sizeof options->learning_rate,
    };
    OAR_TRY(oar_executor_read_state(executor, &rate));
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

// Copies a program by writing it in binary and reading it back.
static oar_error *copy_program(const oar_program *program, oar_program **copy) {
  oar_text bytes = {0};
  oar_error *error = oar_model_write(program, OAR_FORMAT_BINARY, &bytes);
  if (!error) {
    error = oar_model_read(bytes.data, bytes.size, OAR_FORMAT_BINARY, OAR_RUN_PROGRAM,
                           program->graph->registry, copy);
  }
  oar_text_free(&bytes);
  return error;
}

// Writes the text of a model file that repeats this run.
static oar_error *print_program(oar_executor *executor, const oar_training *training,
                                const json_t *pretrained, oar_text *text) {
  oar_program *copy = NULL;
  oar_error *error = copy_program(oar_executor_program(executor), &copy);
  if (!error) error = oar_program_set_training(copy, training);
  if (!error) error = copy_learning_rates(executor, copy);
  if (!error) mark_pretrained(copy, pretrained);
  if (!error) error = oar_model_write(copy, OAR_FORMAT_TEXT, text);
  oar_program_free(copy);
  return error;
}

// Decides what `resume` does with a folder that has files but no checkpoint. If they are from this
// same run, killed before its first save, the run starts again. Another run's files are kept.
static oar_error *check_may_start_again(const oar_run_folder *folder) {
  const char *existing = find_existing_file(folder);
  if (!existing) return NULL;
  oar_text earlier_text = {0};
  oar_error *error = NULL;
  const char *program_path = folder->final_paths[OAR_PROGRAM_FILE];
  // Starting again would replace a best checkpoint by a worse one, so that is refused too.
  if (exists(program_path) && !exists(folder->final_paths[OAR_BEST_FILE])) {
    error = oar_file_read(program_path, SIZE_MAX, &earlier_text);
  }
  bool is_same_run = earlier_text.size && strcmp(earlier_text.data, folder->program_text.data) == 0;
  oar_text_free(&earlier_text);
  if (error || is_same_run) return error;
  return oar_errorf(OAR_ERROR_IO,
                    "%s holds another run's %s, but no checkpoint to resume from; choose another "
                    "folder, or overwrite it (--overwrite)",
                    folder->path, existing);
}

// A new run may replace only the files of an earlier run that it has not read. A resumed run may
// also replace the model file and the checkpoints that it came from, but never its data.
static oar_error *check_may_replace(const oar_run_folder *folder, const oar_program *program,
                                    bool resume) {
  unsigned replaceable = resume ? ~(unsigned)OAR_FILE_DATA : OAR_FILE_RUN;
  for (int file = 0; file < OAR_RUN_FILE_COUNT; file++) {
    const char *path = folder->final_paths[file];
    OAR_TRY(oar_error_prefix(oar_program_check_output(program, path, replaceable),
                             "a run in %s would replace a file that it reads", folder->path));
    if (exists(path) && access(path, W_OK) != 0) return oar_system_error(path, "write");
  }
  return NULL;
}

oar_error *oar_run_folder_prepare(oar_run_folder *folder, oar_executor *executor,
                                  const oar_fit_options *options, const oar_training *training,
                                  const json_t *pretrained) {
  if (!folder->path) return NULL;
  OAR_TRY(check_may_replace(folder, oar_executor_program(executor), options->resume));
  if (folder->resumes) OAR_TRY(oar_executor_use_run(executor, folder->path));
  OAR_TRY(print_program(executor, training, pretrained, &folder->program_text));
  return options->resume && !folder->resumes ? check_may_start_again(folder) : NULL;
}

oar_error *oar_run_folder_read_history(oar_run_folder *folder, int64_t last_step) {
  const char *path = folder->paths[OAR_METRICS_FILE];
  if (!folder->path || !exists(path)) return NULL;
  oar_text contents = {0};
  oar_error *error = oar_file_read(path, SIZE_MAX, &contents);
  if (!error) {
    error = oar_history_read(&folder->history, &contents, last_step, &folder->kept_bytes);
    error = oar_error_prefix(error, "%s", path);
  }
  oar_text_free(&contents);
  return error;
}

// ---- Writing ------------------------------------------------------------------------------------

// Removes what a killed run may have left: temporary files and, if this run starts again in its
// place, its TensorBoard files.
static oar_error *remove_leftovers(const oar_run_folder *folder) {
  static const char *const temporary_files[] = {
      OAR_RUN_CHECKPOINT ".[0-9]*.tmp",
      OAR_RUN_BEST ".[0-9]*.tmp",
      OAR_RUN_PROGRAM ".[0-9]*.tmp",
      OAR_RUN_CURVES ".[0-9]*.tmp",
  };
  for (size_t i = 0; i < OAR_COUNT(temporary_files); i++) {
    OAR_TRY(remove_matches(folder->path, temporary_files[i]));
  }
  if (folder->resumes || folder->replaces) return NULL;
  return remove_matches(folder->path, OAR_RUN_EVENTS);
}

// Writes `text` to a log, flushes the log so that readers see it at once, and frees `text`.
static oar_error *append_to_log(FILE *stream, const char *path, oar_text *text) {
  oar_error *error = text->failed ? oar_out_of_memory() : NULL;
  if (!error && (fwrite(text->data, text->size, 1, stream) != 1 || fflush(stream) != 0)) {
    error = oar_system_error(path, "write");
  }
  oar_text_free(text);
  return error;
}

static oar_error *open_metrics_log(oar_run_folder *folder) {
  const char *path = folder->paths[OAR_METRICS_FILE];
  folder->metrics = fopen(path, "ae");
  if (folder->metrics && ftruncate(fileno(folder->metrics), (off_t)folder->kept_bytes) == 0) {
    return NULL;
  }
  return oar_system_error(path, "write");
}

static oar_error *open_events_log(oar_run_folder *folder, int64_t first_step) {
  const char *path = folder->paths[OAR_EVENTS_FILE];
  folder->events = fopen(path, "wbe");
  if (!folder->events) return oar_system_error(path, "create");
  oar_text header = {0};
  oar_events_begin(&header, first_step);
  return append_to_log(folder->events, path, &header);
}

oar_error *oar_run_folder_claim(oar_run_folder *folder, int64_t last_step) {
  if (!folder->path) return NULL;
  OAR_TRY(remove_leftovers(folder));
  if (!folder->resumes && mkdir(folder->staging_path, S_IRWXU) != 0) {
    return oar_system_error(folder->staging_path, "create");
  }
  OAR_TRY(oar_file_write(folder->paths[OAR_PROGRAM_FILE], folder->program_text.data,
                         folder->program_text.size));
  OAR_TRY(open_metrics_log(folder));
  return open_events_log(folder, last_step + 1);
}

oar_error *oar_run_folder_log(oar_run_folder *folder, const oar_report *report) {
  if (!folder->path) return NULL;
  oar_text line = {0};
  oar_history_add(&folder->history, report, &line);
  OAR_TRY(append_to_log(folder->metrics, folder->paths[OAR_METRICS_FILE], &line));
  oar_text event = {0};
  oar_events_add(&event, report);
  return append_to_log(folder->events, folder->paths[OAR_EVENTS_FILE], &event);
}

oar_error *oar_run_folder_sync(oar_run_folder *folder) {
  if (!folder->path || fdatasync(fileno(folder->metrics)) == 0) return NULL;
  return oar_system_error(folder->paths[OAR_METRICS_FILE], "write");
}

oar_error *oar_run_folder_commit(oar_run_folder *folder, oar_executor *executor) {
  if (!folder->path) return NULL;
  OAR_TRY(commit_staged(folder));
  memcpy(folder->paths, folder->final_paths, sizeof folder->paths);
  return oar_executor_use_run(executor, folder->path);
}

oar_error *oar_run_folder_draw_curves(oar_run_folder *folder, int64_t best_step) {
  if (folder->drawn_lines == folder->history.lines.count) return NULL;
  folder->drawn_lines = folder->history.lines.count;
  oar_text svg = {0};
  oar_curves_draw(&folder->history, best_step, &svg);
  oar_error *error = svg.failed
                         ? oar_out_of_memory()
                         : oar_file_write(folder->paths[OAR_CURVES_FILE], svg.data, svg.size);
  oar_text_free(&svg);
  return error;
}

void oar_run_folder_close(oar_run_folder *folder) {
  bool was_claimed = folder->metrics != NULL;
  if (folder->metrics) fclose(folder->metrics);
  if (folder->events) fclose(folder->events);
  // A staged checkpoint stays, so that whoever opens the folder next can finish the commit.
  if (was_claimed && !exists(folder->staged_paths[OAR_CHECKPOINT_FILE])) {
    oar_error_free(discard_staged(folder));
  }
  if (folder->lock) {
    // Closing alone would not release the lock if the host has forked a child, which shares it.
    flock(fileno(folder->lock), LOCK_UN);
    fclose(folder->lock);
  }
  oar_text_free(&folder->program_text);
  oar_arena_free(&folder->history.arena);
}
