// Finds what each tensor holds in the rows that no scatter touches, which is its background.
//
// This is constant propagation through the ops that work row by row. The gradient of a gather,
// `g = scatter_add(zeros, i, r)`, has the background 0. So has `g * rate`. The background of
// `w - g * rate` is then `w`, which shows that the update leaves the other rows of `w` as they are.
//
// Zero times or over a scalar is taken to be zero. That is wrong only if the scalar is infinite or
// NaN, or a divisor of 0, which would have made every untouched row NaN.
#ifndef OARLOCK_PASSES_SPARSE_BACKGROUND_H_
#define OARLOCK_PASSES_SPARSE_BACKGROUND_H_

#include "framework/ir/op_def.h"

typedef struct {
  bool is_scattered;  // The value comes from a scatter along the first axis, row by row.
  // The value whose elements the untouched rows have, perhaps in a wider type. It is the value
  // itself if nothing is known, and NULL if the elements all equal `number`.
  const oar_value *same_as;
  double number;
} oar_background;

// Returns the backgrounds of a graph of static primitives, by value id, or NULL if memory ran out.
oar_background *oar_find_backgrounds(const oar_graph *graph, oar_arena *arena);

// Whether an op is a scatter or a scatter_add along the first axis.
bool oar_scatters_rows(const oar_op *op);

// Whether each row of an op's result follows from the same row of its aligned inputs, and from all
// of its other inputs. A scatter of rows is such an op.
bool oar_works_by_rows(const oar_op *op);

// Whether an input of such an op is aligned: its first axis is the result's first axis.
bool oar_is_aligned_input(const oar_op *op, size_t input);

#endif  // OARLOCK_PASSES_SPARSE_BACKGROUND_H_
