// A sparse term is a tensor that is zero but for a few slices along one axis, as the gradient of a
// gather or of a slice is. It is kept as those slices and their indices.
#ifndef OARLOCK_PASSES_SPARSE_SPARSE_TERM_H_
#define OARLOCK_PASSES_SPARSE_SPARSE_TERM_H_

#include "ops/primitive/shape_inference.h"

// A term does not depend on the tensor's shape, so a reshape leaves it as it is.
typedef struct {
  oar_axis_extents extents;  // The tensor, around the axis that is indexed.
  int64_t count;             // The number of indices.
  oar_value *indices;
  oar_value *rows;        // The elements of [outer, count, inner], in any shape.
  const oar_op *scatter;  // The scatter_add that the indices are from. NULL if they are a slice's.
} oar_sparse_term;

typedef OAR_LIST(oar_sparse_term) oar_sparse_terms;

// Whether an op is a scatter_add or an unslice that writes a small part of a large result.
bool oar_writes_few_rows(const oar_op *op);

// If such an op of the builder's graph starts from zeros, describes its result and returns true.
bool oar_sparse_term_of(oar_builder *b, const oar_op *op, oar_sparse_term *term);

// Turns a term of an op's first input into a term of its result. Returns false if it cannot. The op
// may be a cast, a reshape, a transpose, or an unslice of other axes.
bool oar_move_sparse_term(oar_builder *b, const oar_op *op, oar_sparse_term *term);

// Returns `x` plus the terms, as one scatter_add for each axis that they index.
oar_value *oar_add_sparse_terms(oar_builder *b, oar_value *x, oar_sparse_terms terms);

#endif  // OARLOCK_PASSES_SPARSE_SPARSE_TERM_H_
