#include "base/used_files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static const char *const run_files[] = {
    OAR_RUN_PROGRAM,    OAR_RUN_METRICS, OAR_RUN_CURVES, OAR_RUN_BEST,
    OAR_RUN_CHECKPOINT, OAR_RUN_LOCK,    OAR_RUN_EVENTS,
};

static bool resolve_without_part(const char *name, char *resolved) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", name);
  while (!realpath(path, resolved)) {
    char *colon = strrchr(path, ':');
    if (!colon) return false;
    *colon = '\0';
  }
  return true;
}

void oar_used_files_add(oar_arena *arena, oar_used_files *files, const char *name,
                        oar_file_role role) {
  char path[PATH_MAX];
  struct stat status;
  if (resolve_without_part(name, path)) {
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return;
  } else {
    if (role != OAR_FILE_DATA || *name != '/') return;
    const char *part = strchrnul(strrchr(name, '/'), ':');
    snprintf(path, sizeof path, "%.*s", (int)(part - name), name);
  }
  OAR_EACH (file, *files) {
    if (file->role == role && strcmp(file->path, path) == 0) return;
  }
  oar_used_file file = {.path = oar_arena_string(arena, path), .role = role};
  if (file.path) OAR_PUSH(arena, *files, file);
}

void oar_used_files_add_run(oar_arena *arena, oar_used_files *files, const char *folder) {
  for (size_t i = 0; i < OAR_COUNT(run_files); i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, run_files[i]);
    oar_used_files_add(arena, files, path, OAR_FILE_RUN);
  }
}

static const char *last_part(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static bool has_a_name_that_runs_use(const char *path) {
  for (size_t i = 0; i < OAR_COUNT(run_files); i++) {
    if (fnmatch(run_files[i], last_part(path), 0) == 0) return true;
  }
  return false;
}

// The file need not exist: a run would take it for its own all the same.
static bool belongs_to_a_run(const char *path) {
  char target[PATH_MAX];
  if (!oar_follow_links(path, target) || !has_a_name_that_runs_use(target)) return false;
  int folder = open(dirname(target), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return false;
  bool holds_a_run = faccessat(folder, OAR_RUN_PROGRAM, F_OK, 0) == 0 &&
                     faccessat(folder, OAR_RUN_METRICS, F_OK, 0) == 0;
  close(folder);
  return holds_a_run;
}

static const char *describe(oar_file_role role) {
  switch (role) {
    case OAR_FILE_MODEL: return "the model";
    case OAR_FILE_STATE: return "the weights that were loaded";
    case OAR_FILE_SOURCE: return "the source of what is being written";
    case OAR_FILE_DATA: return "the data";
    case OAR_FILE_RUN: return "a file of the run";
  }
  return "in use";
}

// Data that is gone from its place has most likely moved with its project, and kept its name.
static bool is_same_file(const oar_used_file *file, const char *path, const struct stat *target) {
  struct stat used;
  if (stat(file->path, &used) == 0) {
    return used.st_dev == target->st_dev && used.st_ino == target->st_ino;
  }
  return file->role == OAR_FILE_DATA && strcmp(last_part(file->path), last_part(path)) == 0;
}

oar_error *oar_check_output(const oar_used_files *files, const char *path, unsigned replaceable) {
  struct stat target;
  bool exists = stat(path, &target) == 0;
  OAR_EACH (file, *files) {
    if (!exists || file->role & replaceable || !is_same_file(file, path, &target)) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT, "%s is %s (%s); write to another file", path,
                      describe(file->role), file->path);
  }
  if (replaceable & OAR_FILE_RUN || !belongs_to_a_run(path)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s belongs to the run in its folder; write to another file", path);
}
