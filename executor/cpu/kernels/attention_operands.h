// What the kernels of attention share: where a head's rows lie, and rounding for mixed precision.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_OPERANDS_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_OPERANDS_H_

#include "executor/cpu/kernels/attention_masks.h"

// One head of an input or a result, from some row on.
typedef struct {
  float *data;
  int64_t stride, features;
} oar_head_rows;

static inline oar_head_rows oar_rows_of_head(const oar_task_memory *memory,
                                             const oar_operand *operand, int64_t head,
                                             int64_t first_row) {
  const oar_view *view = &operand->view;
  int64_t features = view->shape[view->rank - 1];
  // A single row may have any stride, but BLAS takes none that is shorter than the row.
  int64_t stride = oar_max(view->strides[view->rank - 2], features);
  float *data = oar_task_address(memory, operand->buffer);
  return (oar_head_rows){.data = data + oar_head_offset(view, head) + first_row * stride,
                         .stride = stride,
                         .features = features};
}

static inline oar_matrix oar_by_rows(const float *data, int64_t stride) {
  return (oar_matrix){.data = data, .row_stride = stride, .column_stride = 1};
}

static inline oar_matrix oar_by_columns(const float *data, int64_t stride) {
  return (oar_matrix){.data = data, .row_stride = 1, .column_stride = stride};
}

// What turns exponentials into probabilities. Those of a query that sees no key are all 0.
static inline float oar_softmax_normalizer(float sum) { return sum == 0 ? 0 : 1 / sum; }

// Rounds an operand of a GEMM to the half type of mixed precision, if there is one.
static inline void oar_round_to_precision(const oar_cpu_job *job, float *x, int64_t count) {
  oar_dtype half = job->kernel->attention.shape.precision;
  if (half == OAR_ANY_DTYPE) return;
  const oar_typed_microkernels *typed = job->microkernels->typed;
  uint16_t halves[1024];
  for (int64_t done = 0; done < count; done += (int64_t)OAR_COUNT(halves)) {
    int64_t length = oar_min(count - done, (int64_t)OAR_COUNT(halves));
    typed->casts[OAR_FLOAT32][half](halves, x + done, length);
    typed->casts[half][OAR_FLOAT32](x + done, halves, length);
  }
}

// Makes room in scratch memory for `count` elements of four bytes, and returns their offset.
static inline size_t oar_reserve_floats(size_t *end, int64_t count) {
  size_t offset = *end;
  *end += (size_t)oar_round_up(count * (int64_t)sizeof(float), OAR_CACHE_LINE);
  return offset;
}

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_ATTENTION_OPERANDS_H_
