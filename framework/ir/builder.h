// The builder adds ops to a graph. It checks each op against its schema and infers the types of
// its outputs.
//
// Everything that makes ops goes through a builder: the model reader, the front ends, VJPs,
// decompositions and passes. A builder remembers its first error and does nothing afterwards, so
// code that builds needs to check only once, at its end. A value that a builder returned may
// therefore be NULL: pass it on, but do not look inside it before calling oar_builder_ok().
//
// This header is the builder's whole interface. Its parts, from the bottom up, are:
//   builder_core.h   the sticky error, and scopes
//   pending_op.h     creating an op, checking it and appending it
//   decomposition.h  running a composite's rule
#ifndef OARLOCK_FRAMEWORK_IR_BUILDER_H_
#define OARLOCK_FRAMEWORK_IR_BUILDER_H_

#include "framework/ir/builder_core.h"
#include "framework/ir/decomposition.h"
#include "framework/ir/pending_op.h"

// Checks a pending op, infers its types and adds it to the graph. Returns its outputs, or NULL if
// `op` is NULL or the builder fails.
oar_value *const *oar_op_add(oar_builder *b, oar_op *op);

// Whether no shape rule can tell the two values apart. They may be in two graphs, if those have the
// same symbols.
bool oar_infer_alike(const oar_value *a, const oar_value *b);

// Works as oar_op_add() does, for a pending copy of `original` that differs only in its inputs. If
// those infer alike, the copy takes the original's types, and is not checked again.
oar_value *const *oar_op_add_copy(oar_builder *b, oar_op *copy, const oar_op *original);

// Adds an unnamed op of a built-in type, and returns its first output. This is oar_build() for the
// runtime's own rules and passes.
oar_value *oar_emit(oar_builder *b, const oar_op_spec *spec);
#define OAR_EMIT(b, op_type, ...) oar_emit(b, &(oar_op_spec){.type = (op_type), __VA_ARGS__})

// Adds an `input` op. The name is not copied, so it must outlive the graph and its copies.
oar_value *oar_emit_input(oar_builder *b, const char *name, const oar_type *type);

// Adds a `state` op. The description is not copied, so it must outlive the graph and its copies.
oar_value *oar_emit_state(oar_builder *b, const oar_state *state);

// Appends values to a list that lives in the graph's arena.
static inline void oar_append_values(oar_builder *b, oar_value_list *list, oar_value_span values) {
  for (size_t i = 0; i < values.count; i++) OAR_PUSH(&b->graph->arena, *list, values.items[i]);
}

#endif  // OARLOCK_FRAMEWORK_IR_BUILDER_H_
