// Finds the ops that work on the logits' rows, and emits them again for one strip of those rows. In
// a strip every value is a matrix, [rows, columns], whatever axes the whole value has.
#include "passes/parallel/strip_mine.h"

#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/summation.h"
#include "ops/primitive/view.h"
#include "passes/graph/constants.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/parallel/sharding.h"

// Each strip reads the weight twice and adds to its gradient, which fewer rows would not repay.
enum { FEWEST_ROWS = 256 };

// How a value depends on the logits.
typedef enum {
  INDEPENDENT,
  BY_ROWS,     // Each of its rows comes from the same row of the logits.
  TRANSPOSED,  // It is the transpose of such a matrix.
  SUMMED,      // It is a sum with a term from each row.
  ENTANGLED,   // It needs all the rows.
} dependence;

typedef struct {
  const oar_graph *graph;
  oar_arena arena;
  const oar_op *logits;  // The matmul.
  int64_t rows, classes, strip_rows;

  dependence *dependences;       // By value id.
  bool *is_needed;               // By op index: the op is in the loop, or the loop depends on it.
  OAR_LIST(const oar_op *) ops;  // Those in the loop.
  OAR_LIST(const oar_value *) sums, stacked;  // Their results that other ops read.

  // The rest serves to build the new graph.
  oar_builder *b;
  oar_value **copies;  // By value id.
  oar_value **strip;   // By value id: the current strip's rows, or its term of a sum.
  oar_value *indices;  // Those of the current strip's rows.
} strip_miner;

static int64_t count_of(const oar_value *value) { return oar_element_count(&value->type); }

static bool is_wide(const strip_miner *self, const oar_value *value) {
  return count_of(value) >= self->rows * self->classes;
}

// ---- Which ops work row by row ------------------------------------------------------------------

static int64_t strip_rows_for(const oar_op *op, const oar_target *target) {
  // A layer that is merely wide widens its input less than this.
  enum { LEAST_WIDENING = 8 };
  if (op->def->kind != OAR_KIND_MATMUL || op->inputs[1]->type.rank != 2) return 0;
  const int64_t *weight = op->inputs[1]->type.shape;
  if (!target->strip_elements || !weight[0] || weight[1] < LEAST_WIDENING * weight[0]) return 0;
  int64_t rows = count_of(op->outputs[0]) / weight[1];
  int64_t strips = rows / oar_max(FEWEST_ROWS, target->strip_elements / weight[1]);
  if (strips < 2) return 0;
  // The strips' sums are added in one chain. Strips that leave no remainder save a second body.
  strips = oar_min(strips, OAR_LONGEST_PLAIN_SUM - 1);
  for (int64_t fewer = strips; 3 * fewer >= 2 * strips && fewer >= 2; fewer--) {
    if (rows % fewer == 0) return rows / fewer;
  }
  return oar_ceil_div(rows, strips);
}

// How many of a tensor's last axes are its columns. Returns -1 unless the others are the rows, and
// at most one of these is longer than 1.
static int column_axes(const strip_miner *self, const oar_type *type) {
  int axis = 0;
  while (axis < type->rank && oar_product(type->shape, axis) < self->rows) axis++;
  int long_axes = 0;
  for (int i = axis; i < type->rank; i++) long_axes += type->shape[i] != 1;
  return oar_product(type->shape, axis) == self->rows && long_axes <= 1 ? type->rank - axis : -1;
}

// The elements in a tensor's last `axes` axes, as far as it has those.
static int64_t count_in_last(const oar_type *type, int axes) {
  axes = (int)oar_min(axes, type->rank);
  return oar_product(type->shape + type->rank - axes, axes);
}

static dependence dependence_of(const strip_miner *self, const oar_value *value) {
  return value ? self->dependences[value->id] : INDEPENDENT;
}

static bool is_elementwise_on_rows(const strip_miner *self, const oar_op *op) {
  if (!oar_is_elementwise(op) && op->def->kind != OAR_KIND_BROADCAST) return false;
  int axes = column_axes(self, &op->outputs[0]->type);
  for (size_t i = 0; axes >= 0 && i < op->input_count; i++) {
    const oar_value *x = op->inputs[i];
    if (dependence_of(self, x) == INDEPENDENT) continue;
    bool has_all_rows = count_of(x) == self->rows * count_in_last(&x->type, axes);
    if (dependence_of(self, x) != BY_ROWS || !has_all_rows) return false;
  }
  return axes >= 0;
}

