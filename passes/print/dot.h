// Graphs as pictures, in Graphviz's language.
#ifndef OARLOCK_PASSES_PRINT_DOT_H_
#define OARLOCK_PASSES_PRINT_DOT_H_

#include "framework/ir/op_def.h"

// A box for each op, with its results and the parameters that it reads, and a frame around the ops
// of each function call.
void oar_print_dot(const oar_graph *graph, const char *title, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_DOT_H_
