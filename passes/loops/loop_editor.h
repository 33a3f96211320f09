// What the passes that optimize loops share: an analysis of a loop's body, and loop distribution.
//
// A pass's rule studies the body, and notes which of its values should be computed elsewhere. It
// then calls oar_apply_edits(), which builds the ops before the loop, the loop without the work
// that it no longer needs, and the ops after it. batching.h says what a stack is.
#ifndef OARLOCK_PASSES_LOOPS_LOOP_EDITOR_H_
#define OARLOCK_PASSES_LOOPS_LOOP_EDITOR_H_

#include "ops/primitive/loop.h"
#include "ops/primitive/view.h"
#include "passes/graph/pass.h"

// Where the op that gives a value is to run.
typedef enum {
  OAR_STAYS,
  OAR_HOISTED,  // Before the loop: once if the value is invariant, and otherwise on stacks.
  OAR_SUNK,     // After the loop, on stacks. The body keeps a copy of the op if it needs one.
} oar_placement;

// Each table is indexed by the id of a body's value.
typedef struct {
  oar_builder *b;
  const oar_pass_context *context;
  oar_arena *scratch;  // Lasts until the rule returns.
  const oar_op *op;
  oar_loop loop;
  const oar_subgraph *body;

  // The analysis.
  const size_t *use_counts;
  bool *is_argument;
  bool *varies;  // The value may differ between iterations, or its op must run in each.

  // The edits.
  oar_placement *placements;
  const oar_value **replacements;  // An earlier value of the body to use instead, or NULL.
  bool *needs_stack;               // At first, true of the stacked results.

  // What stands for the values outside the loop, as far as it has been built, or NULL.
  oar_value **invariants;
  oar_value **stacks;
} oar_loop_editor;

// Replaces a loop as an oar_interceptor does, or returns false to leave it as it is.
typedef bool oar_loop_rule(oar_loop_editor *e, oar_value **outputs);

// Runs a rule on each loop, inner loops first. The rule does not see the loops that it builds.
oar_error *oar_rewrite_loops(oar_graph *graph, const oar_pass_context *context,
                             oar_loop_rule *rule);

// Builds the edited loop, and stores what replaces each of the old loop's outputs. Afterwards,
// `stacks` has each value of `needs_stack`. For a static loop, `invariants` has each value that
// does not vary.
//
// Invariants that are hoisted from any other loop are computed under a *guard*, a loop that runs
// once if this one runs at all. So they cost nothing, and cannot fail, if it does not.
void oar_apply_edits(oar_loop_editor *e, oar_value **outputs);

// ---- Queries ----

static inline const oar_value *oar_body_argument(const oar_loop_editor *e, size_t index) {
  return e->body->arguments.items[index];
}

static inline const oar_value *oar_body_result(const oar_loop_editor *e, size_t index) {
  return e->body->results.items[index];
}

// A carried value that the body passes through is an invariant, unless it stops the loop. A `while`
// also keeps one that it does not read, so that a reader of that result still sees the loop fail.
bool oar_stays_carried(const oar_loop_editor *e, size_t index);

// Returns the op of the body that gives `value`, or NULL for an argument.
static inline const oar_op *oar_body_producer(const oar_loop_editor *e, const oar_value *value) {
  return e->is_argument[value->id] ? NULL : value->op;
}

// These return the strides through which a kernel will see a value of the graph, or of the body,
// once views have been folded.
oar_view oar_view_in_graph(const oar_value *value);
oar_view oar_view_in_body(const oar_loop_editor *e, const oar_value *value);

// Completes a table of the values that the loop must compute, whose roots the caller has set. The
// inputs of effects are roots too.
void oar_mark_needed_in_body(const oar_loop_editor *e, bool *needed);

// Whether the loop reads or writes a stack of the value already.
static inline bool oar_has_stack(const oar_loop_editor *e, const oar_value *value) {
  return e->stacks[value->id] || e->needs_stack[value->id];
}

// Returns the value to stack in place of `value`, which may be only a view of it.
const oar_value *oar_stack_source(const oar_loop_editor *e, const oar_value *value);

// Asks for the stack of a value, as a view of the stack of its oar_stack_source().
void oar_request_stack(oar_loop_editor *e, const oar_value *value);

// The bytes of one row of everything that the loop scans or stacks. A pass may add a small multiple
// of that, so a loop that is there to save memory still does. It is 0 for a body that recomputes.
size_t oar_stacked_row_bytes(const oar_loop_editor *e);

#endif  // OARLOCK_PASSES_LOOPS_LOOP_EDITOR_H_
