// Ops that do more than compute: they change state, or fail the step.
#include <inttypes.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "ops/primitive/fault_phrases.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/sharding.h"
#include "ops/primitive/shorthands.h"

static void update_infer(oar_builder *b, oar_op *op) {
  const oar_value *state = op->inputs[0];
  const oar_value *value = op->inputs[1];
  if (!state->op->state) oar_fail(b, "only a parameter can be updated");
  const oar_attribute *momentum = oar_op_attribute(op, "momentum");
  // A running average in a half type may be given a float32 value, which the half type might not be
  // able to hold.
  bool is_wide = momentum && oar_is_half(state->type.dtype) && value->type.dtype == OAR_FLOAT32;
  if (!is_wide) oar_require_one_dtype(b, op, 0, 2);
  if (momentum && !(momentum->f >= 0 && momentum->f <= 1 && oar_is_floating(state->type.dtype))) {
    oar_fail(b, "momentum must lie in [0, 1], and needs a floating parameter");
  }
  if (oar_shapes_may_match(&state->type, &value->type)) return;
  oar_fail(b, "the parameter has shape %s, but its new value has %s",
           oar_value_shape_phrase(state).text, oar_value_shape_phrase(value).text);
}

static const oar_op_def update_op = {
    .type = "update",
    .summary =
        "Gives a parameter a new value at the end of a training step, unless the step fails. "
        "During the step, every op reads the old value. Inference runs no updates.",
    .inputs = {{"parameter", OAR_ANY}, {"value", OAR_ANY}},
    .attributes =
        {{OAR_FLOAT("momentum", 0), OAR_OPTIONAL,
          "If set, the parameter moves only this fraction of the way to the value, as a running "
          "average does. Several such updates of one parameter apply one after another."}},
    .infer = update_infer,
    .no_gradient = "it has no outputs",
    .kind = OAR_KIND_UPDATE,
};

static void keep_infer(oar_builder *b, oar_op *op) { (void)b, (void)op; }

// Protects a value that nothing reads, such as a check's result, from dead-code elimination.
static const oar_op_def keep_op = {
    .type = "keep",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"x", OAR_ANY}},
    .infer = keep_infer,
    .no_gradient = "it has no outputs",
    .kind = OAR_KIND_KEEP,
};

// If the condition is false, the step skips all updates but those of the `exempt` states. Loss
// scaling uses this to skip a step whose gradients overflow.
static const oar_op_def skip_unless_op = {
    .type = "skip_unless",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"condition", OAR_BOOLEAN}, {"exempt", OAR_ANY, OAR_PORT_VARIADIC}},
    .infer = keep_infer,
    .no_gradient = "it has no outputs",
    .kind = OAR_KIND_KEEP,
};

static void check_infer(oar_builder *b, oar_op *op) {
  op->outputs[0]->type = op->inputs[0]->type;
  if (oar_read_sizes(b, op, "limit").count > 1 || (op->inputs[2] && op->inputs[2]->type.rank)) {
    oar_fail(b, "the limit must be a scalar");
  }
  if (oar_shapes_may_match(&op->inputs[0]->type, &op->inputs[1]->type)) return;
  oar_fail(b, "x has shape %s, but the condition has %s",
           oar_value_shape_phrase(op->inputs[0]).text, oar_value_shape_phrase(op->inputs[1]).text);
}

static void check_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                            oar_fault *fault) {
  const oar_type *type = &op->inputs[0]->type;
  int64_t count = oar_element_count(type);
  for (int64_t i = 0; i < count; i++) {
    if (oar_load_int(OAR_BOOL, inputs[1], i)) continue;
    *fault =
        (oar_fault){.op = op, .position = i, .value = oar_load_float(type->dtype, inputs[0], i)};
    return;
  }
  oar_cast_elements(type->dtype, inputs[0], type->dtype, outputs[0], count);
}

static oar_phrase check_explain(const oar_fault *fault) {
  static const char placeholder[] = "{limit}";
  const char *complaint = oar_op_attribute(fault->op, "complaint")->s;
  const oar_attribute *limit = oar_op_attribute(fault->op, "limit");
  const char *gap = limit ? strstr(complaint, placeholder) : NULL;
  oar_phrase filled = oar_phrasef("%s", complaint);
  if (gap) {
    filled = oar_phrasef("%.*s%" PRId64 "%s", (int)(gap - complaint), complaint, limit->i,
                         gap + strlen(placeholder));
  }
  return oar_phrasef("%s %s%s %s", oar_op_attribute(fault->op, "subject")->s,
                     oar_fault_value_phrase(fault).text, oar_fault_row_phrase(fault).text,
                     filled.text);
}

static const oar_op_def check_op = {
    .type = "check",
    .summary =
        "x, unchanged, after a run-time check. A step that needs the result fails if the condition "
        "is false anywhere, with the message \"SUBJECT VALUE in row N COMPLAINT\".",
    .inputs = {{"x", OAR_ANY},
               {"condition", OAR_BOOLEAN},
               {"limit", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_STRING("subject", "value"),
                    .summary = "What the message calls an element of x."},
                   {OAR_STRING("complaint", "is not allowed"),
                    .summary = "What the message says is wrong with the element."},
                   {OAR_INT("limit", 0), OAR_OPTIONAL,
                    "A number that replaces {limit} in the complaint."}},
    .infer = check_infer,
    .vjp = oar_identity_vjp,
    .kind = OAR_KIND_CHECK,
    .is_fusible = true,
    .sharding = {.label = oar_label_elementwise},
    .reference = check_reference,
    .explain = check_explain,
};

OAR_FAMILY(oar_effect_ops, &update_op, &keep_op, &skip_unless_op, &check_op);
