// The builder's own data: its sticky error, and the scope on whose behalf it is building.
// builder.h gives the overview.
#ifndef OARLOCK_FRAMEWORK_IR_BUILDER_CORE_H_
#define OARLOCK_FRAMEWORK_IR_BUILDER_CORE_H_

#include "framework/ir/op_def.h"

// A hook that sees each op, with its types inferred, just before the op joins the graph. To keep
// the op out, the hook stores replacements for its outputs and returns true. It also sees the ops
// that it builds itself. Passes are written as interceptors.
typedef bool oar_interceptor(oar_builder *b, const oar_op *op, oar_value **outputs, void *context);

// Says on whose behalf ops are being built: the user's, or that of an op whose rule is running. A
// rule is a function that builds ops for another op, such as a decomposition or a VJP.
typedef struct {
  const oar_source_info *source_info;  // Given to new ops, and blamed for errors.
  int depth;                           // How deeply rules are nested. 0 while the user builds.

  // The stream of the op whose rule is running. The rule's random ops derive theirs from it.
  uint32_t random_stream;
  bool is_stream_taken;  // Whether a draw has taken `random_stream` itself.
  uint32_t child_count;  // How many streams have been derived from `random_stream`.

  const char *parameter_prefix;  // Set while a layer may create parameters, to name them.
  bool reuse;                    // Whether the layer looks its parameters up instead.
} oar_scope;

// One thread at a time may use a builder.
struct oar_builder {
  oar_graph *graph;
  oar_error *error;  // The first error, which the builder owns until it is taken.
  oar_scope scope;
  oar_interceptor *intercept;  // May be NULL.
  void *intercept_context;
  // Says whether `intercept` also sees the ops in an op's blocks. If NULL, it never does.
  bool (*intercepts_within)(const oar_op *op);
  bool is_in_block;      // Whether a block is being traced, so that oar_output() gives its results.
  oar_program *program;  // The program, if this is the builder that the user builds with.
  oar_value *const *last_outputs;  // The outputs of the latest op, for oar_builder_output().
  size_t last_output_count;
};

// Records an error at the scope's source info, unless the builder has one already. Returns NULL,
// so that a caller can write `return oar_fail(...)`.
OAR_PRINTF(2) void *oar_fail(oar_builder *b, const char *format, ...);

// Like oar_fail(), but takes ownership of an existing error. Does nothing if `error` is NULL.
void *oar_fail_with(oar_builder *b, oar_error *error);

// Returns whether the builder has no error. If one of the graph's arenas has run out of memory,
// this records that as the error, so one call checks all the allocations before it.
static inline bool oar_builder_ok(oar_builder *b) {
  if (b->error) return false;
  if (!b->graph->arena.failed && !b->graph->persistent->failed) return true;
  b->error = oar_out_of_memory();
  return false;
}

// Starts building on behalf of a rule of `op`. Returns the scope to pass to oar_leave_rule().
oar_scope oar_enter_rule(oar_builder *b, const oar_op *op);
static inline void oar_leave_rule(oar_builder *b, oar_scope outer) { b->scope = outer; }

// Looks up an op type that users may name. If there is none, fails and suggests the nearest.
const oar_op_def *oar_find_def(oar_builder *b, const char *type);

// Fails and returns false unless `value` is in the builder's graph. `what` names it in the message.
bool oar_require_value(oar_builder *b, const oar_value *value, const char *what);

#endif  // OARLOCK_FRAMEWORK_IR_BUILDER_CORE_H_
