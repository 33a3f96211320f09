#include "passes/graph/instance.h"

typedef struct {
  const oar_graph *unrolled;
  oar_value **images;      // By id.
  oar_hash_table updated;  // States, by name.
} guard;

static oar_value *image_of(const guard *g, const oar_value *value) {
  return value ? g->images[value->id] : NULL;
}

static void guard_update(oar_builder *b, guard *g, const oar_op *op, oar_value *taken) {
  oar_value *state = op->inputs[0], *value = op->inputs[1];
  if (oar_hash_table_get(&g->updated, state->op->name) && !oar_is_moving_average(op)) {
    oar_fail(b, "would update \"%s\" in more than one turn or branch", state->op->name);
  }
  oar_hash_table_put(&b->graph->arena, &g->updated, state->op->name, op);
  if (taken) value = oar_where(b, taken, value, oar_cast(b, state, value->type.dtype));
  OAR_EMIT(b, "update", OAR_INPUTS(state, value), .attributes = op->attributes,
           .attribute_count = oar_is_moving_average(op));
}

static void draw_at(oar_builder *b, const oar_op *op, oar_value *turn) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  oar_value **inputs = oar_arena_copy(&b->graph->arena, (oar_value *[]){op->inputs[0], turn}, 2,
                                      sizeof(oar_value *));
  if (!oar_builder_ok(b)) return;
  copy->def = b->graph->registry->find_built_in("draw_at");
  copy->inputs = inputs;
  copy->input_count = 2;
  copy->instance = NULL;
  oar_op_add(b, copy);
}

// A host callback's type with one more input in front, which says whether to call it.
typedef struct {
  oar_op_def def;  // First, so that a pointer to it leads here.
  const oar_op_def *callback;
} gated_def;

static oar_op without_gate(const oar_op *op) {
  oar_op plain = *op;
  plain.def = ((const gated_def *)op->def)->callback;
  plain.inputs++;
  plain.input_count--;
  return plain;
}

static void gated_infer(oar_builder *b, oar_op *op) {
  oar_op plain = without_gate(op);
  plain.def->infer(b, &plain);
}

static void gated_call(const oar_op *op, void *const *inputs, void *const *outputs,
                       oar_fault *fault) {
  const oar_op plain = without_gate(op);
  bool is_taken = oar_load_int(OAR_BOOL, inputs[0], 0);
  if (is_taken) plain.def->reference(&plain, inputs + 1, outputs, fault);
  if (fault->op == &plain) fault->op = op;
  for (size_t i = 0; !is_taken && i < op->output_count; i++) {
    memset(outputs[i], 0, oar_byte_count(&op->outputs[i]->type));
  }
}

static void gate_callback(oar_builder *b, oar_op *draft, oar_value *taken) {
  if (draft->input_count == OAR_MAX_PORTS) {
    oar_fail(b, "on a path that the data decide, a kernel has at most %d inputs",
             OAR_MAX_PORTS - 1);
  }
  gated_def *gated = OAR_NEW(b->graph->persistent, gated_def, 1);
  oar_value **inputs = OAR_NEW(&b->graph->arena, oar_value *, draft->input_count + 1);
  if (!oar_builder_ok(b)) return;
  *gated = (gated_def){*draft->def, draft->def};
  memcpy(gated->def.inputs + 1, draft->def->inputs, (OAR_MAX_PORTS - 1) * sizeof(oar_port));
  gated->def.inputs[0] = (oar_port){"taken", OAR_BOOLEAN};
  gated->def.infer = gated_infer;
  gated->def.reference = gated_call;
  inputs[0] = taken;
  memcpy(inputs + 1, draft->inputs, draft->input_count++ * sizeof(oar_value *));
  draft->def = &gated->def;
  draft->inputs = inputs;
}

// Off the path that is taken, a check passes, an index is 0 and a callback is not called.
static void disarm(oar_builder *b, const oar_op *op, oar_value *taken) {
  oar_op *copy = oar_pending_copy(b, op, op->inputs);
  if (!copy) return;
  oar_value **inputs = copy->inputs;
  if (op->def->kind == OAR_KIND_HOST) {
    gate_callback(b, copy, taken);
  } else if (op->def->kind == OAR_KIND_CHECK) {
    inputs[1] = oar_or(b, inputs[1], oar_not(b, taken));
  } else {
    inputs[op->def->checked_input] = oar_masked(b, taken, inputs[op->def->checked_input]);
  }
  copy->instance = NULL;
  if (oar_builder_ok(b)) oar_op_add(b, copy);
}

static bool guard_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (!op->instance) return false;
  oar_value *taken = image_of(context, op->instance->taken);
  oar_value *turn = image_of(context, op->instance->turn);
  if (op->def->decompose && (taken || op->is_random || op->updates_state)) {
    oar_emit_decomposition(b, op, outputs);
    return true;
  }
  b->scope.instance = NULL;
  if (op->def->kind == OAR_KIND_UPDATE) {
    if (!op->instance->repeats) guard_update(b, context, op, taken);
  } else if (op->def->kind == OAR_KIND_DRAW && turn) {
    draw_at(b, op, turn);
  } else if (op->def->explain && taken) {
    disarm(b, op, taken);
  } else {
    return false;
  }
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = oar_builder_output(b, i);
  return true;
}

// Ops that only a visit refers to are needed too, so dead ones are left to the next pass.
static void guard_all(oar_builder *b, void *context) {
  guard *g = context;
  oar_graph *graph = b->graph;
  g->images = OAR_NEW(&graph->arena, oar_value *, g->unrolled->value_count);
  OAR_EACH (op, g->unrolled->ops) {
    if (oar_builder_ok(b)) oar_copy_op(b, *op, g->images);
  }
  if (!oar_builder_ok(b)) return;
  OAR_EACH (op, graph->ops) (*op)->instance = NULL;
  OAR_EACH (naming, g->unrolled->names) {
    oar_graph_name(graph, naming->name, image_of(g, naming->value));
  }
  OAR_EACH (result, g->unrolled->results) {
    OAR_PUSH(&graph->arena, graph->results, image_of(g, *result));
  }
}

oar_error *oar_predicate_instances(oar_graph **graph) {
  guard g = {*graph};
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_nothing, .rule = guard_op, .finish = guard_all, .context = &g};
  return oar_rewrite_and_replace(graph, &rewriter);
}
