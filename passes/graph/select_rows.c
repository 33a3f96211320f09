// Turns a choice between a tensor and a scatter into it into a choice between their rows:
//
//     where(c, new=scatter(old, i, u), old)
//       -> scatter(new, i, where(c, gather(new, i), gather(old, i)))
//
// Here c is a scalar, and `new` may be any chain of scatters and reshapes. All of the scatters can
// then work in place. Mixed precision puts such a `where` around every update.
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/scalar_maps.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// The inputs of `where`.
enum { CONDITION, IF_TRUE, IF_FALSE };

// The rewritten graph moves each update about four times as often as the `where` moves an element.
enum { COST_OF_AN_UPDATE = 4 };

typedef OAR_LIST(const oar_op *) scatter_list;

static const oar_value *under_reshapes(const oar_value *x) {
  while (x->op->def->kind == OAR_KIND_RESHAPE) x = x->op->inputs[0];
  return x;
}

// Returns the scatters that make `changed` out of `old`. The list is empty if there is no such
// chain, or if it changes too much to gain anything.
static scatter_list scatters_between(oar_arena *arena, const oar_value *old,
                                     const oar_value *changed) {
  scatter_list chain = {0};
  int64_t budget = oar_element_count(&old->type) / COST_OF_AN_UPDATE;
  old = under_reshapes(old);
  for (changed = under_reshapes(changed); changed != old;) {
    const oar_op *op = changed->op;
    if (!oar_is_scatter(op)) return (scatter_list){0};
    budget -= oar_element_count(&op->inputs[OAR_UPDATES]->type);
    if (budget < 0 || !OAR_PUSH(arena, chain, op)) return (scatter_list){0};
    changed = under_reshapes(op->inputs[OAR_INDEXED]);
  }
  return chain;
}

// Gathers from `x`, or scatters `rows` into it, where `scatter` writes.
static oar_value *index_like(oar_builder *b, const oar_op *scatter, oar_value *x, oar_value *rows) {
  oar_value *inputs[] = {oar_reshape_like(b, x, scatter->outputs[0]), scatter->inputs[OAR_INDICES],
                         rows};
  return OAR_EMIT(b, rows ? "scatter" : "gather", .inputs = inputs, .input_count = rows ? 3 : 2,
                  .attributes = scatter->attributes, .attribute_count = 1);
}

static oar_value *choose_rows(oar_builder *b, const oar_op *where, oar_value *old,
                              oar_value *changed) {
  const scatter_list chain = scatters_between(&b->graph->arena, old, changed);
  if (!chain.count) return NULL;
  oar_value_list chosen = {0};
  OAR_EACH (scatter, chain) {
    b->scope.source_info = (*scatter)->source_info;  // A gather may be the first to check indices.
    oar_value *if_true = index_like(b, *scatter, where->inputs[IF_TRUE], NULL);
    oar_value *if_false = index_like(b, *scatter, where->inputs[IF_FALSE], NULL);
    OAR_PUSH(&b->graph->arena, chosen, oar_where(b, where->inputs[CONDITION], if_true, if_false));
  }
  for (size_t i = 0; i < chosen.count && oar_builder_ok(b); i++) {
    changed = index_like(b, chain.items[i], changed, chosen.items[i]);
  }
  return oar_reshape_like(b, changed, where->outputs[0]);
}

static bool select_rows(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (op->def->kind != OAR_KIND_MAP || op->def->map != OAR_MAP_where) return false;
  oar_value *x = op->inputs[IF_TRUE], *y = op->inputs[IF_FALSE];
  if (op->inputs[CONDITION]->type.rank || !oar_same_shape(&x->type, &y->type)) return false;
  outputs[0] = choose_rows(b, op, x, y);
  if (!outputs[0]) outputs[0] = choose_rows(b, op, y, x);
  return outputs[0] != NULL;
}

oar_error *oar_select_rows_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = select_rows});
}
