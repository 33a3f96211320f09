// Graphs and kernels as text, for people.
#ifndef OARLOCK_PASSES_PRINT_H_
#define OARLOCK_PASSES_PRINT_H_

#include "passes/schedule.h"

// One line for each op.
void oar_print_graph(const oar_graph *graph, oar_text *out);

// What a kernel is, and the user's ops that it comes from: "matmul+fused [128, 512]: fc, y".
oar_phrase oar_kernel_title(const oar_kernel *kernel);

// The title, then a line for each instruction.
void oar_print_kernel(const oar_kernel *kernel, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_H_
