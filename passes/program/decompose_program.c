// oar_program_decompose(): a copy of a program with some or all of its composites decomposed.
//
// Unlike the result of the decompose pass, this program may still be built on, differentiated and
// saved. So a decomposition must leave the flow of gradients as it was.
#include <string.h>

#include "base/suggest.h"
#include "framework/ir/emit.h"
#include "framework/optimizers/lazy.h"
#include "passes/graph/effects.h"
#include "passes/program/rewrite_program.h"

// The op types to decompose.
typedef struct {
  const char *const *types;  // NULL for all composites.
  size_t count;
} type_selection;

static bool is_selected(const type_selection *selection, const oar_op *op) {
  // A `recompute` op and a sparse lookup stay unless they are named, since they are marks for a
  // later backward pass and a later optimizer.
  if (!selection->types) return !op->def->recomputes && !oar_is_sparse_lookup(op);
  for (size_t i = 0; i < selection->count; i++) {
    if (strcmp(selection->types[i], op->def->type) == 0) return true;
  }
  return false;
}

// Returns whether the op stops a gradient that could otherwise reach one of its inputs.
static bool stops_gradients(const oar_op *op) {
  if (!op->def->no_gradient) return false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && oar_is_floating(op->inputs[i]->type.dtype)) return true;
  }
  return false;
}

static bool decompose_if_selected(oar_builder *b, const oar_op *op, oar_value **outputs,
                                  void *context) {
  if (!oar_is_composite(op->def) || !is_selected(context, op)) return false;
  size_t first_new_op = b->graph->ops.count;
  oar_emit_decomposition(b, op, outputs);
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (stops_gradients(op) && oar_is_floating(outputs[i]->type.dtype)) {
      outputs[i] = oar_stop_gradient(b, outputs[i]);
    } else if (outputs[i]->op->index < first_new_op) {
      // The decomposition passed a value through. An identity keeps the two gradients apart.
      outputs[i] = oar_identity(b, outputs[i]);
    }
  }
  return true;
}

// The blocks of a `vjp` op are left alone. It stands for the gradients of its ops as they were when
// it was appended, and a composite's own VJP may differ from its decomposition's.
static bool is_not_vjp(const oar_op *op) { return op->def->kind != OAR_KIND_VJP; }

static void keep_named_and_effects(const oar_graph *graph, bool *needed, bool *live,
                                   void *context) {
  oar_keep_named(graph, needed, live, context);
  OAR_EACH (op, graph->ops) live[(*op)->index] = oar_is_effect(*op);
}

static oar_error *unknown_type(const oar_op_registry *registry, const char *type) {
  oar_suggestion suggestion = {.name = type};
  for (size_t i = 0; registry->at(i); i++) {
    const oar_op_def *def = registry->at(i);
    if (oar_is_public(def)) oar_suggestion_consider(&suggestion, def->type);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown op type \"%s\"%s", type,
                    oar_suggestion_phrase(&suggestion).text);
}

static oar_error *require_composite(const oar_op_registry *registry, const char *type) {
  if (!type) return oar_errorf(OAR_ERROR_ARGUMENT, "an op type is NULL");
  const oar_op_def *def = registry->find(type);
  if (!def) return unknown_type(registry, type);
  if (oar_is_composite(def)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "%s is a primitive, with no decomposition", type);
}

oar_error *oar_program_decompose(const oar_program *program, const char *const *types,
                                 size_t type_count, oar_program **result) {
  *result = NULL;
  for (size_t i = 0; types && i < type_count; i++) {
    OAR_TRY(require_composite(program->graph->registry, types[i]));
  }
  type_selection selection = {.types = types, .count = type_count};
  const oar_rewriter rewriters[] = {
      {.mark_roots = keep_named_and_effects,
       .rule = decompose_if_selected,
       .context = &selection,
       .enters_blocks = is_not_vjp},
      {.mark_roots = keep_named_and_effects},  // Removes the decompositions' dead ops.
  };
  return oar_rewrite_program(program, rewriters, OAR_COUNT(rewriters), result);
}
