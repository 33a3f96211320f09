// Adds up the gradients of gathers and slices in one buffer, with no dense tensor for each term:
//
//     x + scatter_add(zeros, i, r) + unslice(s)
//
//     scatter_add(x, concat(i, the indices of the slice), concat(r, s))
//
// The pass copies the graph, and keeps each sum as a dense part and a list of sparse terms
// (sparse_term.h). It builds the sum once another kind of op reads it, or once the terms are as
// large as the tensor. So a scatter never costs much more than its terms, and the terms that wait
// never hold much more memory than the tensor. In a loop's body, `x` is the carried accumulator,
// and the scheduler runs the scatter in place.
#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/map.h"
#include "passes/graph/constants.h"
#include "passes/graph/rewrite.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/sparse_term.h"

typedef struct {
  oar_value *dense;  // NULL for zeros.
  oar_sparse_terms terms;
  int64_t term_elements;
  bool can_fail;  // Some term has indices that may be out of range.
} sparse_sum;

// The copying of a graph, or of one loop's body. The tables are indexed by the original's ids.
typedef struct {
  oar_builder *b;
  const size_t *use_counts;
  oar_value **copies;                    // NULL for a sum that has not been built.
  sparse_sum **sums;                     // NULL for a value with no sparse terms.
  OAR_LIST(const oar_value *) fallible;  // The sums that can fail, since the last all-reduce.
} scope;

static scope open_scope(oar_builder *b, size_t value_count, const size_t *use_counts) {
  return (scope){.b = b,
                 .use_counts = use_counts,
                 .copies = OAR_NEW(&b->graph->arena, oar_value *, value_count),
                 .sums = OAR_NEW(&b->graph->arena, sparse_sum *, value_count)};
}

// ---- Sums ----

static void push_term(scope *s, sparse_sum *sum, const oar_sparse_term *term) {
  OAR_PUSH(&s->b->graph->arena, sum->terms, *term);
  sum->term_elements += term->extents.outer * term->count * term->extents.inner;
  if (term->scatter) sum->can_fail = true;
}

static void record_sum(scope *s, const oar_value *value, sparse_sum sum) {
  s->sums[value->id] = oar_arena_copy(&s->b->graph->arena, &sum, 1, sizeof sum);
  if (sum.can_fail) OAR_PUSH(&s->b->graph->arena, s->fallible, value);
}

// Returns a value's copy, and builds it first if it is a sum.
static oar_value *built(scope *s, const oar_value *value) {
  const sparse_sum *sum = s->sums[value->id];
  if (s->copies[value->id] || !sum) return s->copies[value->id];
  s->b->scope.source_info = value->op->source_info;
  oar_value *x = sum->dense ? sum->dense : oar_filled(s->b, &value->type, 0);
  return s->copies[value->id] = oar_add_sparse_terms(s->b, x, sum->terms);
}

// Builds a sum, which is a dense value from then on.
static void close_sum(scope *s, const oar_value *value) {
  built(s, value);
  s->sums[value->id] = NULL;
}

// Whether a reader may take over a value's terms. With several readers, each would repeat the work.
static bool offers_terms(const scope *s, const oar_value *value) {
  const sparse_sum *sum = s->sums[value->id];
  return sum && (s->use_counts[value->id] == 1 || (!sum->dense && sum->terms.count == 1));
}

// Returns a value as a sum that the caller may add to.
static sparse_sum take_sum(scope *s, const oar_value *value) {
  if (!offers_terms(s, value)) return (sparse_sum){.dense = built(s, value)};
  const sparse_sum *sum = s->sums[value->id];
  if (s->use_counts[value->id] == 1) {
    s->sums[value->id] = NULL;
    return *sum;
  }
  sparse_sum copy = {0};
  push_term(s, &copy, sum->terms.items);
  return copy;
}

// A scatter_add of a half type would round its sum at each term.
static bool adds_sparse_terms(const scope *s, const oar_op *op) {
  if (!oar_is_map(op, OAR_MAP_add)) return false;
  const oar_value *x = op->inputs[0], *y = op->inputs[1];
  if (oar_is_half(x->type.dtype) || !oar_same_shape(&x->type, &y->type)) return false;
  return offers_terms(s, x) || offers_terms(s, y);
}

