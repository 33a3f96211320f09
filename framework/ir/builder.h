// Adds ops to a graph, checking each against its schema and inferring its outputs' types.
//
// Everything that makes ops goes through here: the model reader, the front ends, VJPs,
// decompositions and passes. A builder remembers its first error and does nothing afterwards, so a
// value that it returned may be NULL; pass it on, but do not look inside.
#ifndef OARLOCK_FRAMEWORK_IR_BUILDER_H_
#define OARLOCK_FRAMEWORK_IR_BUILDER_H_

#include "framework/ir/op_def.h"

// Sees each op, with its types inferred, before it joins the graph. To keep it out, returns true
// and stores the values that stand in for its outputs. It sees the ops that it builds itself, too.
typedef bool oar_interceptor(oar_builder *b, const oar_op *op, oar_value **outputs, void *context);

// On whose behalf ops are being built.
typedef struct {
  const oar_source_info *source_info;
  int depth;  // Of rules within rules. 0 while the user builds.
  uint32_t
      random_stream;  // That of the op whose rule is running; its random ops derive theirs from it.
  uint32_t ordinal;   // Counts them.
  const char *parameter_prefix;  // Set while a layer may create parameters.
  bool reuse;
  oar_unrolled_instance *instance;  // That of the op whose rule is running.
} oar_scope;

struct oar_builder {
  oar_graph *graph;
  oar_error *error;
  oar_scope scope;
  oar_interceptor *intercept;
  void *intercept_context;
  bool (*intercepts_within)(const oar_op *op);  // Its blocks. NULL for no op.
  bool is_in_block;
  oar_program *program;  // If the user builds with it.
  oar_value *const *last_outputs;
  size_t last_output_count;
};

// These blame the scope's origin, and return NULL for the caller to return.
OAR_PRINTF(2) void *oar_fail(oar_builder *b, const char *format, ...);
void *oar_fail_with(oar_builder *b, oar_error *error);  // Takes `error`, which may be NULL.

// Whether the builder still works. Notices that an arena has run out of memory.
bool oar_builder_ok(oar_builder *b);

// Ops built until oar_leave_rule() belong to a rule of `op`.
oar_scope oar_enter_rule(oar_builder *b, const oar_op *op);
static inline void oar_leave_rule(oar_builder *b, oar_scope outer) { b->scope = outer; }

// Looks a type up, or fails with the nearest.
const oar_op_def *oar_find_def(oar_builder *b, const char *type);

// An op that is not in the graph yet, so that its name and site can still be set.
oar_op *oar_pending_op(oar_builder *b, const oar_op_def *def, const oar_op_spec *spec);
// A draft like `op`, which may be in another graph, on other inputs.
oar_op *oar_pending_copy(oar_builder *b, const oar_op *op, oar_value *const *inputs);
// Checks a draft, which may be NULL, and adds it. Returns its outputs, or NULL.
oar_value *const *oar_op_add(oar_builder *b, oar_op *op);
// The last part of that, for an op that is checked and has its outputs.
oar_value *const *oar_op_append(oar_builder *b, oar_op *op);

// oar_build() for the runtime's own rules: a built-in op, with no name.
oar_value *oar_emit(oar_builder *b, const oar_op_spec *spec);
#define OAR_EMIT(b, op_type, ...) oar_emit(b, &(oar_op_spec){.type = (op_type), __VA_ARGS__})

// `name` and `state` must last.
oar_value *oar_emit_input(oar_builder *b, const char *name, const oar_type *type);
oar_value *oar_emit_state(oar_builder *b, const oar_state *state);

// Builds a composite's decomposition.
void oar_emit_decomposition(oar_builder *b, const oar_op *op, oar_value **outputs);

// Notes on an op what `part`, which is within its decomposition or its blocks, does.
void oar_inherit_traits(oar_op *op, const oar_op *part);

// Gives `op`'s outputs the types of the values that `rule` builds, and discards those.
void oar_infer_from_rule(oar_builder *b, oar_op *op,
                         void (*rule)(oar_builder *b, const oar_op *op, oar_value **outputs));

#endif  // OARLOCK_FRAMEWORK_IR_BUILDER_H_
