// Finds the loops whose samples are independent, as those of a recurrent layer are.
//
// Such a loop is cut into slices of its batch. A thread takes one slice through all the iterations,
// with no fork or join between them, and with all that it writes staying in its own cache. No sum
// crosses samples, so the slices change no bit, and may depend on the number of threads.
#ifndef OARLOCK_EXECUTOR_CPU_LOOP_SLICING_H_
#define OARLOCK_EXECUTOR_CPU_LOOP_SLICING_H_

#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/kernel.h"

typedef struct {
  int64_t count;  // The number of slices, or 0 if the loop runs wave by wave.
  int64_t samples;
  int64_t slice_samples;  // The samples in each slice but the last, which may have fewer.
} oar_loop_slices;

// Chooses the slices of the loop that is the only kernel of `wave`.
oar_loop_slices oar_slice_loop(const oar_wave *wave, const oar_microkernels *microkernels,
                               int threads);

// The block of its domain that a kernel of the body computes for one slice.
oar_extent oar_block_of_slice(const oar_loop_slices *slices, const oar_kernel *kernel);

// Whether a buffer's memory is a temporary of the body of the loop in `wave`. Such temporaries take
// turns in the arena from wave to wave, so slices, which are in different waves, need them apart.
bool oar_is_local_to_loop(const oar_wave *wave, const oar_buffer *buffer);

#endif  // OARLOCK_EXECUTOR_CPU_LOOP_SLICING_H_
