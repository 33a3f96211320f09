#include "passes/parallel/batch.h"

#include <math.h>

#include "ops/nn/attention.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/view.h"
#include "ops/primitive/window.h"

// The axes of an op's inputs are labelled by the result's axis that they become. Those that it
// sums over have labels below MIXED. Along a mixed axis, any element may go anywhere.
enum { MIXED = -1 };

static int contracted(int ordinal) { return MIXED - 1 - ordinal; }

static int axis_attribute(const oar_op *op) {
  int rank = op->inputs[0]->type.rank;
  return (int)(oar_int_attribute(op, "axis") + rank) % rank;
}

static int reduction_label(const oar_op *op, int axis) {
  int rank = op->inputs[0]->type.rank, result_rank = op->outputs[0]->type.rank;
  if (oar_reduction_kept_type(op).shape[axis] == 1) return contracted(axis);
  const oar_attribute *axes = oar_op_attribute(op, "axis");
  if (!axes || rank == result_rank) return axis - (rank - result_rank);
  int label = axis;
  for (size_t i = 0; i < axes->count; i++) label -= (axes->ints[i] + rank) % rank < axis;
  return label;
}

static int product_label(const oar_op *op, size_t input, int axis) {
  int rank = op->inputs[input]->type.rank, result_rank = op->outputs[0]->type.rank;
  bool has_rows = op->inputs[0]->type.rank > 1, has_columns = op->inputs[1]->type.rank > 1;
  if (axis < rank - 2) return axis - (rank - 2) + result_rank - has_rows - has_columns;
  if (rank == 1 || axis == rank - 1 - (int)input) return contracted(0);
  return result_rank - 1 - (input == 0 && has_columns);
}

// gather(x, indices) has x's axes, with the indexed one replaced by those of the indices.
static int gather_label(const oar_op *op, size_t input, int axis) {
  int indexed = axis_attribute(op);
  if (input == 1) return indexed + axis;
  if (axis == indexed) return MIXED;
  return axis < indexed ? axis : axis - 1 + op->inputs[1]->type.rank;
}

// scatter_add(x, indices, updates) sums over the axes of the indices.
static int scatter_label(const oar_op *op, size_t input, int axis) {
  int indexed = axis_attribute(op), count = op->inputs[1]->type.rank;
  if (input == 0) return axis == indexed ? MIXED : axis;
  if (input == 1) axis += indexed;
  if (axis < indexed) return axis;
  return axis < indexed + count ? contracted(axis - indexed) : axis - count + 1;
}

static int cumulative_label(const oar_op *op, int axis) {
  return !oar_op_attribute(op, "axis") || axis == axis_attribute(op) ? MIXED : axis;
}

// Attention keeps apart its sequences, whose axes lead, and its heads.
static int attention_label(const oar_op *op, size_t input, int axis) {
  oar_value *const *inputs = oar_attention_inputs(op);
  int leading = inputs[OAR_ATTENTION_QKV]->type.rank - 4, rank = op->inputs[input]->type.rank;
  bool is_mask = op->inputs + input > inputs + OAR_ATTENTION_QKV;
  if (axis == rank - (is_mask ? 3 : 2)) return op->outputs[0]->type.rank - 2;
  if (is_mask) axis += leading + 3 - rank;
  return axis < leading ? axis : MIXED;
}

// Only whole images are kept apart, and an outer product sums over them.
static int window_label(const oar_op *op, size_t input, int axis) {
  if (axis || (op->def->map == OAR_WINDOW_DOT && input)) return MIXED;
  return op->def->map == OAR_WINDOW_OUTER ? contracted(0) : 0;
}

static int label_of(const oar_op *op, size_t input, int axis) {
  if (oar_is_attention(op)) return attention_label(op, input, axis);
  int order[OAR_MAX_RANK] = {0}, label = 0;
  switch (op->def->kind) {
    case OAR_KIND_TRANSPOSE:
      oar_transpose_order(op, order);
      while (order[label] != axis) label++;
      return label;
    case OAR_KIND_REDUCE: return reduction_label(op, axis);
    case OAR_KIND_MATMUL: return product_label(op, input, axis);
    case OAR_KIND_GATHER: return gather_label(op, input, axis);
    case OAR_KIND_SCATTER_ADD: return scatter_label(op, input, axis);
    case OAR_KIND_CUMULATIVE: return cumulative_label(op, axis);
    case OAR_KIND_WINDOW: return window_label(op, input, axis);
    default: return axis + op->outputs[0]->type.rank - op->inputs[input]->type.rank;
  }
}

