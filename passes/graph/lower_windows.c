// Replaces the window primitives by the kernels that devices have (ops/primitive/window.h), and
// lets the convolutions on either side of a max pooling do it, so that the large image is never in
// memory.
#include "ops/primitive/window.h"

#include "ops/primitive/reduction.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/rewrite.h"

enum {
  // Beyond these, adding up the parts of an outer product would take too large a share.
  FEWEST_PIXELS_IN_PART = 256,
  LARGEST_FULLY_PARTED = 24 << 10,  // In weights. More have fewer parts than the target allows.
};

typedef struct {
  const oar_graph *graph;
  const oar_target *target;
  size_t *reads;  // Of each of its values.
} lowering;

static bool is_kernel(const oar_value *value, oar_window_kind kind) {
  const oar_op_def *def = value ? value->op->def : NULL;
  return def && def->kind == OAR_KIND_WINDOW && def->window_kind == (int)kind;
}

static bool same_windows(const oar_window *a, const oar_window *b) {
  return a->transposed == b->transposed && memcmp(a->axes, b->axes, sizeof a->axes) == 0;
}

// Whether the windows lie side by side, wholly within the wide image.
static bool are_tiles(const oar_window *w) {
  for (const oar_window_axis *axis = w->axes; axis < w->axes + 2; axis++) {
    int64_t wide = w->transposed ? axis->out_size : axis->in_size;
    int64_t narrow = w->transposed ? axis->in_size : axis->out_size;
    if (axis->stride != axis->kernel_size || axis->padding || axis->dilation != 1) return false;
    if (narrow * axis->kernel_size > wide) return false;
  }
  return oar_window_area(w) > 1;
}

// Has `w` see its narrow image through the tiles of `pool`. What they do not cover is left out.
static void pool_narrow_image(oar_window *w, const oar_window *pool) {
  for (int i = 0; i < 2; i++) {
    const oar_window_axis *tiles = &pool->axes[i];
    w->axes[i].pool_size = tiles->kernel_size;
    *(w->transposed ? &w->axes[i].in_size : &w->axes[i].out_size) =
        tiles->kernel_size * (pool->transposed ? tiles->in_size : tiles->out_size);
  }
}

// The kernel that made `value`, if it puts each element at one position in a tile of zeros.
static const oar_op *unpooling_of(const oar_value *value) {
  if (!is_kernel(value, OAR_WINDOW_SUM_POOL) || !value->op->inputs[OAR_WINDOW_POSITIONS])
    return NULL;
  const oar_window w = oar_window_of(value->op);
  return w.transposed && are_tiles(&w) ? value->op : NULL;
}

static void read_pooled(oar_window *w, oar_value **inputs, int narrow) {
  const oar_op *unpooling = unpooling_of(inputs[narrow]);
  if (!unpooling) return;
  const oar_window pool = oar_window_of(unpooling);
  pool_narrow_image(w, &pool);
  inputs[narrow] = unpooling->inputs[OAR_WINDOW_X];
  inputs[OAR_WINDOW_POSITIONS] = unpooling->inputs[OAR_WINDOW_POSITIONS];
}

// `source` is the argmax as it was, with its input that only it and its window_sum should read.
static void write_pooled(const lowering *l, const oar_op *source, oar_window *w,
                         oar_value **inputs) {
  const oar_value *x = inputs[OAR_WINDOW_X];
  if (!is_kernel(x, OAR_WINDOW_CONVOLUTION) || !are_tiles(w) || l->reads[source->inputs[0]->id] > 2)
    return;
  oar_window dot = oar_window_of(x->op);
  if (dot.transposed || oar_window_is_pooled(&dot)) return;
  pool_narrow_image(&dot, w);
  *w = dot;
  memcpy(inputs, x->op->inputs, OAR_WINDOW_INPUTS * sizeof(oar_value *));
}

// Whether a window_sum picks the very elements that its positions were found among.
static bool picks_maxima(const oar_op *sum) {
  const oar_value *positions = sum->inputs[1];
  if (!is_kernel(positions, OAR_WINDOW_MAX_POOL) || positions->op->inputs[0] != sum->inputs[0]) {
    return false;
  }
  const oar_window own = oar_window_of(sum), other = oar_window_of(positions->op);
  return same_windows(&own, &other);
}

static oar_value *summed_parts(oar_builder *b, const lowering *l, oar_window *w,
                               oar_value *const *inputs, oar_value *like) {
  int64_t rows = w->batch * w->axes[0].out_size;
  int64_t parts = oar_min(rows * w->axes[1].out_size / FEWEST_PIXELS_IN_PART,
                          l->target->max_weight_gradient_parts * (int64_t)LARGEST_FULLY_PARTED /
                              oar_element_count(&like->type));
  parts = oar_min(parts, oar_min(rows, l->target->max_weight_gradient_parts));
  while (2 * w->partial_sums <= parts)
    w->partial_sums *= 2;  // Which cores are likely to share evenly.
  return oar_reshape_like(b, oar_reduce(b, "sum", oar_emit_window_kernel(b, w, inputs), 0), like);
}

