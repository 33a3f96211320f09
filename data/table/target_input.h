// Finds an output's target: the input that the program compares it with, and so the one that it
// predicts. Predictions are decoded in that input's units or class names.
#ifndef OARLOCK_DATA_TABLE_TARGET_INPUT_H_
#define OARLOCK_DATA_TABLE_TARGET_INPUT_H_

#include "base/arena.h"
#include "base/error.h"
#include "framework/ir/graph.h"

// Sets `*target` to NULL if there is none, as for a hidden layer. Where the graph leaves a choice,
// the settings of the training files decide.
oar_error *oar_find_target_input(const oar_value *output, const oar_training *training,
                                 const oar_value **target);

// The target of one column of an output.
typedef struct {
  const oar_value *input;  // NULL if the column has no target.
  int64_t column;          // Index of the column within `input`.
} oar_column_target;

// Finds a target for each column of a regression output of shape [batch, N]. They differ if the
// output is compared slice by slice, or if it or its target is a concatenation. `targets` has N
// entries, which start as all zeros.
oar_error *oar_find_column_targets(const oar_value *output, const oar_training *training,
                                   oar_column_target *targets);

// Returns an array in `arena` that says for each value of the graph, by id, whether `value` depends
// on it. Returns NULL if memory ran out.
bool *oar_find_dependencies(oar_arena *arena, const oar_value *value);

#endif  // OARLOCK_DATA_TABLE_TARGET_INPUT_H_
