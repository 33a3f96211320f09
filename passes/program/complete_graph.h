// The complete graph of a program, from which every call is compiled.
//
// A program only records its optimizers, and its random ops only name their generators. The
// complete graph spells both out as ops, and so holds everything that any call can need.
#ifndef OARLOCK_PASSES_PROGRAM_COMPLETE_GRAPH_H_
#define OARLOCK_PASSES_PROGRAM_COMPLETE_GRAPH_H_

#include "framework/ir/program.h"

// Creates the complete graph, which the caller frees. `program` and `persistent` must outlive it.
// With `optimize`, the layers that the program spells out become single ops (passes/idioms/).
oar_error *oar_complete_graph(const oar_program *program, bool optimize, oar_arena *persistent,
                              oar_graph **graph);

#endif  // OARLOCK_PASSES_PROGRAM_COMPLETE_GRAPH_H_
