// Reverse-mode differentiation: appends the ops that compute gradients, through each op's VJP.
//
// A VJP sees one op. Everything that concerns the graph around it happens here: skipping what no
// gradient needs, summing fan-out, zeros for unused outputs, and undoing broadcasts.
#ifndef OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_
#define OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_

#include "framework/ir/builder.h"

typedef struct {
  oar_value *const *items;
  size_t count;
} oar_value_span;

// Stores the gradient for each of `xs`, or NULL where `y` does not depend on it. `y_gradient` is
// shaped like `y`.
void oar_append_backward(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value_span xs,
                         oar_value_span stops, oar_value **gradients);

// The same for several `ys`, over only the ops that were added since `start`. A seed may be NULL.
void oar_append_backward_since(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                               oar_value *const *seeds, oar_value_span xs, oar_value **gradients);

// Sets `reached` for each value, by id, that a gradient of `y` can flow back to. It starts false.
void oar_mark_gradient_paths(const oar_graph *graph, const oar_value *y, bool *reached);

// Names a gradient X@grad, or X@grad_1 and so on if that is taken.
void oar_name_gradient(oar_builder *b, const oar_value *x, oar_value *gradient);

#endif  // OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_
