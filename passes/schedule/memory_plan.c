// The largest buffers are placed first, each in the lowest gap that stays free for all its life.
// That takes quadratic time, so past a few thousand the rest only reuse room of about their size.
#include "passes/schedule/memory_plan.h"

#include <stdlib.h>

enum { MOST_FITTED = 2048 };

// No machine has this much. It keeps offsets from overflowing.
#define LARGEST_ARENA ((size_t)1 << 60)

static size_t room_for(const oar_buffer *buffer) {
  return (size_t)oar_round_up((int64_t)buffer->bytes, OAR_BUFFER_ALIGNMENT);
}

static size_t end_of(const oar_buffer *buffer) { return buffer->offset + room_for(buffer); }

static int larger_first(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
  return a->id < b->id ? -1 : 1;
}

static int first_born(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  return a->id < b->id ? -1 : 1;
}

static int first_dead(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  if (a->last_wave != b->last_wave) return a->last_wave < b->last_wave ? -1 : 1;
  return first_born(left, right);
}

static bool coexist(const oar_buffer *a, const oar_buffer *b) {
  return a->first_wave <= b->last_wave && b->first_wave <= a->last_wave;
}

// The first `count` buffers have been placed, and are in order of offset. Places the next.
static void place(oar_buffer **buffers, size_t count, bool share) {
  oar_buffer *buffer = buffers[count];
  buffer->offset = 0;
  for (size_t i = 0; i < count && buffers[i]->offset < end_of(buffer); i++) {
    if (share && !coexist(buffer, buffers[i])) continue;
    if (end_of(buffers[i]) > buffer->offset) buffer->offset = end_of(buffers[i]);
  }
  for (; count && buffers[count - 1]->offset > buffer->offset; count--) {
    buffers[count] = buffers[count - 1];
  }
  buffers[count] = buffer;
}

// Puts the first buffer, and those that are nearly as large, in equal slots from `*end` on.
// `spare` has room for `count`. Returns how many it placed.
static size_t place_in_slots(oar_buffer **buffers, size_t count, bool share, oar_buffer **spare,
                             size_t *end) {
  size_t slot = room_for(buffers[0]), alike = 0;
  while (alike < count && room_for(buffers[alike]) >= slot - slot / 8) alike++;
  memcpy(spare, buffers, alike * sizeof(oar_buffer *));
  qsort(buffers, alike, sizeof(oar_buffer *), first_born);
  qsort(spare, alike, sizeof(oar_buffer *), first_dead);
  for (size_t i = 0; i < alike && *end <= LARGEST_ARENA; i++) {
    bool is_vacant = share && (*spare)->last_wave < buffers[i]->first_wave;
    buffers[i]->offset = is_vacant ? (*spare++)->offset : *end;
    if (!is_vacant) *end += slot;
  }
  return alike;
}

static bool needs_room(const oar_buffer *buffer) {
  return buffer->role == OAR_BUFFER_TEMPORARY && !buffer->bucket && buffer->bytes;
}

const oar_value *oar_largest_temporary(const oar_schedule *schedule) {
  const oar_buffer *largest = NULL;
  OAR_EACH (buffer, schedule->buffers) {
    if (needs_room(*buffer) && (!largest || (*buffer)->bytes > largest->bytes)) largest = *buffer;
  }
  return largest ? largest->value : NULL;
}

static size_t peak_live_bytes(const oar_schedule *schedule) {
  size_t *ending = OAR_NEW(&schedule->graph->arena, size_t, schedule->waves.count + 1);
  size_t live = 0, peak = 0, wave = 0;
  OAR_EACH (buffer, schedule->buffers) {
    if (!ending || !needs_room(*buffer)) continue;
    while (wave < (*buffer)->first_wave) live -= ending[wave++];
    live += room_for(*buffer);
    ending[(*buffer)->last_wave] += room_for(*buffer);
    if (live > peak) peak = live;
  }
  return peak;
}

oar_error *oar_plan_memory(oar_schedule *schedule) {
  bool share = schedule->target.optimize;
  size_t *arena_bytes = &schedule->arena_bytes;
  schedule->live_bytes = peak_live_bytes(schedule);
  oar_buffer **buffers =
      OAR_NEW(&schedule->graph->arena, oar_buffer *, 2 * schedule->buffers.count);
  if (schedule->graph->arena.failed) return oar_out_of_memory();
  size_t count = 0;
  OAR_EACH (buffer, schedule->buffers) {
    if (needs_room(*buffer)) buffers[count++] = *buffer;
  }
  qsort(buffers, count, sizeof(oar_buffer *), larger_first);
  *arena_bytes = 0;
  for (size_t i = 0; i < count;) {
    const oar_buffer *buffer = buffers[i];
    if (i < MOST_FITTED) {
      place(buffers, i++, share);
      if (end_of(buffer) > *arena_bytes) *arena_bytes = end_of(buffer);
    } else {
      i += place_in_slots(buffers + i, count - i, share, buffers + count, arena_bytes);
    }
    if (*arena_bytes > LARGEST_ARENA) {
      return oar_errorf(OAR_ERROR_MEMORY, "a step needs over an exbibyte of memory");
    }
  }
  OAR_EACH (item, schedule->buffers) {
    oar_buffer *buffer = *item;
    if (buffer->bucket) buffer->offset = buffer->bucket->offset + buffer->offset_in_bucket;
  }
  return NULL;
}
