// Lists a graph as text for people, in SSA form: "h: float32[batch, 32] = linear(x, units=32)".
#ifndef OARLOCK_PASSES_PRINT_GRAPH_LISTING_H_
#define OARLOCK_PASSES_PRINT_GRAPH_LISTING_H_

#include "base/text.h"
#include "framework/ir/graph.h"

// Appends a line for each op, with the ops of its blocks indented below it, and then the results.
void oar_print_graph(const oar_graph *graph, oar_text *out);

// Appends a value's name, or %ID if it has none. NULL, which is an omitted input, prints as "_".
void oar_print_value(const oar_value *value, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_GRAPH_LISTING_H_