int oar_split_axis(const oar_op *op, const oar_op_plan *plan, size_t input) {
  const oar_type *type = &op->inputs[input]->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] != 1 && label_of(op, input, axis) == plan->label) return axis;
  }
  return -1;
}

int oar_range_position(const oar_op *op, int axis) {
  const oar_attribute *axes = oar_op_attribute(op, "axes");
  int rank = op->inputs[0]->type.rank;
  for (int i = 0; i < (int)oar_op_attribute(op, "starts")->count; i++) {
    if ((axes ? (axes->ints[i] + rank) % rank : i) == axis) return i;
  }
  return -1;
}

int64_t oar_range_on(const oar_op *op, int position, int64_t size, int64_t *first) {
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  return oar_slice_length(size, oar_op_attribute(op, "starts")->ints[position],
                          oar_op_attribute(op, "ends")->ints[position],
                          steps ? steps->ints[position] : 1, first);
}

// A range on the split axis must take whole batches, in order.
static bool range_keeps_samples(const oar_op *op, int axis, int64_t unit) {
  int position = oar_range_position(op, axis);
  if (position < 0) return true;
  const oar_attribute *steps = oar_op_attribute(op, "steps");
  const oar_value *whole = op->def->kind == OAR_KIND_SLICE ? op->inputs[0] : op->outputs[0];
  int64_t size = whole->type.shape[axis], first;
  int64_t length = oar_range_on(op, position, size, &first);
  return (!steps || steps->ints[position] == 1) && size % unit == 0 && first % unit == 0 &&
         length % unit == 0;
}

// A reshape keeps the batch's place among the elements, which must fall within one axis.
static bool reshape_split(const oar_op *op, oar_split from, int64_t batch, oar_split *to) {
  const oar_type *result = &op->outputs[0]->type;
  int64_t inner = from.inner * oar_split_at(&op->inputs[0]->type, from.axis).inner;
  for (int axis = 0; axis < result->rank; axis++) {
    oar_axis_split around = oar_split_at(result, axis);
    *to = (oar_split){axis, inner / around.inner};
    if (inner % around.inner == 0 && around.size % (batch * to->inner) == 0) return true;
  }
  return false;
}

// Decides how an op runs whose input `lead` is split. False if it cannot run by samples.
static bool plan_by_samples(const oar_batch_plan *plan, const oar_op *op, size_t lead) {
  oar_op_kind kind = op->def->kind;
  oar_split split = plan->values[op->inputs[lead]->id].split;
  oar_op_plan *own = &plan->ops[op->index];
  oar_value_plan *result = &plan->values[op->outputs[0]->id];
  *own = (oar_op_plan){OAR_BY_SAMPLES, label_of(op, lead, split.axis), split.inner};
  *result = (oar_value_plan){OAR_SPLIT, {own->label, split.inner}};
  if (kind == OAR_KIND_RESHAPE) return reshape_split(op, split, plan->batch, &result->split);
  if (own->label == MIXED) return false;
  if (own->label < 0) {
    *result = (oar_value_plan){OAR_PARTIAL, .fold = OAR_MAP_add};
    if (kind == OAR_KIND_REDUCE) result->fold = (oar_map)op->def->map;
  }
  int64_t unit = plan->batch * split.inner;
  if (kind == OAR_KIND_SLICE || kind == OAR_KIND_UNSLICE) {
    return range_keeps_samples(op, split.axis, unit);
  }
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    if (!op->inputs[i]) continue;
    const oar_value_plan *input = &plan->values[op->inputs[i]->id];
    int axis = oar_split_axis(op, own, i);
    if (input->spread == OAR_SPLIT &&
        (input->split.axis != axis || input->split.inner != split.inner)) {
      return false;
    }
    if (kind == OAR_KIND_CONCAT && op->inputs[i]->type.shape[split.axis] % unit) return false;
  }
  return true;
}

// Only a sum that has no other reader stays partial, so that nothing is exchanged twice.
static bool is_private_sum(const oar_batch_plan *plan, const size_t *reads,
                           const oar_value *value) {
  const oar_value_plan *own = &plan->values[value->id];
  return own->spread == OAR_PARTIAL && own->fold == OAR_MAP_add && reads[value->id] == 1;
}

