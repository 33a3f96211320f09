// Reverse-mode automatic differentiation, as a transformation of the graph: it appends the ops that
// compute gradients, by calling each op's VJP (vector-Jacobian product) in reverse order.
//
// A VJP sees only its own op. Everything that concerns the graph around it happens here: skipping
// the ops that no gradient needs, summing the gradients of a value with several readers, supplying
// zeros for unused outputs, and undoing broadcasts.
#ifndef OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_
#define OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_

#include "framework/ir/builder.h"

// Appends the backward pass of `y`, starting from `y_gradient`, which has the shape of `y`. Stores
// the gradient of each of `xs` in `gradients`, or NULL where `y` does not depend on it. No gradient
// flows back through a value in `stops`.
void oar_append_backward(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value_span xs,
                         oar_value_span stops, oar_value **gradients);

// Appends the backward pass of several `ys`, through only the ops that were added since `start`.
// `seeds` holds the gradient of each y, or NULL for a y that has none.
void oar_append_backward_since(oar_builder *b, oar_graph_savepoint start, oar_value_span ys,
                               oar_value *const *seeds, oar_value_span xs, oar_value **gradients);

// Whether an op has this input, and a gradient may flow back to it.
bool oar_is_differentiable_input(const oar_op *op, size_t index);

// Finds the values that a gradient of `y` can flow back to, without building anything. `reached` is
// indexed by value id, and must start as all false.
void oar_mark_gradient_paths(const oar_graph *graph, const oar_value *y, bool *reached);

// Names the gradient of `x` X@grad, or X@grad_1 and so on if that name is taken. Does nothing if
// `x` has no name or the gradient is NULL.
void oar_name_gradient(oar_builder *b, const oar_value *x, oar_value *gradient);

#endif  // OARLOCK_FRAMEWORK_AUTODIFF_BACKWARD_H_
