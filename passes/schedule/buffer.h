// Buffers: the memory that a schedule's kernels read and write.
#ifndef OARLOCK_PASSES_SCHEDULE_BUFFER_H_
#define OARLOCK_PASSES_SCHEDULE_BUFFER_H_

#include "ops/primitive/view.h"

// A buffer that has memory of its own starts at a multiple of this many bytes.
enum { OAR_BUFFER_ALIGNMENT = 256 };

typedef enum {
  OAR_BUFFER_TEMPORARY,  // Lies in the plan's arena, or in its storage. One kernel writes it.
  OAR_BUFFER_FEED,       // Holds what the caller feeds to an input.
  OAR_BUFFER_STATE,      // Lasts from step to step, and is updated in place.
  OAR_BUFFER_CONSTANT,   // Holds the elements of a constant op.
} oar_buffer_role;

// A temporary may be an alias, which has no memory of its own and lies in another buffer, its
// storage. That may be an alias too, and may have any role.
typedef enum {
  OAR_ALIAS_NONE,
  // Lies at `offset_in_storage`. Examples are a slice of an all-reduce's bucket, and a result that
  // is computed in place, over an input of the same size.
  OAR_ALIAS_FIXED,
  // A loop's current row, which lies at `offset_in_storage + position * row_stride`.
  OAR_ALIAS_ROW,
  // Half of a loop's double buffer. It is `storage` in iterations 0, 2, 4 and so on, and
  // `odd_storage` in the others.
  OAR_ALIAS_ALTERNATING,
} oar_alias_kind;

typedef struct oar_buffer {
  oar_buffer_role role;
  const oar_value *value;  // Gives the element type, and which input, state or constant it is.
  size_t bytes;
  size_t id;  // Index in the schedule's list of buffers, where an alias follows its storage.

  // The live range, as indices of waves. It covers those of the buffer's aliases, and all of any
  // loop that uses the buffer from outside. A result of the step stays live after the last wave.
  size_t first_wave, last_wave;

  oar_alias_kind alias;
  struct oar_buffer *storage, *odd_storage;
  size_t offset_in_storage;      // In bytes.
  int64_t row_stride;            // In bytes. It is negative for the rows of a flipped tensor.
  struct oar_loop_kernel *loop;  // The loop that moves a row or an alternating buffer.

  // Where the buffer lies, by its role. These are set after scheduling.
  size_t offset;  // The offset in the arena of a temporary that is no alias.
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

// Looks through aliases that lie over all of their storage. Buffers for which this gives the same
// answer have the same address, so a kernel that loads one and stores the other works in place.
static inline const oar_buffer *oar_canonical_buffer(const oar_buffer *buffer) {
  while (buffer->alias == OAR_ALIAS_FIXED && buffer->bytes == buffer->storage->bytes) {
    buffer = buffer->storage;
  }
  return buffer;
}

// Whether `buffer` is `storage`, or lies at a fixed place in it.
static inline bool oar_lies_in(const oar_buffer *buffer, const oar_buffer *storage) {
  while (buffer != storage && buffer->alias == OAR_ALIAS_FIXED) buffer = buffer->storage;
  return buffer == storage;
}

// One pass through a loop's body.
typedef struct {
  int64_t number;    // How many iterations have run before it.
  int64_t position;  // Its row. This differs from `number` in a reverse loop.
} oar_iteration;

// An alias's address is that of the first of these, plus the second in bytes. `iteration` is that
// of the alias's `loop`, and does not matter for a fixed alias.
static inline const oar_buffer *oar_storage_in(const oar_buffer *alias, oar_iteration iteration) {
  bool is_odd = alias->alias == OAR_ALIAS_ALTERNATING && (iteration.number & 1);
  return is_odd ? alias->odd_storage : alias->storage;
}

static inline int64_t oar_offset_in(const oar_buffer *alias, oar_iteration iteration) {
  return (int64_t)alias->offset_in_storage + iteration.position * alias->row_stride;
}

// A power of two that divides the buffer's address in every iteration, if each buffer that is no
// alias starts at a multiple of OAR_BUFFER_ALIGNMENT.
static inline size_t oar_buffer_alignment(const oar_buffer *buffer) {
  size_t bits = OAR_BUFFER_ALIGNMENT;
  for (; buffer->storage; buffer = buffer->storage) {
    bits |= buffer->offset_in_storage | (size_t)buffer->row_stride;
    if (buffer->odd_storage) bits |= oar_buffer_alignment(buffer->odd_storage);
  }
  return bits & -bits;
}

// A tensor within a buffer. Its element i, in row-major order, is at oar_view_locate(&view, i).
typedef struct {
  oar_buffer *buffer;
  oar_view view;
} oar_operand;

#endif  // OARLOCK_PASSES_SCHEDULE_BUFFER_H_
