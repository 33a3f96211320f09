// Replaces composites by their decompositions: all of them, down to primitives, or some types.
#include "base/suggest.h"
#include "framework/ir/widening.h"
#include "ops/primitive/reduction.h"
#include "passes/graph/rewrite.h"

static bool decompose(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  if (!oar_is_composite(op->def)) return false;
  oar_emit_decomposition(b, op, outputs);
  return true;
}

// Sums get their wide type here, before replicas take shares of them, so that no share is rounded.
static oar_value *widened_sum(oar_builder *b, const oar_op *op) {
  if (op->def->kind == OAR_KIND_REDUCE) return oar_sum_between_casts(b, op);
  oar_dtype dtype = op->outputs[0]->type.dtype;
  if (!oar_is_half(dtype)) return NULL;
  if (op->def->kind == OAR_KIND_MATMUL) return oar_cast(b, oar_matmul_in_float32(b, op), dtype);
  oar_value *const *wide = oar_op_add(b, oar_pending_widened_copy(b, op));
  return wide ? oar_cast(b, *wide, dtype) : NULL;
}

static bool to_primitives(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const bool *keeps_kernels = context;
  oar_op_kind kind = op->def->kind;
  if (kind == OAR_KIND_REDUCE || kind == OAR_KIND_MATMUL || kind == OAR_KIND_SCATTER_ADD) {
    outputs[0] = widened_sum(b, op);
    return outputs[0] != NULL;
  }
  bool has_kernel = kind != OAR_KIND_COMPOSITE;
  if (has_kernel && *keeps_kernels) return false;
  return decompose(b, op, outputs, NULL);
}

// A composite that has a kernel, such as attention, stays whole. Those kernels multiply in float32,
// and so are not for mixed precision.
oar_error *oar_decompose_pass(oar_graph **graph, const oar_pass_context *context) {
  bool keeps_kernels =
      context->target->optimize && !(context->call->training && (*graph)->precision);
  const oar_rewriter rewriter = {.rule = to_primitives, .context = &keeps_kernels};
  return oar_rewrite(*graph, &rewriter);
}

// ---- Of a program, which may still be differentiated, built on and saved ----

typedef struct {
  const char *const *types;  // NULL for all.
  size_t count;
} selection;

static bool is_selected(const selection *chosen, const oar_op *op) {
  for (size_t i = 0; chosen->types && i < chosen->count; i++) {
    if (strcmp(chosen->types[i], op->def->type) == 0) return true;
  }
  return !chosen->types && !op->def->recomputes;  // That mark is for a backward pass to come.
}

static bool blocks_gradients(const oar_op *op) {
  for (size_t i = 0; op->def->no_gradient && i < op->input_count; i++) {
    if (op->inputs[i] && oar_is_floating(op->inputs[i]->type.dtype)) return true;
  }
  return false;
}

static bool decompose_selected(oar_builder *b, const oar_op *op, oar_value **outputs,
                               void *context) {
  size_t first_new = b->graph->ops.count;
  if (!is_selected(context, op) || !decompose(b, op, outputs, NULL)) return false;
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (blocks_gradients(op) && oar_is_floating(outputs[i]->type.dtype)) {
      outputs[i] = oar_stop_gradient(b, outputs[i]);
    } else if (outputs[i]->op->index < first_new) {
      outputs[i] = oar_identity(b, outputs[i]);  // So that it keeps a gradient of its own.
    }
  }
  return true;
}

// A `vjp` that is appended already stands for the gradients of its ops as they were.
static bool is_forward(const oar_op *op) { return op->def->kind != OAR_KIND_VJP; }

static void choose_named_and_effects(const oar_graph *graph, bool *needed, bool *live,
                                     void *context) {
  (void)context;
  OAR_EACH (naming, graph->names) needed[naming->value->id] = true;
  OAR_EACH (op, graph->ops) live[(*op)->index] = oar_is_effect(*op);
}

static oar_error *require_composite(const oar_op_registry *registry, const char *type) {
  if (!type) return oar_errorf(OAR_ERROR_ARGUMENT, "an op type is NULL");
  const oar_op_def *def = registry->find(type);
  if (def && oar_is_composite(def)) return NULL;
  if (def) return oar_errorf(OAR_ERROR_ARGUMENT, "%s is a primitive, with no decomposition", type);
  oar_suggestion suggestion = {type};
  for (size_t i = 0; (def = registry->at(i)); i++) {
    if (oar_is_public(def)) oar_suggestion_consider(&suggestion, def->type);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown op type \"%s\"%s", type,
                    oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_program_decompose(const oar_program *program, const char *const *types,
                                 size_t type_count, oar_program **result) {
  *result = NULL;
  for (size_t i = 0; types && i < type_count; i++) {
    OAR_TRY(require_composite(program->graph->registry, types[i]));
  }
  selection chosen = {types, type_count};
  const oar_rewriter steps[] = {{.mark_roots = choose_named_and_effects,
                                 .rule = decompose_selected,
                                 .context = &chosen,
                                 .enters_blocks = is_forward},
                                {.mark_roots = choose_named_and_effects}};
  return oar_rewrite_program(program, steps, OAR_COUNT(steps), result);
}
