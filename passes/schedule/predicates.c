// A backward dataflow analysis of the conditions under which each node's outputs are needed.
//
// An unrolled `if` or `while` computes both branches, and selects their results and gradients by
// `where` on a scalar bool. Each such `where` needs one operand only if the bool is true, and the
// other only if it is false. A node's predicate is the conditions that all its consumers agree on.
//
// A skipped kernel leaves garbage in its buffers, and so may the kernels that read those. That is
// harmless, since no `where` selects any of it.
#include "passes/schedule/predicates.h"

#include "passes/graph/constants.h"

// Further conditions are dropped, which only means that a kernel is skipped less often.
enum { MAX_CONDITIONS = 8 };

// The operands of `where`.
enum { CONDITION, IF_TRUE, IF_FALSE };

// ---- Conjunctions -------------------------------------------------------------------------------

// Whether the first condition of `wanted` is anywhere in `predicate`.
static bool has_condition(const oar_predicate *predicate, const oar_predicate *wanted) {
  for (const oar_predicate *each = predicate; each; each = each->next) {
    bool same_bool = each->buffer == wanted->buffer && each->offset == wanted->offset;
    if (same_bool && each->truth == wanted->truth) return true;
  }
  return false;
}

bool oar_predicate_implies(const oar_predicate *premise, const oar_predicate *conclusion) {
  for (const oar_predicate *each = conclusion; each; each = each->next) {
    if (!has_condition(premise, each)) return false;
  }
  return true;
}

// Returns `predicate` with one more condition in front. The lists share their tails.
static const oar_predicate *add_condition(const oar_dataflow *flow, const oar_predicate *predicate,
                                          oar_predicate condition) {
  size_t count = 0;
  for (const oar_predicate *each = predicate; each; each = each->next) count++;
  if (count == MAX_CONDITIONS || has_condition(predicate, &condition)) return predicate;
  condition.next = predicate;
  return oar_copy_to_schedule(flow, &condition, 1, sizeof condition);
}

// ---- The analysis -------------------------------------------------------------------------------

static bool is_map(const oar_node *node, oar_map map) {
  return node && oar_node_runs(node, OAR_KIND_MAP) && node->op->def->map == (int)map;
}

// Whether the node negates one bool, which among the primitives is `equal(x, false)`.
static bool is_negation(const oar_node *node) {
  if (!is_map(node, OAR_MAP_equal)) return false;
  if (oar_element_count(&node->op->outputs[0]->type) != 1) return false;
  const oar_value *right = node->op->inputs[1];
  double constant;
  return right->type.dtype == OAR_BOOL && oar_is_uniform_constant(right, &constant) &&
         constant == 0;
}

// The predicate under which `node` needs one of its operands.
static const oar_predicate *operand_predicate(const oar_dataflow *flow, const oar_node *node,
                                              size_t operand) {
  bool selects_branch = is_map(node, OAR_MAP_where) && node->op->inputs[CONDITION]->type.rank == 0;
  if (!selects_branch || operand == CONDITION) return node->predicate;

  // Looking through negations lets "x is false" and "not x is true" be the same condition.
  const oar_operand *flag = &node->operands[CONDITION];
  bool truth = operand == IF_TRUE;
  while (is_negation(oar_producer_of(flag->buffer))) {
    flag = &oar_producer_of(flag->buffer)->operands[0];
    truth = !truth;
  }

  // A bool in a state is no use as a condition, since an update may change it before it is tested.
  if (flag->buffer->role == OAR_BUFFER_STATE) return node->predicate;
  const oar_predicate condition = {
      .buffer = flag->buffer, .offset = flag->view.offset, .truth = truth};
  return add_condition(flow, node->predicate, condition);
}

// Takes in one more consumer of `node`, which needs the node's output when `needed_if` holds. The
// node keeps the conditions that all its consumers have, if their bools are computed before it.
static void meet(const oar_dataflow *flow, oar_node *node, const oar_predicate *needed_if,
                 bool is_first_consumer) {
  const oar_predicate *common = NULL;
  for (const oar_predicate *condition = needed_if; condition; condition = condition->next) {
    const oar_node *producer = oar_producer_of(condition->buffer);
    bool comes_too_late = producer && producer->index >= node->index;
    if (comes_too_late) continue;
    if (is_first_consumer || has_condition(node->predicate, condition)) {
      common = add_condition(flow, common, *condition);
    }
  }
  node->predicate = common;
}

// A node always runs if it gives a result or has an effect: it writes state, can fail the step, or
// communicates with other replicas.
static bool is_always_needed(const oar_node *node) {
  for (size_t i = 0; i < node->output_count; i++) {
    if (node->outputs[i]->is_result) return true;
  }
  bool can_fail = node->op && node->op->def->explain;
  return can_fail || node->kind == OAR_NODE_UPDATE || oar_node_runs(node, OAR_KIND_ALL_REDUCE);
}

// Makes the node a consumer of the bools in its predicate, so that they are stored before it runs.
static void wait_for_conditions(const oar_dataflow *flow, oar_node *node) {
  for (const oar_predicate *condition = node->predicate; condition; condition = condition->next) {
    if (oar_producer_of(condition->buffer)) oar_add_consumer(flow, condition->buffer, node);
  }
}

// The nodes are taken last to first, so each has met all its consumers by the time it is reached.
void oar_find_predicates(oar_dataflow *flow) {
  bool *has_consumer = OAR_NEW(flow->scratch, bool, flow->nodes.count);  // By node index.
  for (size_t index = flow->nodes.count; index-- > 0;) {
    if (flow->scratch->failed) return;
    oar_node *node = flow->nodes.items[index];
    if (is_always_needed(node)) node->predicate = NULL;
    for (size_t i = 0; i < node->operand_count; i++) {
      oar_node *producer = oar_producer_of(node->operands[i].buffer);
      if (!producer) continue;
      meet(flow, producer, operand_predicate(flow, node, i), !has_consumer[producer->index]);
      has_consumer[producer->index] = true;
    }
    bool is_worth_skipping = node->kind == OAR_NODE_MATMUL || node->kind == OAR_NODE_STANDALONE;
    if (is_worth_skipping) wait_for_conditions(flow, node);
  }
}
