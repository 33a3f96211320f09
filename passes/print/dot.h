// Draws a graph in Graphviz's DOT language, for `oarlock inspect --dot`.
#ifndef OARLOCK_PASSES_PRINT_DOT_H_
#define OARLOCK_PASSES_PRINT_DOT_H_

#include "base/text.h"
#include "framework/ir/graph.h"

// Appends a digraph with a box for each op, which shows the op's outputs and the parameters that it
// reads. A frame surrounds the ops of each function call.
void oar_print_dot(const oar_graph *graph, const char *title, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_DOT_H_
