// Liveness-based memory planning, greedy by size.
//
// The buffers are taken from the largest to the smallest. Each goes at the lowest offset where it
// overlaps no buffer that is live at the same time. This first-fit search takes quadratic time, so
// only the largest few thousand buffers get it. The rest go above those, in classes of similar
// size, and each class reuses equal slots as a linear-scan register allocator reuses registers.
#include "passes/schedule/memory_plan.h"

#include <stdlib.h>
#include <string.h>

enum {
  MAX_FIRST_FIT_BUFFERS = 2048,
  SLOT_WASTE_DIVISOR = 8,  // A buffer may leave an eighth of its slot unused.
};

// No machine has this much memory. The limit keeps offsets from overflowing.
#define MAX_ARENA_BYTES ((size_t)1 << 60)

typedef struct {
  oar_buffer **buffers;  // The buffers that need memory, at first from largest to smallest.
  size_t count;
  oar_buffer **scratch;  // Has room for `count` pointers.
  bool reuses_memory;
  size_t arena_bytes;  // The end of the highest buffer so far.
} memory_planner;

static bool needs_memory(const oar_buffer *buffer) {
  return buffer->role == OAR_BUFFER_TEMPORARY && !buffer->storage && buffer->bytes;
}

// ---- Orders for qsort() -------------------------------------------------------------------------

// Ids follow the order of first use. They also break the ties of the other two orders, so that the
// plan does not depend on the C library's qsort().
static int by_first_use(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  return a->id < b->id ? -1 : 1;
}

static int by_last_use(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  if (a->last_wave == b->last_wave) return by_first_use(left, right);
  return a->last_wave < b->last_wave ? -1 : 1;
}

static int by_falling_size(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  if (a->bytes == b->bytes) return by_first_use(left, right);
  return a->bytes > b->bytes ? -1 : 1;
}

// ---- Assigning offsets --------------------------------------------------------------------------

// Gives the buffer at `index` the lowest offset that is free for all of its live range. The buffers
// before it have their offsets and are sorted by them, and this one is inserted among them.
static void assign_first_fit(memory_planner *p, size_t index) {
  oar_buffer **sorted = p->buffers;
  oar_buffer *buffer = sorted[index];
  const size_t bytes = oar_aligned_bytes(buffer);
  // Where memory is not reused, the buffer counts as live in every wave.
  const size_t first_wave = p->reuses_memory ? buffer->first_wave : 0;
  const size_t last_wave = p->reuses_memory ? buffer->last_wave : SIZE_MAX;
  size_t offset = 0;
  for (size_t i = 0; i < index && sorted[i]->offset < offset + bytes; i++) {
    bool is_disjoint = sorted[i]->last_wave < first_wave || sorted[i]->first_wave > last_wave;
    if (is_disjoint) continue;
    size_t end = sorted[i]->offset + oar_aligned_bytes(sorted[i]);
    if (end > offset) offset = end;
  }
  buffer->offset = offset;
  if (offset + bytes > p->arena_bytes) p->arena_bytes = offset + bytes;

  for (; index > 0 && sorted[index - 1]->offset > offset; index--) {
    sorted[index] = sorted[index - 1];
  }
  sorted[index] = buffer;
}

// Puts the buffer at `index`, and those after it that are nearly as large, in equal slots at the
// end of the arena. Returns how many buffers that class has.
static size_t assign_size_class(memory_planner *p, size_t index) {
  oar_buffer **members = &p->buffers[index];
  size_t slot_bytes = oar_aligned_bytes(members[0]);
  size_t min_bytes = slot_bytes - slot_bytes / SLOT_WASTE_DIVISOR;
  size_t count = 0;
  while (index + count < p->count && oar_aligned_bytes(members[count]) >= min_bytes) count++;

  // Each member takes over the slot of the member that expires first, if that has expired by then.
  oar_buffer **expiring = p->scratch;
  memcpy(expiring, members, count * sizeof(oar_buffer *));
  qsort(members, count, sizeof(oar_buffer *), by_first_use);
  qsort(expiring, count, sizeof(oar_buffer *), by_last_use);
  size_t expired = 0;
  for (size_t i = 0; i < count && p->arena_bytes <= MAX_ARENA_BYTES; i++) {
    if (p->reuses_memory && expiring[expired]->last_wave < members[i]->first_wave) {
      members[i]->offset = expiring[expired]->offset;
      expired++;
    } else {
      members[i]->offset = p->arena_bytes;
      p->arena_bytes += slot_bytes;
    }
  }
  return count;
}

static oar_error *assign_offsets(memory_planner *p) {
  qsort(p->buffers, p->count, sizeof(oar_buffer *), by_falling_size);
  size_t assigned = 0;
  while (assigned < p->count) {
    if (assigned < MAX_FIRST_FIT_BUFFERS) {
      assign_first_fit(p, assigned);
      assigned++;
    } else {
      assigned += assign_size_class(p, assigned);
    }
    if (p->arena_bytes > MAX_ARENA_BYTES) {
      return oar_errorf(OAR_ERROR_MEMORY, "a step needs over an exbibyte of memory");
    }
  }
  return NULL;
}

// ---- Schedules ----------------------------------------------------------------------------------

// The most bytes that are live in any one wave, which no layout can go below. `freed_after` is a
// zeroed table with an entry for each wave, and one more for the results.
static size_t peak_live_bytes(const oar_schedule *schedule, size_t *freed_after) {
  size_t live = 0, peak = 0, wave = 0;
  OAR_EACH (item, schedule->buffers) {
    const oar_buffer *buffer = *item;
    if (!needs_memory(buffer)) continue;
    for (; wave < buffer->first_wave; wave++) live -= freed_after[wave];
    live += oar_aligned_bytes(buffer);
    freed_after[buffer->last_wave] += oar_aligned_bytes(buffer);
    if (live > peak) peak = live;
  }
  return peak;
}

oar_error *oar_plan_memory(oar_schedule *schedule) {
  oar_arena *arena = &schedule->graph->arena;
  memory_planner p = {.buffers = OAR_NEW(arena, oar_buffer *, schedule->buffers.count),
                      .scratch = OAR_NEW(arena, oar_buffer *, schedule->buffers.count),
                      .reuses_memory = schedule->target.optimize};
  size_t *freed_after = OAR_NEW(arena, size_t, schedule->wave_count + 1);
  if (arena->failed) return oar_out_of_memory();

  OAR_EACH (buffer, schedule->buffers) {
    if (needs_memory(*buffer)) p.buffers[p.count++] = *buffer;
  }
  OAR_TRY(assign_offsets(&p));
  schedule->arena_bytes = p.arena_bytes;
  schedule->live_bytes = peak_live_bytes(schedule, freed_after);
  return NULL;
}

const oar_value *oar_largest_temporary(const oar_schedule *schedule) {
  const oar_buffer *largest = NULL;
  OAR_EACH (buffer, schedule->buffers) {
    if (!needs_memory(*buffer)) continue;
    if (!largest || (*buffer)->bytes > largest->bytes) largest = *buffer;
  }
  return largest ? largest->value : NULL;
}
