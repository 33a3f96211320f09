// Induction-variable analysis. The count is known if the condition compares a constant with a
// carried integer, which starts as a constant and has a constant added to it in each iteration.
#include "passes/loops/trip_count.h"

#include <math.h>

#include "framework/ir/block.h"
#include "passes/graph/constants.h"
#include "passes/graph/effects.h"
#include "passes/graph/match.h"

enum {
  UNKNOWN = -1,
  MAX_MAGNITUDE = 1 << 29,  // A counter whose constants are no larger cannot overflow an int32.
};

// `x TYPE y` holds if direction * (y - x) + is_inclusive > 0.
typedef struct {
  const char *type;
  int direction;
  bool is_inclusive;
} comparison;

static const comparison comparisons[] = {
    {.type = "less", .direction = 1},
    {.type = "less_equal", .direction = 1, .is_inclusive = true},
    {.type = "greater", .direction = -1},
    {.type = "greater_equal", .direction = -1, .is_inclusive = true},
};

static bool read_integer(const oar_value *value, int64_t *integer) {
  double number;
  if (value->type.dtype != OAR_INT64 && value->type.dtype != OAR_INT32) return false;
  if (!oar_is_uniform_constant(value, &number) || fabs(number) > MAX_MAGNITUDE) return false;
  *integer = (int64_t)number;
  return true;
}

// Reads a block's value, which may be one of the op's inputs that are not carried.
static bool read_invariant(const oar_op *op, const oar_subgraph *block, const oar_value *value,
                           int64_t *integer) {
  for (size_t i = 0; i < block->arguments.count; i++) {
    if (block->arguments.items[i] != value) continue;
    return i >= op->output_count && read_integer(op->inputs[i], integer);
  }
  return read_integer(value, integer);
}

// Returns what each iteration adds to a carried value, or 0 if that is not a constant.
static int64_t stride_of(const oar_op *op, size_t carried) {
  const oar_subgraph *body = oar_block_attribute(op, "body");
  const oar_value *counter = body->arguments.items[carried], *next = body->results.items[carried];
  bool adds = oar_is_built_in(next->op, "add");
  if (!adds && !oar_is_built_in(next->op, "subtract")) return 0;
  size_t side = adds && next->op->inputs[1] == counter ? 1 : 0;
  int64_t term;
  if (next->op->inputs[side] != counter) return 0;
  if (!read_invariant(op, body, next->op->inputs[1 - side], &term)) return 0;
  return adds ? term : -term;
}

static int64_t count_with(const oar_op *op, const comparison *test, size_t carried) {
  const oar_subgraph *condition = oar_block_attribute(op, "condition");
  const oar_value *counter = condition->arguments.items[carried];
  oar_value *const *operands = condition->results.items[0]->op->inputs;
  size_t side = operands[1] == counter ? 1 : 0;
  int64_t start, bound;
  if (operands[side] != counter || !read_integer(op->inputs[carried], &start)) return UNKNOWN;
  if (!read_invariant(op, condition, operands[1 - side], &bound)) return UNKNOWN;

  int direction = side ? -test->direction : test->direction;
  int64_t distance = direction * (bound - start) + (test->is_inclusive ? 1 : 0);
  if (distance <= 0) return 0;
  int64_t stride = direction * stride_of(op, carried);
  return stride > 0 ? (distance + stride - 1) / stride : UNKNOWN;
}

int64_t oar_trip_count(const oar_op *while_op) {
  const oar_subgraph *condition = oar_block_attribute(while_op, "condition");
  OAR_EACH (op, condition->ops) {
    if (oar_is_effect(*op)) return UNKNOWN;
  }
  for (size_t i = 0; i < OAR_COUNT(comparisons); i++) {
    if (!oar_is_built_in(condition->results.items[0]->op, comparisons[i].type)) continue;
    for (size_t carried = 0; carried < while_op->output_count; carried++) {
      int64_t count = count_with(while_op, &comparisons[i], carried);
      if (count != UNKNOWN) return count;
    }
  }
  return UNKNOWN;
}
