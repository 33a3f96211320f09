// A sweep over the buffers in the order in which they become live, with a search tree of the
// intervals of the arena that they occupy.
#include "passes/schedule/verify_arena.h"

#include <search.h>

// Orders buffers by their offset in the arena. Two that overlap compare as equal.
static int compare_extents(const void *left, const void *right) {
  const oar_buffer *a = left, *b = right;
  if (a->offset + a->bytes <= b->offset) return -1;
  return b->offset + b->bytes <= a->offset ? 1 : 0;
}

// `occupants` is a search tree of the latest buffer to have held each part of the arena. Adds
// `buffer` to it, in place of the buffers that it overlaps, all of which must be dead by then.
static oar_error *occupy(void **occupants, const oar_buffer *buffer) {
  for (;;) {
    const oar_buffer *const *found = tsearch(buffer, occupants, compare_extents);
    if (!found) return oar_out_of_memory();
    const oar_buffer *occupant = *found;
    if (occupant == buffer) return NULL;
    if (occupant->last_wave >= buffer->first_wave) {
      return oar_errorf(OAR_ERROR_PROGRAM, "buffers %zu and %zu overlap while both are live",
                        occupant->id, buffer->id);
    }
    tdelete(occupant, occupants, compare_extents);
  }
}

// For tdestroy(), since the tree does not own the buffers.
static void keep_buffer(void *buffer) { (void)buffer; }

// The bounds of rows are checked with their loop.
static oar_error *verify_alias(const oar_buffer *alias) {
  const oar_buffer *storage = alias->storage;
  bool fits =
      alias->alias == OAR_ALIAS_ROW || alias->offset_in_storage + alias->bytes <= storage->bytes;
  if (fits && storage->id < alias->id) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM,
                    "buffer %zu lies outside its storage, or is listed before it", alias->id);
}

oar_error *oar_verify_arena(const oar_schedule *schedule) {
  void *occupants = NULL;
  size_t wave = 0;
  oar_error *error = NULL;
  for (size_t id = 0; id < schedule->buffers.count && !error; id++) {
    const oar_buffer *buffer = schedule->buffers.items[id];
    if (buffer->role != OAR_BUFFER_TEMPORARY || !buffer->bytes) continue;
    if (buffer->first_wave < wave) {
      error = oar_errorf(OAR_ERROR_PROGRAM, "buffer %zu is not listed in order of first use", id);
    } else if (buffer->storage) {
      error = verify_alias(buffer);
    } else if (buffer->offset % OAR_BUFFER_ALIGNMENT ||
               buffer->offset + buffer->bytes > schedule->arena_bytes) {
      error = oar_errorf(OAR_ERROR_PROGRAM, "buffer %zu is misaligned or outside the arena", id);
    } else {
      error = occupy(&occupants, buffer);
    }
    wave = buffer->first_wave;
  }
  tdestroy(occupants, keep_buffer);
  return error;
}
