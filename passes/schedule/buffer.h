// Buffers: the memory that a schedule's kernels read and write.
#ifndef OARLOCK_PASSES_SCHEDULE_BUFFER_H_
#define OARLOCK_PASSES_SCHEDULE_BUFFER_H_

#include "ops/primitive/view.h"

// Every buffer starts at a multiple of this many bytes.
enum { OAR_BUFFER_ALIGNMENT = 256 };

typedef enum {
  OAR_BUFFER_TEMPORARY,  // Lies in the plan's arena. Exactly one kernel writes it.
  OAR_BUFFER_FEED,       // Holds what the caller feeds to an input.
  OAR_BUFFER_STATE,      // Lasts from step to step, and is updated in place.
  OAR_BUFFER_CONSTANT,   // Holds the elements of a constant op.
} oar_buffer_role;

typedef struct oar_buffer {
  oar_buffer_role role;
  const oar_value *value;  // Gives the element type, and which input, state or constant it is.
  size_t bytes;
  size_t id;  // Index in the schedule's list of buffers.

  // The live range, in waves. A result of the step stays live after the last wave.
  size_t first_wave, last_wave;

  // The inputs and outputs of an all-reduce are slices of one larger temporary, its bucket.
  struct oar_buffer *bucket;
  size_t offset_in_bucket;  // The slice's start, in bytes.

  // Where the buffer lies, by its role. These are set after scheduling.
  size_t offset;  // A temporary's offset in the arena.
  size_t feed;    // A feed's index among the call's feeds.
  void *state;    // A state's address on the device.
} oar_buffer;

typedef OAR_LIST(oar_buffer *) oar_buffer_list;

static inline oar_dtype oar_buffer_dtype(const oar_buffer *buffer) {
  return buffer->value->type.dtype;
}

// The room that a buffer takes in an arena or a bucket, with the padding that aligns the next one.
static inline size_t oar_aligned_bytes(const oar_buffer *buffer) {
  return (size_t)oar_round_up((int64_t)buffer->bytes, OAR_BUFFER_ALIGNMENT);
}

// A tensor within a buffer. Its element i, in row-major order, is at oar_view_locate(&view, i).
typedef struct {
  oar_buffer *buffer;
  oar_view view;
} oar_operand;

#endif  // OARLOCK_PASSES_SCHEDULE_BUFFER_H_
