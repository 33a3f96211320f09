// A bounded breadth-first search over groups, from either end.
//
// A search that runs to completion in one direction settles the question. Nearly always, either the
// consumer has few ancestors or the producer has few descendants. So the two directions take turns,
// with a budget that grows until one of them finishes.
#include "passes/schedule/cycle_check.h"

// A budget counts nodes and edges. The maximum keeps fusion linear in the size of the graph.
enum { FIRST_BUDGET = 32, BUDGET_GROWTH = 8, MAX_BUDGET = 2048 };

typedef enum { FORWARD, BACKWARD } search_direction;
typedef enum { FOUND_PATH, NO_PATH, OVER_BUDGET } search_result;

oar_cycle_check oar_start_cycle_check(oar_arena *arena) {
  // Each group in the queue, the first included, has used up some of the budget.
  return (oar_cycle_check){.queue = OAR_NEW(arena, const oar_fusion_group *, MAX_BUDGET)};
}

// Looks for a path from `start` to `goal` that passes through another group.
static search_result find_indirect_path(oar_cycle_check *check, const oar_fusion_group *start,
                                        const oar_fusion_group *goal, search_direction direction,
                                        size_t budget) {
  size_t mark = ++check->search_count;
  size_t spent = 0;
  const oar_fusion_group **queue = check->queue;
  size_t queued = 0;
  queue[queued++] = start;
  for (size_t i = 0; i < queued; i++) {
    const oar_fusion_group *group = queue[i];
    spent += group->nodes.count;
    if (spent > budget) return OVER_BUDGET;
    OAR_EACH (node, group->nodes) {
      const oar_node_list *neighbours =
          direction == FORWARD ? &(*node)->successors : &(*node)->predecessors;
      OAR_EACH (neighbour, *neighbours) {
        oar_fusion_group *next = (*neighbour)->group;
        if (next == group || (*neighbour)->index > check->last_node) continue;
        if (next == goal && group != start) return FOUND_PATH;
        if (++spent > budget) return OVER_BUDGET;
        if (next == goal || next->search_mark == mark) continue;
        next->search_mark = mark;
        queue[queued++] = next;
      }
    }
  }
  return NO_PATH;
}

bool oar_may_form_cycle(oar_cycle_check *check, const oar_fusion_group *producer,
                        const oar_fusion_group *consumer) {
  for (size_t budget = FIRST_BUDGET; budget <= MAX_BUDGET; budget *= BUDGET_GROWTH) {
    search_result result = find_indirect_path(check, consumer, producer, BACKWARD, budget);
    if (result == OVER_BUDGET) {
      result = find_indirect_path(check, producer, consumer, FORWARD, budget);
    }
    if (result != OVER_BUDGET) return result == FOUND_PATH;
  }
  return true;
}
