// The least work that a kernel can do, as a roofline model counts it. Reports and profiles show
// these figures, and no decision of the compiler depends on them.
#ifndef OARLOCK_PASSES_PRINT_COST_H_
#define OARLOCK_PASSES_PRINT_COST_H_

#include "passes/schedule/kernel.h"

// The counts are doubles so that the totals of a huge plan cannot overflow.
typedef struct {
  double flops;  // The FLOPs of matmuls, convolutions and attention. A multiply-add is two.
  double bytes;  // Read and written, if the kernel touches each element of each operand once.
} oar_cost;

static inline void oar_add_cost(oar_cost *total, oar_cost cost, double times) {
  total->flops += times * cost.flops;
  total->bytes += times * cost.bytes;
}

// The cost of running a kernel, or a list of waves, once. A loop counts as running for its whole
// length, so for a `while` or an `if` this is the most that it can cost.
oar_cost oar_kernel_cost(const oar_kernel *kernel);
oar_cost oar_cost_of_waves(const oar_wave_list *waves);

#endif  // OARLOCK_PASSES_PRINT_COST_H_
