// The way from a program to a schedule.
#ifndef OARLOCK_PASSES_COMPILE_H_
#define OARLOCK_PASSES_COMPILE_H_

#include "framework/program.h"
#include "passes/schedule.h"

// One kind of run: what it is fed, and what it computes and changes.
typedef struct {
  bool training;
  const oar_feed *feeds;  // Their data is not read.
  size_t feed_count;
  const oar_fetch *fetches;  // Only their names are.
  size_t fetch_count;
  bool all_updates;  // Or else, in training, the optimizers and `update` ops that are listed.
  const char *const *updates;
  size_t update_count;
} oar_call;

// A copy of a program, which later building does not change.
oar_error *oar_program_snapshot(const oar_program *program, oar_program **snapshot);

// The program's graph with its optimizers' ops and its generators: all that any call can need.
oar_error *oar_complete_graph(const oar_program *program, oar_arena *lasting, oar_graph **graph);

// Makes a graph of static primitives for one call, from a complete graph. `verify` checks the graph
// after each pass.
oar_error *oar_compile(const oar_graph *complete, const oar_call *call, const oar_target *target,
                       bool verify, oar_arena *lasting, oar_graph **graph);

#endif  // OARLOCK_PASSES_COMPILE_H_