static dependence through_reduction(const strip_miner *self, const oar_op *op) {
  int axes = column_axes(self, &op->inputs[0]->type);
  if (axes < 0 || dependence_of(self, op->inputs[0]) != BY_ROWS) return ENTANGLED;
  const oar_type kept = oar_reduction_kept_type(op);
  int64_t kept_rows = oar_product(kept.shape, kept.rank - axes);
  if (kept_rows == self->rows) return BY_ROWS;
  return kept_rows == 1 && op->def->map == OAR_MAP_add ? SUMMED : ENTANGLED;
}

static dependence through_matmul(const strip_miner *self, const oar_op *op) {
  const oar_value *left = op->inputs[0], *right = op->inputs[1];
  dependence of_left = dependence_of(self, left), of_right = dependence_of(self, right);
  if (right->type.rank != 2) return ENTANGLED;
  if (of_left == BY_ROWS && of_right == INDEPENDENT) {
    return count_of(left) == self->rows * right->type.shape[0] ? BY_ROWS : ENTANGLED;
  }
  bool contracts_rows = left->type.rank == 2 && right->type.shape[0] == self->rows;
  bool has_rows = (of_left == INDEPENDENT || of_left == TRANSPOSED) &&
                  (of_right == INDEPENDENT || of_right == BY_ROWS);
  return contracts_rows && has_rows ? SUMMED : ENTANGLED;
}

static bool transposes_matrix(const oar_op *op) {
  if (op->def->kind != OAR_KIND_TRANSPOSE || op->inputs[0]->type.rank != 2) return false;
  int order[2];
  oar_transpose_order(op, order);
  return order[0] == 1;
}

static dependence through(const strip_miner *self, const oar_op *op) {
  bool depends = false;
  for (size_t i = 0; i < op->input_count; i++) {
    depends |= dependence_of(self, op->inputs[i]) != INDEPENDENT;
  }
  if (!depends) return op == self->logits ? BY_ROWS : INDEPENDENT;
  if (op->def->kind == OAR_KIND_MATMUL) return through_matmul(self, op);
  if (op->def->kind == OAR_KIND_REDUCE) return through_reduction(self, op);
  if (is_elementwise_on_rows(self, op)) return BY_ROWS;
  if (dependence_of(self, op->inputs[0]) != BY_ROWS) return ENTANGLED;
  if (op->def->kind == OAR_KIND_RESHAPE) return BY_ROWS;
  bool is_transposed = transposes_matrix(op) && op->inputs[0]->type.shape[0] == self->rows;
  return is_transposed && is_wide(self, op->inputs[0]) ? TRANSPOSED : ENTANGLED;
}

// Whether a value would store as much as the logits if it left the loop.
static bool is_like_logits(const strip_miner *self, const oar_value *value) {
  dependence own = dependence_of(self, value);
  return (own == BY_ROWS || own == TRANSPOSED) && is_wide(self, value);
}

static bool reads_logits(const strip_miner *self, const oar_op *op) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (is_like_logits(self, op->inputs[i])) return true;
  }
  return false;
}

// All replicas must issue their all-reduces in one order, and a user's callbacks may have effects.
static bool must_keep_its_place(const oar_op *op) {
  return op->def->kind == OAR_KIND_ALL_REDUCE || op->def->kind == OAR_KIND_HOST;
}

