// The kernel ops that devices run in place of the window primitives, and the geometry of both.
#include <string.h>

#include "framework/ir/builder.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/window.h"

// A kernel op has one attribute, a list of integers that holds the bytes of its oar_window.
enum { WINDOW_WORDS = sizeof(oar_window) / sizeof(int64_t) };

// Returns a primitive's window height and width. They lead the weights' shape, if it has weights.
static const oar_size *kernel_size_of(const oar_op *op) {
  if (op->def->window_kind == OAR_WINDOW_CONVOLUTION) return op->inputs[1]->type.shape;
  if (op->def->window_kind == OAR_WINDOW_WEIGHT_GRADIENT) return op->outputs[0]->type.shape;
  return oar_op_attribute(op, "kernel_size")->ints;
}

oar_window oar_window_of(const oar_op *op) {
  oar_window w = {.kind = (oar_window_kind)op->def->window_kind};
  if (oar_is_transient(op->def)) {
    memcpy(&w, op->attributes[0].ints, sizeof w);
    return w;
  }
  const oar_attribute *transposed = oar_op_attribute(op, "transposed");
  const oar_attribute *groups = oar_op_attribute(op, "groups");
  const oar_size *x = op->inputs[0]->type.shape, *result = op->outputs[0]->type.shape;
  const oar_size *other = w.kind == OAR_WINDOW_WEIGHT_GRADIENT ? op->inputs[1]->type.shape : result;
  const oar_size *kernel_size = kernel_size_of(op);
  for (int i = 0; i < 2; i++) {
    w.axes[i] = (oar_window_axis){.in_size = x[1 + i],
                                  .out_size = other[1 + i],
                                  .kernel_size = kernel_size[i],
                                  .stride = oar_op_attribute(op, "stride")->ints[i],
                                  .padding = oar_op_attribute(op, "padding")->ints[i],
                                  .dilation = oar_op_attribute(op, "dilation")->ints[i],
                                  .pool_size = 1};
  }
  w.transposed = transposed && transposed->b;
  w.batch = x[0];
  w.groups = groups ? groups->i : x[3];
  w.group_inputs = groups ? x[3] / w.groups : 1;
  w.group_outputs = groups ? other[3] / w.groups : 1;
  w.partial_sums = 1;
  return w;
}

int64_t oar_window_input_index(const oar_window_axis *axis, bool transposed, int64_t to,
                               int64_t element) {
  int64_t shift = element * axis->dilation - axis->padding;
  if (transposed && (to - shift) % axis->stride) return -1;
  int64_t from = transposed ? (to - shift) / axis->stride : to * axis->stride + shift;
  return from >= 0 && from < axis->in_size ? from : -1;
}

double oar_window_flops(const oar_window *w) {
  double flops = (oar_window_has_weights(w) ? 2 : 1) * (double)w->batch * (double)w->groups *
                 (double)w->group_inputs * (double)w->group_outputs;
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    flops *= (double)(w->transposed ? axis->in_size : axis->out_size) * (double)axis->kernel_size;
  }
  return flops;
}

static bool writes_pooled(const oar_window *w) {
  return w->kind == OAR_WINDOW_CONVOLUTION && !w->transposed && oar_window_is_pooled(w);
}

bool oar_window_gives_positions(const oar_window *w) {
  return w->kind == OAR_WINDOW_MAX_POOL || writes_pooled(w);
}

static size_t kernel_count_outputs(oar_builder *b, const oar_op *op) {
  (void)b;
  const oar_window w = oar_window_of(op);
  return oar_window_gives_positions(&w) ? 2 : 1;
}

static void kernel_infer(oar_builder *b, oar_op *op) {
  (void)b;
  const oar_window w = oar_window_of(op);
  const oar_window_axis *y = &w.axes[0], *x = &w.axes[1];
  int64_t channels = w.groups * w.group_outputs;
  oar_type type = {.dtype = op->inputs[OAR_WINDOW_X]->type.dtype,
                   .rank = 4,
                   .shape = {w.batch, y->out_size, x->out_size, channels}};
  if (writes_pooled(&w)) {
    type.shape[1] /= y->pool_size;
    type.shape[2] /= x->pool_size;
  }
  if (w.kind == OAR_WINDOW_WEIGHT_GRADIENT && w.taps_last) {
    type = (oar_type){
        .dtype = type.dtype,
        .rank = 5,
        .shape = {w.partial_sums, channels, w.group_inputs, y->kernel_size, x->kernel_size}};
  } else if (w.kind == OAR_WINDOW_WEIGHT_GRADIENT) {
    type = (oar_type){
        .dtype = type.dtype,
        .rank = 5,
        .shape = {w.partial_sums, y->kernel_size, x->kernel_size, w.group_inputs, channels}};
  }
  op->outputs[0]->type = type;
  type.dtype = OAR_INT32;
  if (oar_window_gives_positions(&w)) op->outputs[1]->type = type;
}

static double kernel_flops(const oar_op *op) {
  const oar_window w = oar_window_of(op);
  return oar_window_has_weights(&w) ? oar_window_flops(&w) : 0;
}

#define KERNEL(which, name)                                         \
  [which] = {                                                       \
      .type = (name),                                               \
      .visibility = OAR_VISIBILITY_TRANSIENT,                       \
      .inputs = {{"x", OAR_FLOATING},                               \
                 {"y", OAR_FLOATING, OAR_PORT_OPTIONAL},            \
                 {"bias", OAR_FLOATING, OAR_PORT_OPTIONAL},         \
                 {"positions", 1 << OAR_INT32, OAR_PORT_OPTIONAL}}, \
      .outputs = {{"result"}, {"positions"}},                       \
      .attributes = {{OAR_LIST_ATTRIBUTE("window"), OAR_REQUIRED}}, \
      .count_outputs = kernel_count_outputs,                        \
      .infer = kernel_infer,                                        \
      .no_gradient = "it comes after differentiation",              \
      .kind = OAR_KIND_WINDOW,                                      \
      .window_kind = (which),                                       \
      .flops = kernel_flops,                                        \
  }

static const oar_op_def kernels[] = {
    KERNEL(OAR_WINDOW_CONVOLUTION, "convolution"),
    KERNEL(OAR_WINDOW_WEIGHT_GRADIENT, "convolution_weight_gradient"),
    KERNEL(OAR_WINDOW_SUM_POOL, "sum_pool"),
    KERNEL(OAR_WINDOW_MAX_POOL, "max_pool"),
};

oar_value *oar_emit_window_kernel(oar_builder *b, const oar_window *w, oar_value *const *inputs) {
  int64_t words[WINDOW_WORDS];
  memcpy(words, w, sizeof words);
  const oar_op_spec spec = {.inputs = inputs,
                            .input_count = OAR_WINDOW_INPUTS,
                            OAR_ATTRIBUTES(OAR_INTS("window", words, WINDOW_WORDS))};
  oar_op_add(b, oar_pending_op(b, &kernels[w->kind], &spec));
  return oar_builder_output(b, 0);
}
