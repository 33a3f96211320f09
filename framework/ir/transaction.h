// Transactions make each of the user's calls on a builder atomic: a call that fails leaves the
// program as it was, so the user can take the error and carry on building.
//
// Transactions nest, because the user builds the ops of a block while the op that holds the block
// is being added.
#ifndef OARLOCK_FRAMEWORK_IR_TRANSACTION_H_
#define OARLOCK_FRAMEWORK_IR_TRANSACTION_H_

#include "framework/ir/program.h"

// What the builder and its program held when the transaction began.
typedef struct {
  oar_builder *b;
  oar_scope outer;
  oar_graph_savepoint savepoint;
  size_t generator_count, named_op_count, optimizer_count;
  oar_value *const *last_outputs;
  size_t last_output_count;
} oar_transaction;

// Begins a transaction. Until it ends, errors are blamed on `type` and `name` at the program's
// current location, and `b->scope.source_info` holds persistent copies of both. `name` may be NULL.
// If this returns false, the builder has failed and there is no transaction to end.
bool oar_transaction_begin(oar_builder *b, const char *type, const char *name,
                           oar_transaction *transaction);

// Commits the transaction and returns true, or rolls it back if the builder has failed. Either way,
// oar_builder_output() returns what it did before the transaction.
bool oar_transaction_end(const oar_transaction *transaction);

#endif  // OARLOCK_FRAMEWORK_IR_TRANSACTION_H_