static void add_sums(scope *s, const oar_op *op) {
  sparse_sum x = take_sum(s, op->inputs[0]), y = take_sum(s, op->inputs[1]);
  // Appending the shorter list keeps the planning time near linear, however the sum is nested.
  sparse_sum sum = x.terms.count >= y.terms.count ? x : y;
  const oar_sparse_terms shorter = x.terms.count >= y.terms.count ? y.terms : x.terms;
  OAR_EACH (term, shorter) push_term(s, &sum, term);
  s->b->scope.source_info = op->source_info;
  sum.dense = x.dense ? x.dense : y.dense;
  if (x.dense && y.dense) sum.dense = oar_add(s->b, x.dense, y.dense);

  const oar_value *result = op->outputs[0];
  record_sum(s, result, sum);
  if (sum.term_elements >= oar_element_count(&result->type)) close_sum(s, result);
}

// Notes the terms of an op's result, once the op has been copied. If a sum takes them over, that
// copy is dead.
static void find_terms(scope *s, const oar_op *op) {
  const oar_op *copy = s->copies[op->outputs[0]->id]->op;
  const oar_value *input = op->inputs[0];
  sparse_sum sum = {0};
  if (offers_terms(s, input) && !s->sums[input->id]->dense) {
    const oar_sparse_terms terms = s->sums[input->id]->terms;
    for (size_t i = 0; i < terms.count; i++) {
      oar_sparse_term term = terms.items[i];
      if (!oar_move_sparse_term(s->b, copy, &term)) break;
      push_term(s, &sum, &term);
    }
    if (sum.terms.count < terms.count) sum = (sparse_sum){0};
  }
  oar_sparse_term own;
  if (!sum.terms.count && oar_sparse_term_of(s->b, copy, &own)) push_term(s, &sum, &own);
  if (sum.terms.count) record_sum(s, op->outputs[0], sum);
}

// ---- Copying ----

static void copy_ops(scope *s, oar_op *const *ops, size_t count);

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const oar_subgraph *body = user;
  scope s = open_scope(b, body->value_count, oar_count_block_uses(body, &b->graph->arena));
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < body->arguments.count; i++) {
    s.copies[body->arguments.items[i]->id] = arguments[i];
  }
  copy_ops(&s, body->ops.items, body->ops.count);
  OAR_EACH (result, body->results) oar_output(b, built(&s, *result));
}

static void copy_loop(scope *s, const oar_op *op) {
  oar_op *copy = oar_pending_copy(s->b, op, op->inputs);
  if (!copy) return;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i]) copy->inputs[i] = s->copies[op->inputs[i]->id];
  }
  const oar_loop loop = oar_loop_of(copy);
  s->b->scope.source_info = op->source_info;
  oar_value *const *outputs = oar_emit_loop(s->b, &loop, build_body, (void *)oar_loop_body(op));
  for (size_t i = 0; outputs && i < op->output_count; i++) {
    s->copies[op->outputs[i]->id] = outputs[i];
  }
}

static void copy_ops(scope *s, oar_op *const *ops, size_t count) {
  for (size_t index = 0; index < count && oar_builder_ok(s->b); index++) {
    const oar_op *op = ops[index];
    if (adds_sparse_terms(s, op)) {
      add_sums(s, op);
      continue;
    }
    // Replicas learn of each other's faults at an all-reduce, so no scatter may move past one.
    while (op->def->kind == OAR_KIND_ALL_REDUCE && s->fallible.count) {
      close_sum(s, s->fallible.items[--s->fallible.count]);
    }
    for (size_t i = 0; i < op->input_count; i++) {
      if (op->inputs[i]) built(s, op->inputs[i]);
    }
    if (oar_is_loop(op)) {
      copy_loop(s, op);
      continue;
    }
    oar_copy_op(s->b, op, s->copies);
    bool may_have_terms = op->output_count == 1 && op->input_count && op->inputs[0];
    if (may_have_terms && oar_builder_ok(s->b)) find_terms(s, op);
  }
}

static void copy_graph(oar_builder *b, void *context) {
  const oar_graph *graph = context;
  scope s = open_scope(b, graph->value_count, oar_count_uses(graph, &b->graph->arena));
  if (!oar_builder_ok(b)) return;
  copy_ops(&s, graph->ops.items, graph->ops.count);
  OAR_EACH (result, graph->results) built(&s, *result);
  if (oar_builder_ok(b)) oar_copy_names_and_results(b->graph, graph, s.copies);
}

oar_error *oar_accumulate_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .finish = copy_graph, .context = *graph};
  return oar_rewrite_and_replace(graph, &rewriter);
}
