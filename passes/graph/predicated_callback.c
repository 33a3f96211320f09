// Predicates a host callback by wrapping its op definition in one that has a further first input.
// To the scheduler and the devices, the result is an ordinary host op.
#include "passes/graph/predicated_callback.h"

#include <string.h>

// A wrapper lives in the graph's persistent arena.
typedef struct {
  oar_op_def def;  // The first field, so that an op's `def` points to the whole wrapper.
  const oar_op_def *wrapped;
} predicated_def;

// Returns the op as the wrapped definition expects it, without the predicate.
static oar_op unwrap(const oar_op *op) {
  oar_op unwrapped = *op;
  unwrapped.def = ((const predicated_def *)op->def)->wrapped;
  unwrapped.inputs++;
  unwrapped.input_count--;
  return unwrapped;
}

static void predicated_infer(oar_builder *b, oar_op *op) {
  oar_op unwrapped = unwrap(op);
  unwrapped.def->infer(b, &unwrapped);
}

static void predicated_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                 oar_fault *fault) {
  bool is_taken = oar_load_int(OAR_BOOL, inputs[0], 0);
  if (!is_taken) {
    for (size_t i = 0; i < op->output_count; i++) {
      memset(outputs[i], 0, oar_byte_count(&op->outputs[i]->type));
    }
    return;
  }
  const oar_op unwrapped = unwrap(op);
  unwrapped.def->reference(&unwrapped, inputs + 1, outputs, fault);
  if (fault->op == &unwrapped) fault->op = op;  // The fault outlives the local copy.
}

void oar_predicate_callback(oar_builder *b, oar_op *pending, oar_value *predicate) {
  enum { MAX_WRAPPED_INPUTS = OAR_MAX_PORTS - 1 };
  size_t input_count = pending->input_count;
  if (input_count > MAX_WRAPPED_INPUTS) {
    oar_fail(b,
             "a kernel in a branch or loop whose condition depends on the data takes at most %d "
             "inputs, not %zu",
             MAX_WRAPPED_INPUTS, input_count);
  }
  predicated_def *wrapper = OAR_NEW(b->graph->persistent, predicated_def, 1);
  oar_value **inputs = OAR_NEW(&b->graph->arena, oar_value *, input_count + 1);
  if (!oar_builder_ok(b)) return;

  *wrapper = (predicated_def){.def = *pending->def, .wrapped = pending->def};
  wrapper->def.inputs[0] = (oar_port){.name = "taken", .dtypes = OAR_BOOLEAN};
  memcpy(wrapper->def.inputs + 1, pending->def->inputs, MAX_WRAPPED_INPUTS * sizeof(oar_port));
  wrapper->def.infer = predicated_infer;
  wrapper->def.reference = predicated_reference;

  inputs[0] = predicate;
  memcpy(inputs + 1, pending->inputs, input_count * sizeof(oar_value *));
  pending->def = &wrapper->def;
  pending->inputs = inputs;
  pending->input_count = input_count + 1;
}