// The loop takes the readers of such values, and what lies between the logits and those. The other
// ops that it depends on must come before it, so the later ones move. Returns whether all can.
static bool find_loop(strip_miner *self) {
  const oar_graph *graph = self->graph;
  OAR_EACH (op, graph->ops) {
    dependence own = through(self, *op);
    for (size_t i = 0; i < (*op)->output_count; i++) self->dependences[(*op)->outputs[i]->id] = own;
  }
  bool has_softmax = false;
  for (size_t index = graph->ops.count; index-- > self->logits->index;) {
    const oar_op *op = graph->ops.items[index];
    self->is_needed[index] |= reads_logits(self, op);
    if (!self->is_needed[index]) continue;
    if (through(self, op) == ENTANGLED || oar_is_or_holds(op, must_keep_its_place)) return false;
    has_softmax |= op->def->kind == OAR_KIND_REDUCE && op->def->map == OAR_MAP_maximum;
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) self->is_needed[op->inputs[i]->op->index] = true;
    }
  }
  OAR_EACH (result, graph->results) {
    if (is_like_logits(self, *result)) return false;
  }
  return has_softmax;
}

static bool is_in_loop(const strip_miner *self, const oar_op *op) {
  return self->is_needed[op->index] && dependence_of(self, op->outputs[0]) != INDEPENDENT;
}

// Lists the loop's ops, and their results that outlive it.
static void list_loop(strip_miner *self) {
  size_t *uses = oar_count_uses(self->graph, &self->arena);
  if (!uses) return;
  OAR_EACH (op, self->graph->ops) {
    if (!is_in_loop(self, *op)) continue;
    OAR_PUSH(&self->arena, self->ops, *op);
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i]) uses[(*op)->inputs[i]->id]--;
    }
  }
  OAR_EACH (op, self->ops) {
    const oar_value *output = (*op)->outputs[0];
    if (dependence_of(self, output) == SUMMED) {
      OAR_PUSH(&self->arena, self->sums, output);
    } else if (uses[output->id]) {
      OAR_PUSH(&self->arena, self->stacked, output);
    }
  }
}

// ---- One strip ----------------------------------------------------------------------------------

static oar_value *as_matrix(oar_builder *b, oar_value *x, int64_t rows) {
  return x ? oar_reshape_to(b, x, 2, (int64_t[]){rows, count_of(x) / rows}) : NULL;
}

static oar_value *count_up_to(oar_builder *b, int64_t count) {
  return OAR_EMIT(b, "arange", OAR_ATTRIBUTES(OAR_INT("start", count)));
}

static oar_value *take_strip(const strip_miner *self, oar_value *whole) {
  return OAR_EMIT(self->b, "gather",
                  OAR_INPUTS(as_matrix(self->b, whole, self->rows), self->indices));
}

static oar_value *rows_of(strip_miner *self, const oar_value *value);

// An operand of an elementwise op. It has one row if it is the same for all.
static oar_value *operand_of(strip_miner *self, const oar_op *op, const oar_value *x) {
  oar_type whole = op->outputs[0]->type;
  int axes = column_axes(self, &whole);
  int64_t columns = count_in_last(&x->type, axes);
  if (count_of(x) == self->rows * columns) return rows_of(self, x);
  oar_value *copy = self->copies[x->id];
  if (count_of(x) == columns) return x->type.rank ? as_matrix(self->b, copy, 1) : copy;

  // Several rows share each of the operand's, as the positions of a sample share its mask.
  oar_builder *b = self->b;
  int64_t own_rows = count_of(x) / columns;
  oar_value *numbers =
      oar_reshape_to(b, count_up_to(b, own_rows), x->type.rank - axes, x->type.shape);
  whole.rank -= axes;
  numbers = take_strip(self, oar_broadcast_to(b, numbers, &whole));
  oar_value *rows = OAR_EMIT(b, "gather", OAR_INPUTS(as_matrix(b, copy, own_rows), numbers));
  return as_matrix(b, rows, count_of(self->indices));
}

static oar_value *emit_elementwise(strip_miner *self, const oar_op *op) {
  oar_builder *b = self->b;
  oar_value *result = NULL;
  if (op->def->kind == OAR_KIND_BROADCAST) {
    result = operand_of(self, op, op->inputs[0]);
  } else {
    oar_op *copy = oar_pending_copy(b, op, op->inputs);
    for (size_t i = 0; copy && i < op->input_count; i++) {
      if (op->inputs[i]) copy->inputs[i] = operand_of(self, op, op->inputs[i]);
    }
    if (oar_builder_ok(b)) oar_op_add(b, copy);
    result = oar_builder_output(b, 0);
  }
  if (!oar_builder_ok(b)) return NULL;
  const oar_type type = {.rank = 2,
                         .shape = {count_of(self->indices), count_of(op->outputs[0]) / self->rows}};
  return oar_broadcast_to(b, result, &type);
}

