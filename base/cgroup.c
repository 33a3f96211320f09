// /proc/self/cgroup gives the process's group in each hierarchy, and /proc/self/mountinfo says
// where each hierarchy, or in a container only a part of it, is mounted.
#include "base/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
  return fits ? fopen(path, "re") : NULL;
}

// ---- One group ----------------------------------------------------------------------------------

// Number `index` of a file's one line. NaN, which fmin() passes over, for "max", -1 or no file.
static double number_in(const char *folder, const char *name, int index) {
  char line[64] = "", *next = line;
  FILE *file = open_in(folder, name);
  if (!file) return NAN;
  if (!fgets(line, sizeof line, file)) *line = '\0';
  fclose(file);
  while (index--) next += strcspn(next, " ") + (strchr(next, ' ') != NULL);
  return *next >= '0' && *next <= '9' ? (double)strtoull(next, NULL, 10) : NAN;
}

static void lower(double *limit, double other) { *limit = fmin(*limit, other); }

static void read_unified(const char *group, oar_cgroup_limits *limits) {
  lower(&limits->cpus, number_in(group, "cpu.max", 0) / number_in(group, "cpu.max", 1));
  lower(&limits->memory, number_in(group, "memory.max", 0));
  lower(&limits->swap, number_in(group, "memory.swap.max", 0));
}

static void read_cpu(const char *group, oar_cgroup_limits *limits) {
  lower(&limits->cpus,
        number_in(group, "cpu.cfs_quota_us", 0) / number_in(group, "cpu.cfs_period_us", 0));
}

static void read_memory(const char *group, oar_cgroup_limits *limits) {
  lower(&limits->memory, number_in(group, "memory.limit_in_bytes", 0));
  lower(&limits->memory_and_swap, number_in(group, "memory.memsw.limit_in_bytes", 0));
}

typedef struct {
  const char *file_system;
  const char *controller;  // Empty for version 2, whose one hierarchy has them all.
  void (*read)(const char *group, oar_cgroup_limits *limits);
} hierarchy;

static const hierarchy hierarchies[] = {
    {"cgroup2", "", read_unified},
    {"cgroup", "cpu", read_cpu},
    {"cgroup", "memory", read_memory},
};

// ---- Finding the groups -------------------------------------------------------------------------

static bool lists(const char *list, const char *word) {
  for (size_t length;; list += length + 1) {
    length = strcspn(list, ",");
    if (length == strlen(word) && strncmp(list, word, length) == 0) return true;
    if (!list[length]) return false;
  }
}

// Finds the line "ID:CONTROLLERS:PATH" of a hierarchy. `path` has room for PATH_MAX bytes.
static bool find_group(const char *root, const hierarchy *h, char *path) {
  FILE *file = open_in(root, "proc/self/cgroup");
  if (!file) return false;
  bool found = false;
  while (!found && fgets(path, PATH_MAX, file)) {
    char *rest = path;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    found = rest && lists(controllers, h->controller);
    if (found) memmove(path, rest, strlen(rest) + 1);
  }
  fclose(file);
  if (found) path[strcspn(path, "\n")] = '\0';
  return found;
}

// Takes the next field of mountinfo, in which a space or a backslash is an octal escape.
static const char *next_field(char **rest) {
  char *field = strsep(rest, " \n"), *end = field;
  if (!field) return "";
  for (const char *at = field; *at; end++) {
    bool is_escape = *at == '\\' && strspn(at + 1, "01234567") >= 3;
    *end = (char)(is_escape ? (at[1] & 7) << 6 | (at[2] & 7) << 3 | (at[3] & 7) : *at);
    at += is_escape ? 4 : 1;
  }
  *end = '\0';
  return field;
}

typedef struct {
  const char *top;  // The group that is at the mount point.
  const char *point, *file_system, *options;
} mount;

// A line is "ID PARENT DEVICE TOP POINT FLAGS [TAG]... - FILE_SYSTEM SOURCE OPTIONS".
static mount parse_mount(char *line) {
  mount m;
  for (int i = 0; i < 3; i++) next_field(&line);
  m.top = next_field(&line);
  m.point = next_field(&line);
  while (line && strcmp(next_field(&line), "-") != 0) continue;
  m.file_system = next_field(&line);
  next_field(&line);
  m.options = next_field(&line);
  return m;
}

// The rest of a group's path after the mount's top, or NULL if the mount does not hold the group.
static const char *path_within(const mount *m, const hierarchy *h, const char *group) {
  if (strcmp(m->file_system, h->file_system) != 0) return NULL;
  if (*h->controller && !lists(m->options, h->controller)) return NULL;
  size_t length = strcmp(m->top, "/") == 0 ? 0 : strlen(m->top);
  if (strncmp(group, m->top, length) != 0) return NULL;
  return !group[length] || group[length] == '/' ? group + length : NULL;
}

// Reads the group and each one above it, up to the mount point.
static void read_upward(const char *root, const mount *m, const char *within, const hierarchy *h,
                        oar_cgroup_limits *limits) {
  char folder[PATH_MAX];
  int length = snprintf(folder, sizeof folder, "%s%s%s", root, m->point, within);
  if (length >= (int)sizeof folder) return;
  char *below_top = folder + length - strlen(within);
  for (char *end = folder + length; end; end = strrchr(below_top, '/')) {
    *end = '\0';
    h->read(folder, limits);
  }
}

static void read_hierarchy(const char *root, const hierarchy *h, oar_cgroup_limits *limits) {
  char group[PATH_MAX], *line = NULL;
  FILE *mounts = find_group(root, h, group) ? open_in(root, "proc/self/mountinfo") : NULL;
  if (!mounts) return;
  for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;) {
    const mount m = parse_mount(line);
    const char *within = path_within(&m, h, group);
    if (within) read_upward(root, &m, within, h, limits);
  }
  free(line);
  fclose(mounts);
}

oar_cgroup_limits oar_read_cgroup_limits(const char *root) {
  oar_cgroup_limits limits = {
      .cpus = INFINITY, .memory = INFINITY, .swap = INFINITY, .memory_and_swap = INFINITY};
  for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
    read_hierarchy(root, &hierarchies[i], &limits);
  }
  return limits;
}
