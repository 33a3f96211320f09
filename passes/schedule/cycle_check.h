// The cycle check of fusion. If a path leads from a producer's group to its consumer's through some
// third group, then fusing the two would make that group wait for them and them for it.
#ifndef OARLOCK_PASSES_SCHEDULE_CYCLE_CHECK_H_
#define OARLOCK_PASSES_SCHEDULE_CYCLE_CHECK_H_

#include "passes/schedule/dataflow.h"

// The state that the checks on one dataflow graph share.
typedef struct {
  // Index of the last node that fusion has reached, which the caller keeps up to date. Later nodes
  // are still alone in their groups, so no path leads back from them, and searches ignore them.
  size_t last_node;
  size_t search_count;  // Each search marks the groups that it reaches with its own number.
  const oar_fusion_group **queue;  // Has room for the longest search.
} oar_cycle_check;

// The queue lives in `arena`. If memory runs out, that is left failed.
oar_cycle_check oar_start_cycle_check(oar_arena *arena);

// Returns false only if fusing the groups certainly makes no cycle. The search is bounded, so in a
// large, tangled graph the answer may be true although there would be none.
bool oar_may_form_cycle(oar_cycle_check *check, const oar_fusion_group *producer,
                        const oar_fusion_group *consumer);

#endif  // OARLOCK_PASSES_SCHEDULE_CYCLE_CHECK_H_
