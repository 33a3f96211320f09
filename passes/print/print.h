// Graphs and kernels as text, for people.
#ifndef OARLOCK_PASSES_PRINT_PRINT_H_
#define OARLOCK_PASSES_PRINT_PRINT_H_

#include "passes/schedule/schedule.h"

// One line for each op.
void oar_print_graph(const oar_graph *graph, oar_text *out);

// What a kernel is, and the user's ops that it comes from: "matmul+fused [128, 512]: fc, y".
oar_phrase oar_kernel_title(const oar_kernel *kernel);

// The title, then a line for each instruction.
void oar_print_kernel(const oar_kernel *kernel, oar_text *out);

// How many ops of each type a graph had when it was last counted. Starts as {0}.
typedef OAR_LIST(struct oar_op_count) oar_census;

// The ops that a pass has removed and added since the census, which lives in `arena`.
void oar_print_changes(const char *pass, const oar_graph *graph, oar_arena *arena,
                       oar_census *census, oar_text *out);

// A value's name, or %ID if it has none.
void oar_print_value(const oar_value *value, oar_text *out);

// Steps through the names of the model's ops that a kernel computes a part of, each name once.
// `*cursor` starts at 0. Returns NULL after the last.
const char *oar_next_kernel_op_name(const oar_kernel *kernel, size_t *cursor);

#endif  // OARLOCK_PASSES_PRINT_PRINT_H_
