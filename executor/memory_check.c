// Compares what an executor is about to allocate with what a device, the machine or the process's
// cgroup has left.
#include "executor/memory_check.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "passes/schedule/memory_plan.h"

// Measuring the memory takes longer than setting up a model that needs less than this.
enum { MIN_CHECKED_BYTES = 1 << 20 };

// ---- The host's memory --------------------------------------------------------------------------

// The process's resident anonymous pages. Pages of files do not count, as Linux can drop them.
static double resident_bytes(void) {
  FILE *file = fopen("/proc/self/statm", "re");
  if (!file) return 0;
  char line[128] = "";
  if (!fgets(line, sizeof line, file)) *line = '\0';
  fclose(file);

  // The line starts with three counts of pages: mapped, resident, and resident but file-backed.
  char *next = line + strcspn(line, " ");
  long resident = strtol(next, &next, 10);
  long file_backed = strtol(next, &next, 10);
  return (double)(resident - file_backed) * (double)sysconf(_SC_PAGESIZE);
}

// `process_count` is the number of processes on this machine that hold the same model.
static oar_memory_info host_memory_info(int process_count) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  double memory = (double)machine.totalram * machine.mem_unit;
  double swap = (double)machine.totalswap * machine.mem_unit;
  double per_process = (memory + swap) / process_count;

  const oar_cgroup_limits limits = oar_read_cgroup_limits("");
  double allowed = fmin(memory, limits.memory) + fmin(swap, limits.swap);
  allowed = fmin(allowed, limits.memory_and_swap);

  oar_memory_info info = {.total = fmin(per_process, allowed), .in_use = resident_bytes()};
  if (allowed < per_process) {
    info.owner = oar_phrasef("this process's cgroup");
  } else if (process_count > 1) {
    info.owner = oar_phrasef("each of the %d processes on this machine", process_count);
  } else {
    info.owner = oar_phrasef("this machine");
  }
  return info;
}

// ---- Checks -------------------------------------------------------------------------------------

// What the executor needs of one memory, in bytes.
typedef struct {
  double total;
  double unallocated;  // The part of the total that is not allocated yet.
} requirement;

// The number of replicas that draw on each memory.
static int replicas_per_memory(const oar_replicas *replicas) {
  return replicas->kind->uses_host_memory ? replicas->count : 1;
}

// Checks the memory that `replica` uses. `subject` says in the message what needs the memory.
static oar_error *require_room(const oar_replicas *replicas, int replica, requirement needed,
                               const char *subject) {
  if (needed.unallocated < MIN_CHECKED_BYTES) return NULL;
  oar_memory_info memory;
  if (replicas->kind->uses_host_memory) {
    memory = host_memory_info(replicas->processes ? replicas->processes->local_size : 1);
  } else {
    OAR_TRY(replicas->kind->memory_info(replicas->items[replica].device, &memory));
  }
  if (memory.in_use + needed.unallocated <= memory.total) return NULL;

  // If the memory would be enough by itself, the message must say what else takes it.
  oar_phrase other_use = {""};
  if (needed.total <= memory.total) {
    double other_bytes = memory.in_use + needed.unallocated - needed.total;
    other_use = oar_phrasef(", of which %s is in other use", oar_bytes_phrase(other_bytes).text);
  }
  return oar_errorf(OAR_ERROR_MEMORY, "%s needs %s of memory, but %s has %s%s", subject,
                    oar_bytes_phrase(needed.total).text, memory.owner.text,
                    oar_bytes_phrase(memory.total).text, other_use.text);
}

// Extends an error for lack of memory with the shape of the tensor that the user should look at
// first. It takes ownership of `error`, and returns any other error unchanged.
static oar_error *mention_tensor(oar_error *error, const char *tensor, const oar_type *type) {
  if (oar_error_get_code(error) != OAR_ERROR_MEMORY) return error;
  oar_error *longer = oar_errorf(OAR_ERROR_MEMORY, "%s; %s has shape %s", oar_error_message(error),
                                 tensor, oar_shape_phrase(type->shape, type->rank).text);
  oar_error_free(error);
  return longer;
}

oar_error *oar_require_room_for_state(const oar_replicas *replicas, double state_bytes,
                                      const oar_state *largest) {
  int copies = replicas_per_memory(replicas);
  const requirement needed = {.total = copies * state_bytes, .unallocated = copies * state_bytes};
  oar_phrase subject = copies > 1 ? oar_phrasef("the state of %d replicas", copies)
                                  : oar_phrasef("the model's state");
  for (int first = 0; first < replicas->count; first += copies) {
    oar_error *error = require_room(replicas, first, needed, subject.text);
    if (!error) continue;
    oar_phrase tensor = oar_phrasef("its largest tensor, \"%s\",", largest->name);
    return mention_tensor(error, tensor.text, &largest->type);
  }
  return NULL;
}

oar_error *oar_require_room_for_plans(const oar_replicas *replicas, double state_bytes,
                                      const oar_plan *const *plans, const size_t *arena_bytes) {
  int copies = replicas_per_memory(replicas);
  for (int first = 0; first < replicas->count; first += copies) {
    requirement needed = {0};
    for (int i = first; i < first + copies; i++) {
      double arena = (double)plans[i]->schedule.arena_bytes;
      needed.total += state_bytes + arena;
      needed.unallocated += fmax(0, arena - (double)arena_bytes[i]);
    }
    oar_error *error = require_room(replicas, first, needed, "a step");
    if (!error) continue;
    const oar_value *largest = oar_largest_temporary(&plans[first]->schedule);
    if (!largest) return error;
    error = mention_tensor(error, "its largest tensor", &largest->type);
    return oar_error_at(error, largest->op->source_info);
  }
  return NULL;
}
