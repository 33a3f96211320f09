// Confines elementwise work around a scatter to the rows that it touches, so that it can work in
// place. Mixed precision puts a `where` on a scalar around every update:
//
//     where(c, new=scatter(old, i, u), old)
//       -> scatter(new, i, where(c, gather(new, i), gather(old, i)))
//
// Here `new` may be any chain of scatters and reshapes. A scatter_add of a half type is between
// casts, and sums each row's updates at the last position that names the row:
//
//     cast(scatter_add(cast(x), i, u))
//       -> scatter(x, i, cast(scatter_add(cast(gather(x, i)), last_occurrence(i), u)))
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "passes/graph/match.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/scatter_indices.h"

// The inputs of `where`.
enum { CONDITION, IF_TRUE, IF_FALSE };

// The rewritten graph moves each update about four times as often as the original moves an element.
enum { COST_OF_AN_UPDATE = 4 };

typedef OAR_LIST(const oar_op *) scatter_list;

// Returns the scatters that make `changed` out of `old`. The list is empty if there is no such
// chain, or if it changes too much to gain anything.
static scatter_list scatters_between(oar_arena *arena, const oar_value *old,
                                     const oar_value *changed) {
  scatter_list chain = {0};
  int64_t budget = oar_element_count(&old->type) / COST_OF_AN_UPDATE;
  old = oar_under_reshapes(old);
  for (changed = oar_under_reshapes(changed); changed != old;) {
    const oar_op *op = changed->op;
    if (!oar_is_scatter(op)) return (scatter_list){0};
    budget -= oar_element_count(&op->inputs[OAR_UPDATES]->type);
    if (budget < 0 || !OAR_PUSH(arena, chain, op)) return (scatter_list){0};
    changed = oar_under_reshapes(op->inputs[OAR_INDEXED]);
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

static oar_value *choose_either_way(oar_builder *b, const oar_match *m) {
  if (m->op->inputs[CONDITION]->type.rank || !oar_same_shape(&m->x->type, &m->y->type)) return NULL;
  oar_value *chosen = choose_rows(b, m->op, m->x, m->y);
  return chosen ? chosen : choose_rows(b, m->op, m->y, m->x);
}

static oar_value *widen_rows(oar_builder *b, const oar_match *m) {
  const oar_op *sum = m->y->op;
  oar_value *indices = sum->inputs[OAR_INDICES], *updates = sum->inputs[OAR_UPDATES];
  oar_dtype dtype = m->x->type.dtype;
  int64_t elements = oar_element_count(&updates->type);
  bool is_few = elements && elements <= oar_element_count(&m->x->type) / COST_OF_AN_UPDATE;
  bool is_round_trip = oar_is_half(dtype) && updates->type.dtype == OAR_FLOAT32 &&
                       m->op->outputs[0]->type.dtype == dtype;
  if (!is_few || !is_round_trip || oar_element_count(&indices->type) > OAR_MAX_LISTED_INDICES)
    return NULL;

  const oar_axis_extents x = oar_indexed_extents(sum);
  const int64_t count = oar_element_count(&indices->type), shape[] = {x.outer, count, x.inner};
  oar_value *rows = oar_cast(b, index_like(b, sum, m->x, NULL), updates->type.dtype);
  rows = oar_reshape_to(b, rows, 3, shape);
  oar_value *positions =
      OAR_EMIT(b, "last_occurrence", OAR_INPUTS(oar_flat_indices(b, sum, indices)));
  rows =
      OAR_EMIT(b, "scatter_add", OAR_INPUTS(rows, positions, oar_reshape_to(b, updates, 3, shape)),
               OAR_ATTRIBUTES(OAR_INT("axis", 1)));
  rows = oar_reshape_like(b, oar_cast(b, rows, dtype), updates);
  return rows ? index_like(b, sum, m->x, rows) : NULL;
}

static bool select_rows(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  static const oar_pattern_rule rules[] = {{"where(_, x, y)", choose_either_way},
                                           {"cast(y=scatter_add(cast(x)))", widen_rows}};
  return oar_apply_rules(b, rules, OAR_COUNT(rules), op, outputs);
}

oar_error *oar_select_rows_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = select_rows});
}
