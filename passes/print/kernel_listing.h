// Lists kernels as text for people: in plans, profiles, error messages and generated code.
#ifndef OARLOCK_PASSES_PRINT_KERNEL_LISTING_H_
#define OARLOCK_PASSES_PRINT_KERNEL_LISTING_H_

#include "base/text.h"
#include "passes/schedule/schedule.h"

// Says what a kernel does, on what shape, and which of the model's ops it comes from:
// "matmul+fused [128, 512] with K = 784: fc, y".
oar_phrase oar_kernel_title(const oar_kernel *kernel);

// Appends the kernel's title, and a line for each instruction of its body or each tensor in its
// bucket. For a loop, it appends its carries, rows and waves.
void oar_print_kernel(const oar_kernel *kernel, oar_text *out);

// Appends each wave of a schedule, with its kernels.
void oar_print_waves(const oar_schedule *schedule, oar_text *out);

// Iterates over the names of the model's ops that a kernel computes a part of, giving each name
// once. `*cursor` starts at 0. Returns NULL after the last name.
const char *oar_next_kernel_op_name(const oar_kernel *kernel, size_t *cursor);

#endif  // OARLOCK_PASSES_PRINT_KERNEL_LISTING_H_