// The strip's rows of a value. A wide one that is cheap to compute, such as the labels' one-hot
// rows, is computed for each strip. So is a cast, which a matmul may then do without.
static oar_value *rows_of(strip_miner *self, const oar_value *value) {
  oar_value **rows = &self->strip[value->id];
  const oar_op *op = value->op;
  if (*rows) return *rows;
  if (op->def->kind == OAR_KIND_RESHAPE) return *rows = rows_of(self, op->inputs[0]);
  bool is_cheap = is_wide(self, value) || op->def->kind == OAR_KIND_CAST;
  if (is_cheap && is_elementwise_on_rows(self, op)) return *rows = emit_elementwise(self, op);
  return *rows = take_strip(self, self->copies[value->id]);
}

// The strip's columns of a matrix that has a column for each row of the logits.
static oar_value *columns_of(strip_miner *self, const oar_value *value) {
  const oar_op *op = value->op;
  if (op->def->kind == OAR_KIND_CAST)
    return oar_cast_like(self->b, columns_of(self, op->inputs[0]), value);
  oar_value *rows = transposes_matrix(op)
                        ? rows_of(self, op->inputs[0])
                        : take_strip(self, oar_swap_axes(self->b, self->copies[value->id], -2));
  return oar_swap_axes(self->b, rows, -2);
}

static oar_value *emit_op(strip_miner *self, const oar_op *op) {
  oar_builder *b = self->b;
  const oar_value *x = op->inputs[0], *result = op->outputs[0];
  bool is_sum = dependence_of(self, result) == SUMMED;
  switch (op->def->kind) {
    case OAR_KIND_TRANSPOSE: return NULL;  // Its readers call columns_of().
    case OAR_KIND_RESHAPE: return rows_of(self, x);
    case OAR_KIND_MATMUL: {
      oar_value *left = is_sum ? columns_of(self, x) : rows_of(self, x);
      const oar_value *right = op->inputs[1];
      return OAR_EMIT(b, op->def->type,
                      OAR_INPUTS(left, is_sum ? rows_of(self, right) : self->copies[right->id]));
    }
    case OAR_KIND_REDUCE: {
      oar_value *rows = rows_of(self, x);
      if (count_of(result) == (is_sum ? 1 : self->rows))
        rows = oar_reduce(b, oar_reduction_type(op), rows, 1);
      return is_sum ? oar_reduce(b, "sum", rows, 0) : rows;
    }
    default: return emit_elementwise(self, op);
  }
}

// Emits the loop's ops for `count` rows, from the one that an int64 scalar gives on, and adds their
// terms to `totals`.
static void emit_strip(strip_miner *self, oar_value *first, int64_t count, oar_value **totals) {
  oar_builder *b = self->b;
  memset(self->strip, 0, self->graph->value_count * sizeof(oar_value *));
  self->indices = oar_add(b, count_up_to(b, count), first);
  if (!oar_builder_ok(b)) return;
  OAR_EACH (op, self->ops) {
    const oar_value *output = (*op)->outputs[0];
    b->scope.source_info = (*op)->source_info;
    oar_value *result = self->strip[output->id] = emit_op(self, *op);
    if (!oar_builder_ok(b)) return;
    if (dependence_of(self, output) != SUMMED) continue;
    *totals = oar_add(b, *totals, oar_reshape_to(b, result, output->type.rank, output->type.shape));
    totals++;
  }
}

// ---- The loop -----------------------------------------------------------------------------------

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  strip_miner *self = user;
  oar_value **totals = oar_arena_copy(&b->graph->arena, arguments, count, sizeof(oar_value *));
  if (!totals) return;
  oar_value *position = arguments[self->sums.count];
  emit_strip(self, oar_mul(b, position, oar_int64(b, self->strip_rows)), self->strip_rows, totals);
  for (size_t i = 0; i < self->sums.count; i++) oar_output(b, totals[i]);
  OAR_EACH (value, self->stacked) oar_output(b, self->strip[(*value)->id]);
}

