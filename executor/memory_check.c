// Refuses a model that cannot fit, before its memory is allocated. Linux grants memory that it does
// not have, and kills the process only once that has been filled.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "executor/internal.h"
#include "passes/schedule/memory_plan.h"

// Finding the capacity takes longer than setting up a model that needs less than this.
enum { FEWEST_CHECKED_BYTES = 1 << 20 };

// The process's anonymous pages, which the kernel cannot drop as it can those of files.
static double resident_bytes(void) {
  char line[128] = "", *next = line;
  FILE *file = fopen("/proc/self/statm", "re");
  if (!file) return 0;
  if (!fgets(line, sizeof line, file)) *line = '\0';
  fclose(file);
  enum { MAPPED, RESIDENT, SHARED, FIELDS };
  long pages[FIELDS];
  for (int i = 0; i < FIELDS; i++) pages[i] = strtol(next, &next, 10);
  return (double)(pages[RESIDENT] - pages[SHARED]) * (double)sysconf(_SC_PAGESIZE);
}

// `sharers` counts the processes on this machine that hold the same model.
static oar_memory_info host_capacity(int sharers) {
  struct sysinfo machine = {0};
  sysinfo(&machine);
  double memory = (double)machine.totalram * machine.mem_unit;
  double swap = (double)machine.totalswap * machine.mem_unit;
  const oar_cgroup_limits group = oar_read_cgroup_limits("");
  double allowed = fmin(fmin(memory, group.memory) + fmin(swap, group.swap), group.memory_and_swap);
  double share = (memory + swap) / sharers;
  oar_memory_info capacity = {.total = fmin(share, allowed), .in_use = resident_bytes()};
  if (allowed < share) {
    capacity.owner = oar_phrasef("this process's cgroup");
  } else if (sharers > 1) {
    capacity.owner = oar_phrasef("each of the %d processes on this machine", sharers);
  } else {
    capacity.owner = oar_phrasef("this machine");
  }
  return capacity;
}

typedef struct {
  double total;  // All that the executor is to hold in one memory.
  double more;   // The part of that which is not allocated yet.
} need;

// `subject` is what has the need.
static oar_error *require(const oar_executor *executor, int replica, need bytes,
                          const char *subject) {
  if (bytes.more < FEWEST_CHECKED_BYTES) return NULL;
  oar_memory_info capacity;
  if (executor->kind->capacity) {
    OAR_TRY(executor->kind->capacity(executor->replicas[replica].device, &capacity));
  } else {
    capacity = host_capacity(executor->processes ? executor->processes->local_size : 1);
  }
  if (capacity.in_use + bytes.more <= capacity.total) return NULL;
  oar_phrase others = {""};
  if (bytes.total <= capacity.total) {
    others = oar_phrasef(", of which %s is in other use",
                         oar_bytes_phrase(capacity.in_use + bytes.more - bytes.total).text);
  }
  return oar_errorf(OAR_ERROR_MEMORY, "%s needs %s of memory, but %s has %s%s", subject,
                    oar_bytes_phrase(bytes.total).text, capacity.owner.text,
                    oar_bytes_phrase(capacity.total).text, others.text);
}

// Replicas on devices with no memory of their own all draw on the host's.
static int replicas_per_memory(const oar_executor *executor) {
  return executor->kind->capacity ? 1 : executor->replica_count;
}

static double state_bytes(const oar_executor *executor) {
  double bytes = 0;
  OAR_EACH (state, executor->states) bytes += (double)oar_byte_count(&(*state)->type);
  return bytes;
}

// Takes `error`, and adds the tensor to look at first.
static oar_error *with_largest(oar_error *error, const char *name, const oar_type *type) {
  if (!error || oar_error_get_code(error) != OAR_ERROR_MEMORY) return error;
  oar_error *longer = oar_errorf(OAR_ERROR_MEMORY, "%s; %s has shape %s", oar_error_message(error),
                                 name, oar_shape_phrase(type->shape, type->rank).text);
  oar_error_free(error);
  return longer;
}

oar_error *oar_require_room_for_state(const oar_executor *executor) {
  const oar_state *largest = NULL;
  OAR_EACH (state, executor->states) {
    if (!largest || oar_byte_count(&(*state)->type) > oar_byte_count(&largest->type)) {
      largest = *state;
    }
  }
  if (!largest) return NULL;
  int sharing = replicas_per_memory(executor);
  double bytes = sharing * state_bytes(executor);
  oar_phrase subject = sharing > 1 ? oar_phrasef("the state of %d replicas", sharing)
                                   : oar_phrasef("the model's state");
  oar_error *error = NULL;
  for (int i = 0; i < executor->replica_count && !error; i += sharing) {
    error = require(executor, i, (need){.total = bytes, .more = bytes}, subject.text);
  }
  return with_largest(error, oar_phrasef("its largest tensor, \"%s\",", largest->name).text,
                      &largest->type);
}

// A device has one arena, which grows to the largest that a plan has needed.
static need need_of_step(const oar_executor *executor, const oar_ready_plan *ready, int first) {
  need bytes = {0};
  for (int i = first; i < first + replicas_per_memory(executor); i++) {
    double arena = (double)ready->replicas[i].plan->arena_bytes;
    bytes.total += state_bytes(executor) + arena;
    bytes.more += fmax(0, arena - (double)executor->replicas[i].arena_bytes);
  }
  return bytes;
}

oar_error *oar_require_room_for_plan(const oar_executor *executor, const oar_ready_plan *ready) {
  for (int i = 0; i < executor->replica_count; i += replicas_per_memory(executor)) {
    oar_error *error = require(executor, i, need_of_step(executor, ready, i), "a step");
    if (!error) continue;
    const oar_value *largest = oar_largest_temporary(&ready->replicas[i].plan->schedule);
    if (!largest) return error;
    return oar_error_at(with_largest(error, "its largest tensor", &largest->type),
                        largest->op->source_info);
  }
  return NULL;
}
