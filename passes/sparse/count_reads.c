// Lowers `rows_read`, which tells a lazy optimizer the rows of a table that a step has read.
//
// The gradient's numbers cannot tell, since a row that was read may have a zero gradient. So the
// pass builds a second sum with the structure of the gradient, in which each lookup adds a positive
// number to its rows, and any other term to every row. A loop that sums the gradient gets a twin
// that sums those counts, so an iteration or a branch that does not run reads nothing.
//
// The counts are ordinary ops. They give the same result however the graph is optimized or sharded,
// and the row_updates pass makes their cost that of the lookups.
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "passes/graph/constants.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/background.h"
#include "passes/sparse/passes.h"

typedef struct {
  oar_type table;
  oar_type counts;  // A float32 column, with an element for each row of the table.
  // What a lookup adds. In a loop it grows with each iteration, so that even a lookup of the same
  // ids varies, and leaves the loop as a scatter of rows and not as a whole column.
  oar_value *increment;
  // The counts of the values that loops carry, by the address of the value.
  oar_hash_table carried_counts;
} read_counter;

static oar_value *count_reads(oar_builder *b, read_counter *self, oar_value *gradient);

static void put(oar_builder *b, oar_hash_table *table, const oar_value *key, const void *value) {
  const void *kept = oar_arena_copy(&b->graph->arena, &key, 1, sizeof(const oar_value *));
  if (kept) oar_hash_table_insert(&b->graph->arena, table, kept, sizeof(const oar_value *), value);
}

static void *find(const oar_hash_table *table, const oar_value *key) {
  return oar_hash_table_find(table, &key, sizeof(const oar_value *));
}

static bool is_like_table(const read_counter *self, const oar_value *value) {
  return oar_is_floating(value->type.dtype) && oar_same_shape(&value->type, &self->table);
}

// ---- Loops ----

// The twin of a loop carries what the loop does, then the counts of each carried table, and then
// the increment. Dead-code elimination leaves only what those counts need.
typedef struct {
  read_counter *counter;
  const oar_op *op;
  OAR_LIST(size_t) tables;  // The carried values that have counts.
} twin_loop;

static void build_twin_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  const twin_loop *twin = user;
  size_t carried = oar_loop_of(twin->op).carried.count, added = twin->tables.count + 1;
  oar_value_list own = {0};
  oar_append_values(b, &own, (oar_value_span){.items = arguments, .count = carried});
  oar_append_values(
      b, &own,
      (oar_value_span){.items = arguments + carried + added, .count = count - carried - added});
  for (size_t i = 0; i < twin->tables.count; i++) {
    put(b, &twin->counter->carried_counts, arguments[twin->tables.items[i]],
        arguments[carried + i]);
  }
  oar_value **results = oar_inline_block(b, oar_loop_body(twin->op), own.items);
  if (!results) return;
  for (size_t i = 0; i < carried; i++) oar_output(b, results[i]);

  read_counter *self = twin->counter;
  oar_value *outer_increment = self->increment;
  self->increment = arguments[carried + added - 1];
  OAR_EACH (index, twin->tables) oar_output(b, count_reads(b, self, results[*index]));
  oar_output(b, oar_add(b, self->increment, oar_scalar(b, OAR_FLOAT32, 1)));
  self->increment = outer_increment;
}

static void emit_twin_loop(oar_builder *b, read_counter *self, const oar_op *op) {
  oar_loop loop = oar_loop_of(op);
  twin_loop twin = {.counter = self, .op = op};
  oar_value_list carried = {0};
  oar_append_values(b, &carried, loop.carried);
  for (size_t i = 0; i < loop.carried.count; i++) {
    if (!is_like_table(self, loop.carried.items[i])) continue;
    OAR_PUSH(&b->graph->arena, twin.tables, i);
    OAR_PUSH(&b->graph->arena, carried, count_reads(b, self, loop.carried.items[i]));
  }
  OAR_PUSH(&b->graph->arena, carried, self->increment);
  size_t first_count = loop.carried.count;
  loop.carried = oar_span_of(carried);
  oar_value *const *outputs = oar_emit_loop(b, &loop, build_twin_body, &twin);
  for (size_t i = 0; outputs && i < twin.tables.count; i++) {
    put(b, &self->carried_counts, op->outputs[twin.tables.items[i]], outputs[first_count + i]);
  }
}

