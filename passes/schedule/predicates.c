// Finds the work that only one side of a branch needs. An unrolled `if` or `while` picks its
// results, and their gradients, by `where` on one bool. Whatever leads to the same side of such
// picks alone can be skipped when the bool is otherwise: its buffers then hold anything, and so may
// what is computed from them, none of which is picked.
#include "passes/graph/constants.h"
#include "passes/schedule/dataflow.h"

enum { MOST_CONDITIONS = 8 };

static bool includes(const oar_predicate *list, const oar_predicate *wanted) {
  for (; list; list = list->next) {
    if (list->buffer == wanted->buffer && list->offset == wanted->offset &&
        list->truth == wanted->truth) {
      return true;
    }
  }
  return false;
}

bool oar_implies(const oar_predicate *list, const oar_predicate *others) {
  while (others && includes(list, others)) others = others->next;
  return !others;
}

static const oar_predicate *with(const oar_dataflow *flow, const oar_predicate *list,
                                 oar_predicate added) {
  size_t count = 0;
  for (const oar_predicate *each = list; each; each = each->next) count++;
  if (count == MOST_CONDITIONS || includes(list, &added)) return list;
  added.next = list;
  return oar_keep(flow, &added, 1, sizeof added);
}

static bool is_map(const oar_node *node, oar_map map) {
  return node && node->op && node->op->def->kind == OAR_KIND_MAP && node->op->def->map == (int)map;
}

static bool is_negation(const oar_node *node) {
  double other;
  return is_map(node, OAR_MAP_equal) && node->count == 1 &&
         node->op->inputs[1]->type.dtype == OAR_BOOL &&
         oar_is_uniform_constant(node->op->inputs[1], &other) && other == 0;
}

// When `node` needs one of its operands.
static const oar_predicate *demand_on(const oar_dataflow *flow, const oar_node *node,
                                      size_t operand) {
  if (!operand || !is_map(node, OAR_MAP_where) || node->op->inputs[0]->type.rank) {
    return node->demand;
  }
  const oar_operand *flag = &node->operands[0];
  bool truth = operand == 1;
  for (; is_negation(oar_storage_of(flag)->writer); truth = !truth) {
    flag = &oar_storage_of(flag)->writer->operands[0];
  }
  if (flag->buffer->role == OAR_BUFFER_STATE) return node->demand;  // An update may come first.
  return with(flow, node->demand, (oar_predicate){flag->buffer, flag->view.offset, truth});
}

static oar_node *source_of(const oar_predicate *condition) {
  return ((oar_storage *)condition->buffer)->writer;
}

// Keeps those of a node's conditions that one more reader has too, and that are known in time.
static void narrow(const oar_dataflow *flow, oar_node *node, const oar_predicate *demand,
                   bool is_first) {
  const oar_predicate *kept = NULL;
  for (; demand; demand = demand->next) {
    const oar_node *source = source_of(demand);
    if (source && source->index >= node->index) continue;
    if (is_first || includes(node->demand, demand)) kept = with(flow, kept, *demand);
  }
  node->demand = kept;
}

static bool is_always_needed(const oar_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    if (node->outputs[i]->is_result) return true;
  }
  return node->kind == OAR_NODE_UPDATE || (node->op && node->op->def->explain) ||
         (node->op && node->op->def->kind == OAR_KIND_ALL_REDUCE);
}

static void await_conditions(oar_arena *arena, oar_node *node) {
  for (const oar_predicate *condition = node->demand; condition; condition = condition->next) {
    oar_node *source = source_of(condition);
    if (!source) continue;
    OAR_PUSH(arena, ((oar_storage *)condition->buffer)->readers, node);
    OAR_PUSH(arena, source->successors, node);
    OAR_PUSH(arena, node->predecessors, source);
  }
}

void oar_find_predicates(oar_dataflow *flow) {
  bool *is_read = OAR_NEW(flow->arena, bool, flow->nodes.count);
  for (size_t index = flow->nodes.count; !flow->arena->failed && index-- > 0;) {
    oar_node *node = flow->nodes.items[index];
    if (is_always_needed(node)) node->demand = NULL;
    for (size_t i = 0; i < node->operand_count; i++) {
      oar_node *writer =
          node->operands[i].buffer ? oar_storage_of(&node->operands[i])->writer : NULL;
      if (!writer) continue;
      narrow(flow, writer, demand_on(flow, node, i), !is_read[writer->index]);
      is_read[writer->index] = true;
    }
    if (node->kind == OAR_NODE_MATMUL || node->kind == OAR_NODE_ALONE) {
      await_conditions(flow->arena, node);
    }
  }
}
