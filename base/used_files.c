// Records the files in use, and recognises them later by device and inode, so that no other name or
// link hides one.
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

// Resolves "PATH" or "PATH:PART" to an absolute path. A path may itself hold colons, so they are
// cut off from the right until the rest names a file.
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
    // The file does not exist. Missing data is still recorded, for is_same_file() to match by name.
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

static const char *base_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static bool has_run_file_name(const char *path) {
  for (size_t i = 0; i < OAR_COUNT(run_files); i++) {
    if (fnmatch(run_files[i], base_name(path), 0) == 0) return true;
  }
  return false;
}

// Returns whether `path` has the name of a run's file and lies in a run's folder. The file need not
// exist, since the run would take a new file of that name for its own.
static bool belongs_to_a_run(const char *path) {
  char target[PATH_MAX];
  if (!oar_follow_links(path, target) || !has_run_file_name(target)) return false;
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

// Returns whether `path`, whose status is `target`, is the used file. Data that is no longer at its
// recorded path has most likely moved with its project, so any file of the same name counts.
static bool is_same_file(const oar_used_file *file, const char *path, const struct stat *target) {
  struct stat used;
  if (stat(file->path, &used) == 0) {
    return used.st_dev == target->st_dev && used.st_ino == target->st_ino;
  }
  return file->role == OAR_FILE_DATA && strcmp(base_name(file->path), base_name(path)) == 0;
}

oar_error *oar_check_output(const oar_used_files *files, const char *path, unsigned replaceable) {
  struct stat target;
  bool exists = stat(path, &target) == 0;
  OAR_EACH (file, *files) {
    if (!exists || (file->role & replaceable) || !is_same_file(file, path, &target)) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT, "%s is %s (%s); write to another file", path,
                      describe(file->role), file->path);
  }
  if ((replaceable & OAR_FILE_RUN) || !belongs_to_a_run(path)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "%s belongs to the run in its folder; write to another file", path);
}
