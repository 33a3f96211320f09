// The largest buffers are placed first, each in the lowest gap that stays free for all its life.
#include "executor/memory.h"

#include <stdlib.h>

static size_t end_of(const oar_buffer *buffer) {
  return buffer->offset + (size_t)oar_round_up((int64_t)buffer->bytes, OAR_BUFFER_ALIGNMENT);
}

static int larger_first(const void *left, const void *right) {
  const oar_buffer *a = *(oar_buffer *const *)left, *b = *(oar_buffer *const *)right;
  if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
  return a->id < b->id ? -1 : 1;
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

oar_error *oar_lay_out_arena(const oar_schedule *schedule, bool share, size_t *arena_bytes) {
  oar_buffer **buffers = OAR_NEW(&schedule->graph->arena, oar_buffer *, schedule->buffers.count);
  if (!buffers) return oar_out_of_memory();
  size_t count = 0;
  OAR_EACH (buffer, schedule->buffers) {
    bool needs_room = (*buffer)->role == OAR_BUFFER_TEMPORARY && !(*buffer)->bucket;
    if (needs_room && (*buffer)->bytes) buffers[count++] = *buffer;
  }
  qsort(buffers, count, sizeof(oar_buffer *), larger_first);
  *arena_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    const oar_buffer *buffer = buffers[i];
    place(buffers, i, share);
    if (end_of(buffer) > *arena_bytes) *arena_bytes = end_of(buffer);
    if (*arena_bytes > PTRDIFF_MAX / 2) return oar_out_of_memory();
  }
  OAR_EACH (item, schedule->buffers) {
    oar_buffer *buffer = *item;
    if (buffer->bucket) buffer->offset = buffer->bucket->offset + buffer->place_in_bucket;
  }
  return NULL;
}
