// Which input an output predicts: the one that the program compares it with.
#ifndef OARLOCK_DATA_TABLE_TARGET_H_
#define OARLOCK_DATA_TABLE_TARGET_H_

#include "framework/ir/graph.h"

// `target` comes out NULL if there is none, as for a hidden layer. Where the graph leaves a choice,
// the settings of the training files decide.
oar_error *oar_find_target(const oar_value *output, const oar_training *training,
                           const oar_value **target);

typedef struct {
  const oar_value *input;  // Or NULL.
  int64_t column;          // Of that input.
} oar_column_target;

// For an output of shape [batch, N] that predicts numbers part by part: its slices are compared, or
// it or its target is a concatenation. Fills N entries, which start as {0}.
oar_error *oar_find_column_targets(const oar_value *output, const oar_training *training,
                                   oar_column_target *targets);

// For each value of its graph, by id, whether `value` depends on it. NULL if memory ran out.
bool *oar_find_dependencies(oar_arena *arena, const oar_value *value);

#endif  // OARLOCK_DATA_TABLE_TARGET_H_
