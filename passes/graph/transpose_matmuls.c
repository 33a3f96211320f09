// Computes a matmul whose result is only read transposed as the transposed matmul: (x y)^T = y^T
// x^T.
//
// A weight that a model transposes gets its gradient in that form, as those of recurrent layers and
// of imported linear layers do. A matmul reads a transposed operand at little cost, and the
// optimizer then reads the gradient in order, in the matmul's epilogue.
#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/view.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

enum { MAX_TERMS = 256 };  // This bounds the recursion.

// Counts, by id, the matmuls of matrices that each value is the sum of, if nothing else reads
// those. Any other value has 0.
static int *count_terms(const oar_graph *graph, oar_arena *arena) {
  const size_t *use_counts = oar_count_uses(graph, arena);
  int *terms = OAR_NEW(arena, int, graph->value_count);
  if (arena->failed) return NULL;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    bool is_matmul = op->def->kind == OAR_KIND_MATMUL;
    if (!is_matmul && !oar_is_map(op, OAR_MAP_add)) continue;
    const oar_value *x = op->inputs[0], *y = op->inputs[1], *result = op->outputs[0];
    if (x->type.rank != 2 || y->type.rank != 2 || use_counts[result->id] != 1) continue;
    if (is_matmul) {
      terms[result->id] = 1;
    } else if (terms[x->id] && terms[y->id] && terms[x->id] + terms[y->id] <= MAX_TERMS) {
      terms[result->id] = terms[x->id] + terms[y->id];
    }
  }
  return terms;
}

static oar_value *transposed_sum(oar_builder *b, const oar_value *sum) {
  const oar_op *op = sum->op;
  oar_value *inputs[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < 2; i++) {
    inputs[i] = op->def->kind == OAR_KIND_MATMUL ? oar_swap_axes(b, op->inputs[1 - i], -2)
                                                 : transposed_sum(b, op->inputs[i]);
  }
  b->scope.source_info = op->source_info;
  return oar_emit_like(b, op, inputs);
}

// `context` says, by the index of each original op, whether it is a transpose to remove.
static bool remove_transpose(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const bool *is_removed = context;
  if (op->def->kind != OAR_KIND_TRANSPOSE || !is_removed[op->index]) return false;
  b->intercept = NULL;  // The new ops have no originals.
  outputs[0] = transposed_sum(b, op->inputs[0]);
  b->intercept = remove_transpose;
  return true;
}

static bool enters_no_block(const oar_op *op) {
  (void)op;
  return false;
}

static bool swaps_axes(const oar_op *op) {
  if (op->def->kind != OAR_KIND_TRANSPOSE || op->outputs[0]->type.rank != 2) return false;
  int order[OAR_MAX_RANK];
  oar_transpose_order(op, order);
  return order[0] == 1;
}

static oar_error *transpose_matmuls(oar_graph **graph, oar_arena *scratch) {
  const int *terms = count_terms(*graph, scratch);
  bool *is_removed = OAR_NEW(scratch, bool, (*graph)->ops.count), removes_any = false;
  if (scratch->failed) return oar_out_of_memory();
  OAR_EACH (op, (*graph)->ops) {
    is_removed[(*op)->index] = swaps_axes(*op) && terms[(*op)->inputs[0]->id];
    removes_any |= is_removed[(*op)->index];
  }
  if (!removes_any) return NULL;
  const oar_rewriter rewriter = {
      .rule = remove_transpose, .context = is_removed, .enters_blocks = enters_no_block};
  return oar_rewrite_and_replace(graph, &rewriter);
}

oar_error *oar_transpose_matmuls_pass(oar_graph **graph, const oar_pass_context *context) {
  if (!context->target->fusion.matmul_epilogues) return NULL;
  oar_arena scratch = {0};
  oar_error *error = transpose_matmuls(graph, &scratch);
  oar_arena_free(&scratch);
  return error;
}
