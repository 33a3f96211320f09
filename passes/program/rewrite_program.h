// Derives one program from another by rewriting its graph.
//
// The transformations in this folder work on whole programs, before there is any call. Unlike the
// passes of passes/graph, they keep the dynamic sizes, and every value that could be fetched.
#ifndef OARLOCK_PASSES_PROGRAM_REWRITE_PROGRAM_H_
#define OARLOCK_PASSES_PROGRAM_REWRITE_PROGRAM_H_

#include "framework/ir/program.h"
#include "passes/graph/rewrite.h"

// Creates a program with the optimizers and settings of `program`, whose graph has been through
// `count` rewrites, one or more, in order. The new program holds a reference to the original.
oar_error *oar_rewrite_program(const oar_program *program, const oar_rewriter *rewriters,
                               size_t count, oar_program **result);

// Creates a copy of a program, which stays as it is when more is built into the original.
oar_error *oar_program_snapshot(const oar_program *program, oar_program **snapshot);

#endif  // OARLOCK_PASSES_PROGRAM_REWRITE_PROGRAM_H_
