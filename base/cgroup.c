// Finds the process's control groups and reads their limits.
//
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

// Reads field `index` of a file's only line. Returns NaN, which fmin() ignores, if the file is
// missing or the field says that there is no limit, with "max" or -1.
static double number_in(const char *folder, const char *name, int index) {
  FILE *file = open_in(folder, name);
  if (!file) return NAN;
  char line[64] = "";
  if (!fgets(line, sizeof line, file)) *line = '\0';
  fclose(file);

  const char *field = line;
  for (int i = 0; i < index; i++) {
    const char *space = strchr(field, ' ');
    if (!space) return NAN;
    field = space + 1;
  }
  return *field >= '0' && *field <= '9' ? (double)strtoull(field, NULL, 10) : NAN;
}

static void tighten(double *limit, double other) { *limit = fmin(*limit, other); }

static void read_v2(const char *group, oar_cgroup_limits *limits) {
  tighten(&limits->cpus, number_in(group, "cpu.max", 0) / number_in(group, "cpu.max", 1));
  tighten(&limits->memory, number_in(group, "memory.max", 0));
  tighten(&limits->swap, number_in(group, "memory.swap.max", 0));
}

static void read_v1_cpu(const char *group, oar_cgroup_limits *limits) {
  tighten(&limits->cpus,
          number_in(group, "cpu.cfs_quota_us", 0) / number_in(group, "cpu.cfs_period_us", 0));
}

static void read_v1_memory(const char *group, oar_cgroup_limits *limits) {
  tighten(&limits->memory, number_in(group, "memory.limit_in_bytes", 0));
  tighten(&limits->memory_and_swap, number_in(group, "memory.memsw.limit_in_bytes", 0));
}

// A tree of groups. Version 1 has a hierarchy for each controller, and version 2 has one for all.
typedef struct {
  const char *file_system;
  const char *controller;  // The controller's name, which is empty for cgroup version 2.
  void (*read)(const char *group, oar_cgroup_limits *limits);
} hierarchy;

static const hierarchy hierarchies[] = {
    {.file_system = "cgroup2", .controller = "", .read = read_v2},
    {.file_system = "cgroup", .controller = "cpu", .read = read_v1_cpu},
    {.file_system = "cgroup", .controller = "memory", .read = read_v1_memory},
};

// ---- Finding the groups -------------------------------------------------------------------------

// Whether a comma-separated list holds `word`.
static bool list_has(const char *list, const char *word) {
  while (true) {
    size_t length = strcspn(list, ",");
    if (length == strlen(word) && strncmp(list, word, length) == 0) return true;
    if (!list[length]) return false;
    list += length + 1;
  }
}

// Finds a hierarchy's line, "ID:CONTROLLERS:PATH", and stores the path of the process's group in
// `path`, which has room for PATH_MAX bytes.
static bool find_group(const char *root, const hierarchy *tree, char *path) {
  FILE *file = open_in(root, "proc/self/cgroup");
  if (!file) return false;
  bool found = false;
  while (!found && fgets(path, PATH_MAX, file)) {
    char *rest = path;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    found = rest && list_has(controllers, tree->controller);
    if (found) memmove(path, rest, strlen(rest) + 1);
  }
  fclose(file);
  if (found) path[strcspn(path, "\n")] = '\0';
  return found;
}

// Takes the next field of a line of mountinfo, and decodes it in place: the file writes a space or
// a backslash as an octal escape.
static const char *next_field(char **rest) {
  char *field = strsep(rest, " \n");
  if (!field) return "";
  char *out = field;
  const char *in = field;
  while (*in) {
    if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
      *out++ = (char)((in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0'));
      in += 4;
    } else {
      *out++ = *in++;
    }
  }
  *out = '\0';
  return field;
}

typedef struct {
  const char *top;  // The group that is at the mount point.
  const char *point, *file_system, *options;
} mount;

// A line is "ID PARENT DEVICE TOP POINT FLAGS [TAG]... - FILE_SYSTEM SOURCE OPTIONS".
static mount parse_mount(char *line) {
  mount mounted;
  for (int i = 0; i < 3; i++) next_field(&line);
  mounted.top = next_field(&line);
  mounted.point = next_field(&line);
  while (line && strcmp(next_field(&line), "-") != 0) continue;
  mounted.file_system = next_field(&line);
  next_field(&line);
  mounted.options = next_field(&line);
  return mounted;
}

// The rest of a group's path after the mount's top, or NULL if the mount does not hold the group.
static const char *path_within(const mount *mounted, const hierarchy *tree, const char *group) {
  if (strcmp(mounted->file_system, tree->file_system) != 0) return NULL;
  if (*tree->controller && !list_has(mounted->options, tree->controller)) return NULL;
  size_t length = strcmp(mounted->top, "/") == 0 ? 0 : strlen(mounted->top);
  if (strncmp(group, mounted->top, length) != 0) return NULL;
  return !group[length] || group[length] == '/' ? group + length : NULL;
}

// A group's limit also binds the groups below it. So this reads the process's group, and then each
// ancestor up to the mount point.
static void read_upward(const char *root, const mount *mounted, const char *within,
                        const hierarchy *tree, oar_cgroup_limits *limits) {
  char folder[PATH_MAX];
  int length = snprintf(folder, sizeof folder, "%s%s%s", root, mounted->point, within);
  if (length >= (int)sizeof folder) return;
  char *below_top = folder + length - strlen(within);
  for (char *end = folder + length; end; end = strrchr(below_top, '/')) {
    *end = '\0';
    tree->read(folder, limits);
  }
}

static void read_hierarchy(const char *root, const hierarchy *tree, oar_cgroup_limits *limits) {
  char group[PATH_MAX];
  if (!find_group(root, tree, group)) return;
  FILE *mounts = open_in(root, "proc/self/mountinfo");
  if (!mounts) return;
  char *line = NULL;
  size_t capacity = 0;
  while (getline(&line, &capacity, mounts) > 0) {
    const mount mounted = parse_mount(line);
    const char *within = path_within(&mounted, tree, group);
    if (within) read_upward(root, &mounted, within, tree, limits);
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