static oar_value *without_terms(oar_builder *b, const oar_op *op) {
  oar_value *result = op->outputs[0];
  if (op->def->window_kind == OAR_WINDOW_CONVOLUTION && op->inputs[2]) {
    return oar_broadcast_like(b, op->inputs[2], result);
  }
  return oar_full_like(b, result, op->def->window_kind == OAR_WINDOW_MAX_POOL ? -1 : 0);
}

static oar_value *kernel_for(oar_builder *b, const lowering *l, const oar_op *op) {
  const oar_op *source = l->graph->ops.items[op->index];
  oar_window w = oar_window_of(op);
  oar_value *result = op->outputs[0];
  bool multiplies = oar_window_has_weights(&w);
  if (!oar_element_count(&result->type) || !oar_element_count(&op->inputs[0]->type) ||
      (multiplies && !oar_element_count(&op->inputs[1]->type))) {
    return without_terms(b, op);
  }
  if (w.kind == OAR_WINDOW_SUM_POOL && picks_maxima(source)) return op->inputs[1]->op->outputs[0];

  oar_value *inputs[OAR_WINDOW_INPUTS] = {oar_widened(b, op->inputs[0])};
  if (multiplies) inputs[OAR_WINDOW_Y] = oar_widened(b, op->inputs[1]);
  switch (w.kind) {
    case OAR_WINDOW_CONVOLUTION:
      inputs[OAR_WINDOW_BIAS] = oar_widened(b, op->inputs[2]);
      if (l->target->optimize && w.transposed) read_pooled(&w, inputs, OAR_WINDOW_X);
      break;
    case OAR_WINDOW_WEIGHT_GRADIENT:
      if (l->target->optimize) read_pooled(&w, inputs, OAR_WINDOW_Y);
      return summed_parts(b, l, &w, inputs, result);
    case OAR_WINDOW_SUM_POOL: inputs[OAR_WINDOW_POSITIONS] = op->inputs[1]; break;
    case OAR_WINDOW_MAX_POOL:
      if (l->target->optimize && l->target->fusion.matmul_epilogues)
        write_pooled(l, source, &w, inputs);
      oar_emit_window_kernel(b, &w, inputs);
      return oar_builder_output(b, 1);
  }
  return oar_emit_window_kernel(b, &w, inputs);
}

// A bias's gradient sums each channel, to which the zeros around the maxima add nothing.
static oar_value *sum_before_unpooling(oar_builder *b, const oar_op *op) {
  const oar_op *unpooling = op->def->map == OAR_MAP_add ? unpooling_of(op->inputs[0]) : NULL;
  if (!unpooling) return NULL;
  const oar_type kept = oar_reduction_kept_type(op);
  const oar_op *finder = unpooling->inputs[OAR_WINDOW_POSITIONS]->op;
  if (kept.shape[1] * kept.shape[2] != 1 || finder->def->kind != OAR_KIND_WINDOW) return NULL;
  // Each position must be that of a tap.
  const oar_window own = oar_window_of(unpooling), found = oar_window_of(finder);
  int64_t area = found.kind == OAR_WINDOW_CONVOLUTION
                     ? found.axes[0].pool_size * found.axes[1].pool_size
                 : are_tiles(&found) ? oar_window_area(&found)
                                     : 0;
  if (area != oar_window_area(&own)) return NULL;
  oar_value *inputs[] = {unpooling->inputs[OAR_WINDOW_X], NULL};
  return oar_emit_like(b, op, inputs);
}

static bool lower(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const lowering *l = context;
  if (op->def->kind == OAR_KIND_REDUCE && l->target->optimize) {
    outputs[0] = sum_before_unpooling(b, op);
    return outputs[0] != NULL;
  }
  if (op->def->kind != OAR_KIND_WINDOW || oar_is_transient(op->def)) return false;
  outputs[0] = oar_cast_like(b, kernel_for(b, l, op), op->outputs[0]);
  return true;
}

oar_error *oar_lower_windows_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_arena scratch = {0};
  lowering l = {*graph, context->target, oar_count_uses(*graph, &scratch)};
  const oar_rewriter rewriter = {.rule = lower, .context = &l};
  oar_error *error = l.reads ? oar_rewrite_and_replace(graph, &rewriter) : oar_out_of_memory();
  oar_arena_free(&scratch);
  return error;
}