// Emits the loop, and then one more strip for the rows that remain.
static void emit_loop(strip_miner *self) {
  oar_builder *b = self->b;
  size_t sums = self->sums.count;
  int64_t length = self->rows / self->strip_rows, looped = length * self->strip_rows;
  b->scope = (oar_scope){.source_info = self->logits->source_info, .depth = 1};
  oar_value **totals = OAR_NEW(&b->graph->arena, oar_value *, sums + 1);
  if (!totals) return;
  for (size_t i = 0; i < sums; i++) totals[i] = oar_filled(b, &self->sums.items[i]->type, 0);
  oar_value *positions = count_up_to(b, length);
  const oar_loop loop = {.length = length,
                         .carried = {.items = totals, .count = sums},
                         .scanned = {.items = &positions, .count = 1}};
  oar_value *const *outputs = oar_emit_loop(b, &loop, build_body, self);
  if (!outputs) return;

  memcpy(totals, outputs, sums * sizeof(oar_value *));
  if (looped < self->rows) emit_strip(self, oar_int64(b, looped), self->rows - looped, totals);
  for (size_t i = 0; i < sums; i++) self->copies[self->sums.items[i]->id] = totals[i];
  for (size_t i = 0; i < self->stacked.count; i++) {
    const oar_value *value = self->stacked.items[i];
    oar_value *rows = as_matrix(b, outputs[sums + i], looped);
    if (looped < self->rows) rows = oar_concat_pair(b, rows, self->strip[value->id], 0);
    self->copies[value->id] = oar_reshape_to(b, rows, value->type.rank, value->type.shape);
  }
}

static void build_graph(oar_builder *b, void *context) {
  strip_miner *self = context;
  self->b = b;
  for (int is_after_loop = 0; is_after_loop <= 1; is_after_loop++) {
    if (is_after_loop && oar_builder_ok(b)) emit_loop(self);
    OAR_EACH (op, self->graph->ops) {
      bool follows = (*op)->index > self->logits->index && !self->is_needed[(*op)->index];
      if (follows != is_after_loop || is_in_loop(self, *op) || !oar_builder_ok(b)) continue;
      oar_copy_op(b, *op, self->copies);
    }
  }
  oar_copy_names_and_results(b->graph, self->graph, self->copies);
}

// ---- The pass -----------------------------------------------------------------------------------

static oar_error *strip_mine(oar_graph **graph, const oar_op *logits, int64_t strip_rows) {
  strip_miner self = {.graph = *graph,
                      .logits = logits,
                      .classes = logits->inputs[1]->type.shape[1],
                      .strip_rows = strip_rows};
  self.rows = count_of(logits->outputs[0]) / self.classes;
  self.dependences = OAR_NEW(&self.arena, dependence, self.graph->value_count);
  self.is_needed = OAR_NEW(&self.arena, bool, self.graph->ops.count);
  self.copies = OAR_NEW(&self.arena, oar_value *, self.graph->value_count);
  self.strip = OAR_NEW(&self.arena, oar_value *, self.graph->value_count);
  if (!self.arena.failed && find_loop(&self)) list_loop(&self);

  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = build_graph, .context = &self};
  oar_error *error = self.arena.failed ? oar_out_of_memory() : NULL;
  if (!error && self.ops.count) error = oar_rewrite_and_replace(graph, &rewriter);
  oar_arena_free(&self.arena);
  return error;
}

bool oar_may_strip_mine(const oar_graph *graph, const oar_pass_context *context) {
  OAR_EACH (op, graph->ops) {
    if (strip_rows_for(*op, context->target)) return context->target->optimize;
  }
  return false;
}

// The ops before a matmul keep their indices, so the search goes on from there in the new graph.
oar_error *oar_strip_mine_pass(oar_graph **graph, const oar_pass_context *context) {
  for (size_t index = 0; index < (*graph)->ops.count; index++) {
    const oar_op *op = (*graph)->ops.items[index];
    int64_t strip_rows = strip_rows_for(op, context->target);
    if (strip_rows) OAR_TRY(strip_mine(graph, op, strip_rows));
  }
  return NULL;
}