// Returns the counts of a carried value, in its loop or after it, or NULL for any other value.
static oar_value *carried_counts(oar_builder *b, read_counter *self, const oar_value *value) {
  oar_value *counts = find(&self->carried_counts, value);
  // A twin that was built in the body of an earlier loop has left the graph.
  if (counts && oar_graph_contains(b->graph, counts)) return counts;
  if (!oar_is_loop(value->op)) return NULL;
  emit_twin_loop(b, self, value->op);
  return find(&self->carried_counts, value);
}

// ---- Sums ----

// Whether an op's result has the terms of those of its inputs that are like the table, and no
// others. Loss scaling multiplies a gradient by a scalar, and `debug_nans` checks it.
static bool passes_terms_on(const read_counter *self, const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_CAST:
    case OAR_KIND_RESHAPE:
    case OAR_KIND_CHECK:
    case OAR_KIND_FENCE: return is_like_table(self, op->inputs[0]);
    case OAR_KIND_SCATTER_ADD: return oar_scatters_rows(op);
    case OAR_KIND_MAP:
      if (op->def->map == OAR_MAP_multiply) return !op->inputs[1]->type.rank;
      return op->def->map == OAR_MAP_add && is_like_table(self, op->inputs[0]) &&
             is_like_table(self, op->inputs[1]);
    default: return false;
  }
}

static oar_value *count_lookups(oar_builder *b, const read_counter *self, const oar_op *scatter) {
  oar_type column = scatter->inputs[OAR_UPDATES]->type;
  column.shape[column.rank - 1] = 1;
  oar_value *zeros = oar_filled(b, &self->counts, 0);
  oar_value *increments = oar_broadcast_to(b, self->increment, &column);
  return OAR_EMIT(b, "scatter_add", OAR_INPUTS(zeros, scatter->inputs[OAR_INDICES], increments));
}

// Returns a column that is positive in the rows that `gradient` has terms for, and 0 in the others.
static oar_value *count_reads(oar_builder *b, read_counter *self, oar_value *gradient) {
  oar_value *total = NULL;
  oar_hash_table visited = {0};
  oar_value_list terms = {0};
  OAR_PUSH(&b->graph->arena, terms, gradient);
  while (oar_builder_ok(b) && terms.count) {
    const oar_value *term = terms.items[--terms.count];
    const oar_op *op = term->op;
    if (find(&visited, term) || oar_is_zeros(term)) continue;
    put(b, &visited, term, term);

    oar_value *counts = NULL;
    if (passes_terms_on(self, op)) {
      OAR_PUSH(&b->graph->arena, terms, op->inputs[0]);
      if (oar_scatters_rows(op)) {
        counts = count_lookups(b, self, op);
      } else if (oar_is_map(op, OAR_MAP_add)) {
        OAR_PUSH(&b->graph->arena, terms, op->inputs[1]);
      }
    } else {
      counts = carried_counts(b, self, term);
      if (!counts) return oar_filled(b, &self->counts, 1);
    }
    if (counts) total = total ? oar_add(b, total, counts) : counts;
  }
  return total ? total : oar_filled(b, &self->counts, 0);
}

// ---- The pass ----

static bool lower_rows_read(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->def->kind != OAR_KIND_ROWS_READ) return false;
  read_counter counter = {.table = op->inputs[0]->type,
                          .counts = op->outputs[0]->type,
                          .increment = oar_scalar(b, OAR_FLOAT32, 1)};
  counter.counts.dtype = OAR_FLOAT32;
  oar_value *counts = count_reads(b, &counter, op->inputs[0]);
  outputs[0] = oar_greater(b, counts, oar_scalar(b, OAR_FLOAT32, 0));
  return true;
}

oar_error *oar_count_reads_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = lower_rows_read});
}
