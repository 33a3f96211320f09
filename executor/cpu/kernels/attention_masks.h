// Reads or draws attention's masks, for a part of one head's scores.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_MASKS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_MASKS_H_

#include "executor/cpu/kernels/job.h"

// A part of one head's scores.
typedef struct {
  int64_t head;  // Counted through all sequences.
  int64_t first_query, queries, first_key, keys;
  bool is_causal;
} oar_score_range;

// Returns where a head's matrix starts, in a view of [..., heads, rows, columns].
static inline int64_t oar_head_offset(const oar_view *view, int64_t head) {
  int64_t offset = view->offset;
  for (int axis = view->rank - 3; axis > 0; axis--) {
    offset += head % view->shape[axis] * view->strides[axis];
    head /= view->shape[axis];
  }
  return offset + head * view->strides[0];
}

// Writes or adds the sum of the kernel's masks to a matrix that has a row for each query.
void oar_read_masks(const oar_cpu_job *job, const oar_task_memory *memory, oar_score_range range,
                    float *out, int64_t stride, bool adds);

// Most masks only hide the keys after the query, or the padding at the end of a sequence, or both.
// Returns whether the kernel's does no more to a range that starts at the first key. If so, narrows
// the range and makes it causal as needed, so that the mask can be left out.
bool oar_narrow_to_mask(const oar_cpu_job *job, const oar_task_memory *memory,
                        oar_score_range *range);

// Writes the bits of dropout's mask, which it draws or reads, for a block of queries. The kernel
// must have dropout, and the range must start at the first key.
void oar_pack_dropout_mask(const oar_cpu_job *job, const oar_task_memory *memory,
                           oar_score_range range, uint32_t *out);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_MASKS_H_
