// Which input an output predicts: the one that the program compares it with.
#ifndef OARLOCK_TRAINER_TARGET_H_
#define OARLOCK_TRAINER_TARGET_H_

#include "framework/graph.h"

// `target` comes out NULL if there is none, as for a hidden layer.
oar_error *oar_find_target(const oar_value *output, const oar_value **target);

// For each value of its graph, by id, whether `value` depends on it. NULL if memory ran out.
bool *oar_find_needed(oar_arena *arena, const oar_value *value);

#endif  // OARLOCK_TRAINER_TARGET_H_
