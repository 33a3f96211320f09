// Finds the lazy parameters: the tables of the embeddings that have `sparse` set. An optimizer
// changes such a table, and its moments, only in the rows that a step reads.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_LAZY_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_LAZY_H_

#include "framework/ir/builder.h"

// Whether an op is an embedding with `sparse` set.
bool oar_is_sparse_lookup(const oar_op *op);

// Returns a table whose keys are the names of the lazy parameters of the builder's graph. Fails the
// builder if a sparse lookup's weight is computed from parameters, since no optimizer could honour
// that.
oar_hash_table oar_find_lazy_parameters(oar_builder *b);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_LAZY_H_