// Whether the op of the shards' sum is the sum of the op of each, and no larger.
static bool passes_terms(const oar_batch_plan *plan, const size_t *reads, const oar_op *op) {
  size_t sums = 0, factors = 0, given = oar_operand_count(op);
  for (size_t i = 0; i < given; i++) {
    if (!op->inputs[i]) return false;
    double number;
    sums += is_private_sum(plan, reads, op->inputs[i]) &&
            (op->def->kind != OAR_KIND_MAP ||
             oar_same_shape(&op->inputs[i]->type, &op->outputs[0]->type));
    factors += oar_is_uniform_constant(op->inputs[i], &number) && isfinite(number);
  }
  if (!sums) return false;
  int map = op->def->map;
  switch (op->def->kind) {
    case OAR_KIND_MAP:
      if (map == OAR_MAP_multiply) return factors == 1;
      return sums == given &&
             (map == OAR_MAP_add || map == OAR_MAP_subtract || map == OAR_MAP_negative);
    case OAR_KIND_REDUCE: return map == OAR_MAP_add;
    case OAR_KIND_RESHAPE:
    case OAR_KIND_TRANSPOSE:
    case OAR_KIND_SLICE:
    case OAR_KIND_CONCAT: return sums == given;
    default: return false;
  }
}

// An op that nothing is known of, or that has nothing to split, runs once on the gathered batch.
// So does everything if the batch is one sample, whose axis could not be told from others.
static bool must_run_once(const oar_batch_plan *plan, const oar_op *op) {
  return plan->batch == 1 || op->def->kind == OAR_KIND_HOST || oar_is_effect(op) ||
         !oar_element_count(&op->outputs[0]->type);
}

static void plan_op(oar_builder *b, const oar_batch_plan *plan, const size_t *reads,
                    const oar_op *op) {
  if (must_run_once(plan, op)) return;
  for (size_t i = 0; i < oar_operand_count(op); i++) {
    const oar_value *input = oar_op_input(op, i);
    if (!input || plan->values[input->id].spread != OAR_SPLIT) continue;
    if (plan_by_samples(plan, op, i)) return;
    b->scope.source_info = op->source_info;
    oar_fail(b, "mixes samples in a way that cannot be split among replicas or micro-batches");
    return;
  }
  if (!passes_terms(plan, reads, op)) return;
  plan->ops[op->index].runs = OAR_BY_TERMS;
  plan->values[op->outputs[0]->id] = (oar_value_plan){OAR_PARTIAL, .fold = OAR_MAP_add};
}

static void plan_input(const oar_batch_plan *plan, const oar_graph *complete, const oar_op *op) {
  int axis = oar_batch_axis(complete, op->name);
  if (axis < 0 || !oar_element_count(&op->outputs[0]->type)) return;
  plan->ops[op->index] = (oar_op_plan){OAR_BY_SAMPLES, axis, 1};
  plan->values[op->outputs[0]->id] = (oar_value_plan){OAR_SPLIT, {axis, 1}};
}

static void need(oar_batch_plan *plan, const oar_value *value, bool whole, int exchanges_ahead) {
  oar_value_plan *own = &plan->values[value->id];
  bool exchanges = whole && own->spread != OAR_WHOLE;
  own->is_exchanged |= exchanges;
  int *ahead = &plan->ops[value->op->index].exchanges_ahead;
  *ahead = (int)oar_max(*ahead, exchanges_ahead + exchanges);
  plan->most_exchanges = (int)oar_max(plan->most_exchanges, *ahead);
}

// Each op runs as late as it can. A loss's label count is then exchanged before the forward pass,
// and each micro-batch goes forward and backward in one piece.
static void plan_exchanges(oar_batch_plan *plan, const oar_graph *graph) {
  OAR_EACH (result, graph->results) need(plan, *result, true, 0);
  for (size_t index = graph->ops.count; index-- > 0;) {
    const oar_op *op = graph->ops.items[index];
    const oar_op_plan *own = &plan->ops[index];
    for (size_t i = 0; i < op->input_count; i++) {
      if (!op->inputs[i]) continue;
      bool is_partial = plan->values[op->inputs[i]->id].spread == OAR_PARTIAL;
      bool whole = own->runs == OAR_ONCE || (own->runs == OAR_BY_SAMPLES && is_partial);
      need(plan, op->inputs[i], whole, own->exchanges_ahead);
    }
  }
}

void oar_plan_batch(oar_builder *b, const oar_graph *graph, const oar_pass_context *context,
                    oar_batch_plan *plan) {
  oar_arena *arena = &b->graph->arena;
  *plan = (oar_batch_plan){context->call->share.batch,
                           OAR_NEW(arena, oar_value_plan, graph->value_count),
                           OAR_NEW(arena, oar_op_plan, graph->ops.count)};
  const size_t *reads = oar_count_uses(graph, arena);
  OAR_EACH (op, graph->ops) {
    if (!oar_builder_ok(b)) return;
    if ((*op)->def->kind == OAR_KIND_INPUT) {
      plan_input(plan, context->complete, *op);
    } else {
      plan_op(b, plan, reads, *op);
    }
  }
  if (oar_builder_ok(b)) plan_exchanges(plan, graph);
}
