// Full unrolling of short loops whose count is known. A loop that runs once, or never, is always
// unrolled. A longer one is only if its body is elementwise arithmetic on large tensors: its
// iterations then fuse, and make one pass over memory where each would have made its own.
#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/loops/passes.h"

enum {
  MAX_UNROLLED_OPS = 256,
  MIN_CARRIED_BYTES = 256 << 10,  // Smaller values stay in the cache between iterations.
};

// Returns how many iterations a loop runs, or -1 if the data decide.
static int64_t known_count(const oar_loop *loop) {
  if (loop->stops_early) return -1;
  if (!loop->count) return loop->length;
  const int64_t *count = oar_known_data(loop->count);
  return count ? *count : -1;
}

// Whether a tensor is joined from single rows, as what an unrolled loop has stacked is.
static bool is_joined_from_rows(const oar_value *rows) {
  const oar_op *op = rows->op;
  if (op->def->kind != OAR_KIND_CONCAT || oar_axis_attribute(op) != 0) return false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]->type.shape[0] != 1) return false;
  }
  return true;
}

static oar_value *row_of(oar_builder *b, oar_value *rows, int64_t position) {
  oar_value *row = is_joined_from_rows(rows) ? rows->op->inputs[position]
                                             : oar_slice_range(b, rows, 0, position, position + 1);
  return oar_reshape_to(b, row, rows->type.rank - 1, rows->type.shape + 1);
}

// Joins the rows of a stacked output. With no rows, all of it is unspecified.
static oar_value *stack_rows(oar_builder *b, oar_value_list rows, oar_value *output) {
  if (!rows.count) return oar_full_like(b, output, 0);
  oar_type row_type = output->type;
  row_type.shape[0] = 1;
  OAR_EACH (row, rows) *row = oar_reshape_to(b, *row, row_type.rank, row_type.shape);
  if (rows.count == 1) return rows.items[0];
  return OAR_EMIT(b, "concat", .inputs = rows.items, .input_count = rows.count,
                  OAR_ATTRIBUTES(OAR_INT("axis", 0)));
}

static void unroll(oar_builder *b, const oar_op *op, size_t count, oar_value **outputs) {
  oar_arena *arena = &b->graph->arena;
  const oar_loop loop = oar_loop_of(op);
  size_t carried = loop.carried.count;
  oar_value **arguments = oar_arena_copy(arena, op->inputs + OAR_LOOP_OPERANDS,
                                         op->input_count - OAR_LOOP_OPERANDS, sizeof(oar_value *));
  oar_value **rows = OAR_NEW(arena, oar_value *, op->output_count * count);  // By output, position.
  for (size_t iteration = 0; iteration < count && oar_builder_ok(b); iteration++) {
    size_t position = loop.reverse ? count - 1 - iteration : iteration;
    for (size_t i = 0; i < loop.scanned.count; i++) {
      arguments[carried + i] = row_of(b, loop.scanned.items[i], (int64_t)position);
    }
    oar_value **results = oar_inline_block(b, oar_loop_body(op), arguments);
    for (size_t i = 0; results && i < op->output_count; i++) {
      *(i < carried ? &arguments[i] : &rows[i * count + position]) = results[i];
    }
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    const oar_value_list own_rows = {.items = rows + i * count, .count = count};
    outputs[i] = i < carried ? arguments[i] : stack_rows(b, own_rows, op->outputs[i]);
  }
}

static bool fuses_across_iterations(const oar_op *op) {
  const oar_loop loop = oar_loop_of(op);
  const oar_subgraph *body = oar_loop_body(op);
  if (loop.length > MAX_UNROLLED_OPS / (int64_t)(body->ops.count + 1)) return false;
  OAR_EACH (inner, body->ops) {
    oar_op_kind kind = (*inner)->def->kind;
    bool is_elementwise = kind == OAR_KIND_MAP || kind == OAR_KIND_CAST;
    if (!is_elementwise && kind != OAR_KIND_CONSTANT && !(*inner)->def->is_view) return false;
  }
  size_t bytes = 0;
  OAR_EACH (value, loop.carried) bytes += oar_byte_count(&(*value)->type);
  return bytes >= MIN_CARRIED_BYTES;
}

static bool unroll_if_short(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const oar_target *target = context;
  if (!oar_is_loop(op)) return false;
  const oar_loop loop = oar_loop_of(op);
  int64_t count = known_count(&loop);
  bool is_short = count == 0;
  if (count == loop.length && count > 0) {
    is_short = count == 1 || (target->optimize && fuses_across_iterations(op));
  }
  if (is_short) unroll(b, op, (size_t)count, outputs);
  return is_short;
}

oar_error *oar_unroll_loops_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_rewriter rewriter = {
      .rule = unroll_if_short, .context = (void *)context->target, .enters_blocks = oar_holds_loop};
  return oar_rewrite(*graph, &rewriter);
}
