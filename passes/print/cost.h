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

// The cost of running a kernel once, whether or not its predicate would skip it.
oar_cost oar_kernel_cost(const oar_kernel *kernel);

#endif  // OARLOCK_PASSES_PRINT_COST_H_
