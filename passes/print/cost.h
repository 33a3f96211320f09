// What a kernel has to do, at the least.
#ifndef OARLOCK_PASSES_PRINT_COST_H_
#define OARLOCK_PASSES_PRINT_COST_H_

#include "passes/schedule/schedule.h"

typedef struct {
  double flops;  // Of its products, with a multiply-add as two.
  double bytes;  // That it reads and writes, with each element of each operand once.
} oar_cost;

oar_cost oar_kernel_cost(const oar_kernel *kernel);

#endif  // OARLOCK_PASSES_PRINT_COST_H_
