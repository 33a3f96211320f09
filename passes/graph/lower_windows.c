// Lowers the convolution and pooling primitives to the kernel ops that devices implement, and fuses
// max pooling into the convolutions around it. ops/primitive/window.h defines both sets of ops, and
// the terms "base image" and "window grid".
//
// As primitives, max pooling is a window_argmax that finds each maximum's position, and a
// window_sum that picks the elements at those positions. Its gradient, unpooling, is a transposed
// window_sum that puts each element back at its position among zeros. If the pooling windows are
// tiles, which do not overlap, then:
//
// - A convolution whose result is only pooled writes the maxima and their positions itself.
// - That convolution's two gradients read the pooled gradient and the positions, and unpool as they
//   go. The bias's gradient sums the pooled gradient.
//
// So neither the image before pooling nor its gradient is ever in memory.
//
// Padding and cropping are fused too (fold_borders.h). For a CPU, some convolutions become matmuls
// (convolution_as_matmul.h) or sub-pixel convolutions (subpixel_convolution.h).
#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/window.h"
#include "passes/graph/convolution_as_matmul.h"
#include "passes/graph/fold_borders.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/subpixel_convolution.h"
#include "passes/graph/views.h"

// The inputs of the primitives. A kernel op's inputs are OAR_WINDOW_X and the rest.
enum {
  IMAGE_INPUT = 0,
  OPERAND_INPUT = 1,    // A convolution's weights, or the window grid of a weight gradient.
  POSITIONS_INPUT = 1,  // The optional positions of a window_sum.
  BIAS_INPUT = 2,       // The optional bias of a convolution.
};

// The outputs of a kernel op that does max pooling.
enum { MAXIMA_OUTPUT = 0, POSITIONS_OUTPUT = 1 };

// The lowering of the graph, or of one loop's body. The original stays intact until the end.
typedef struct {
  const oar_target *target;
  oar_op *const *original_ops;
  const size_t *use_counts;  // The number of uses of each of the original values, by id.
  // For a body: its scanned tensors, and the arguments that are their rows.
  oar_value_span stacks;
  oar_value *const *rows;
} window_lowering;

static bool is_window_result(const oar_value *value, oar_window_kind kind) {
  if (!value) return false;
  const oar_op_def *def = value->op->def;
  return def->kind == OAR_KIND_WINDOW && def->window_kind == (int)kind;
}

// ---- Fusing max pooling ----

static int64_t base_size(const oar_window *w, int axis) {
  return w->transposed ? w->axes[axis].out_size : w->axes[axis].in_size;
}

static int64_t grid_size(const oar_window *w, int axis) {
  return w->transposed ? w->axes[axis].in_size : w->axes[axis].out_size;
}

// Returns whether the windows are tiles of more than one element: they lie side by side, with no
// gap or overlap, and wholly within the base image.
static bool are_tiles(const oar_window *w) {
  for (int i = 0; i < 2; i++) {
    const oar_window_axis *axis = &w->axes[i];
    if (axis->stride != axis->kernel_size || axis->padding || axis->dilation != 1) return false;
    if (grid_size(w, i) * axis->kernel_size > base_size(w, i)) return false;
  }
  return oar_window_area(w) > 1;
}

// Marks the window grid of `convolution` as pooled by the tiles of `pooling`. The grid shrinks to
// the part that the tiles cover, since the rest affects nothing.
static void pool_window_grid(oar_window *convolution, const oar_window *pooling) {
  for (int i = 0; i < 2; i++) {
    oar_window_axis *axis = &convolution->axes[i];
    axis->pool_size = pooling->axes[i].kernel_size;
    int64_t covered = axis->pool_size * grid_size(pooling, i);
    if (convolution->transposed) {
      axis->in_size = covered;
    } else {
      axis->out_size = covered;
    }
  }
}

// A depthwise kernel that packs its weights reads and writes its images in place, and cannot pool.
static bool can_fuse_pooling(const oar_window *convolution) {
  return !convolution->taps_last || !oar_window_is_depthwise(convolution);
}

// If `value` is the result of a kernel op that unpools tiles, returns that op. Otherwise returns
// NULL.
static const oar_op *find_unpooling(const oar_value *value) {
  if (!is_window_result(value, OAR_WINDOW_SUM_POOL)) return NULL;
  if (!value->op->inputs[OAR_WINDOW_POSITIONS]) return NULL;
  const oar_window w = oar_window_of(value->op);
  return w.transposed && are_tiles(&w) ? value->op : NULL;
}

// If the window grid that a convolution's gradient reads, `inputs[grid_input]`, comes from an
// unpooling, changes `w` and `inputs` to read that unpooling's inputs instead.
static void fuse_unpooling(oar_window *w, oar_value **inputs, int grid_input) {
  const oar_op *unpooling = find_unpooling(inputs[grid_input]);
  if (!unpooling || !can_fuse_pooling(w)) return;
  const oar_window pooling = oar_window_of(unpooling);
  pool_window_grid(w, &pooling);
  inputs[grid_input] = unpooling->inputs[OAR_WINDOW_X];
  inputs[OAR_WINDOW_POSITIONS] = unpooling->inputs[OAR_WINDOW_POSITIONS];
}

// If the max pooling `w` reads a convolution's result that nothing else needs, changes `w` and
// `inputs` to those of a convolution that pools its own result. `argmax` is the pooling's
// window_argmax in the original graph.
static void fuse_into_convolution(const window_lowering *self, const oar_op *argmax, oar_window *w,
                                  oar_value **inputs) {
  enum { USES_BY_POOLING = 2 };  // The window_argmax, and the window_sum that picks the maxima.
  const oar_value *x = inputs[OAR_WINDOW_X];
  if (!is_window_result(x, OAR_WINDOW_CONVOLUTION) || !are_tiles(w)) return;
  if (self->use_counts[argmax->inputs[IMAGE_INPUT]->id] > USES_BY_POOLING) return;
  oar_window convolution = oar_window_of(x->op);
  if (convolution.transposed || oar_window_is_pooled(&convolution)) return;
  if (!can_fuse_pooling(&convolution)) return;
  pool_window_grid(&convolution, w);
  *w = convolution;
  memcpy(inputs, x->op->inputs, OAR_WINDOW_INPUTS * sizeof(oar_value *));
}

// Returns whether a window_sum of the original graph is the second half of a max pooling: its
// positions come from a window_argmax of the same windows of the same image.
static bool picks_maxima(const oar_op *sum) {
  const oar_value *positions = sum->inputs[POSITIONS_INPUT];
  if (!is_window_result(positions, OAR_WINDOW_MAX_POOL)) return false;
  const oar_op *argmax = positions->op;
  if (argmax->inputs[IMAGE_INPUT] != sum->inputs[IMAGE_INPUT]) return false;
  const oar_window summed = oar_window_of(sum);
  const oar_window searched = oar_window_of(argmax);
  return summed.transposed == searched.transposed &&
         memcmp(summed.axes, searched.axes, sizeof summed.axes) == 0;
}

// Returns the area of the tiles in which the kernel op `pooling` finds positions, or 0 if its
// windows are not tiles.
static int64_t pooled_tile_area(const oar_op *pooling) {
  const oar_window w = oar_window_of(pooling);
  if (w.kind == OAR_WINDOW_CONVOLUTION) return w.axes[0].pool_size * w.axes[1].pool_size;
  return are_tiles(&w) ? oar_window_area(&w) : 0;
}

// Returns the op that computed a value. For a row of a loop's residuals, that is in the loop.
static const oar_op *origin_of(const window_lowering *self, const oar_value *value) {
  for (size_t i = 0; i < self->stacks.count; i++) {
    const oar_op *loop = self->stacks.items[i]->op;
    if (self->rows[i] != value || !oar_is_loop(loop)) continue;
    for (size_t k = oar_loop_of(loop).carried.count; k < loop->output_count; k++) {
      if (loop->outputs[k] == self->stacks.items[i])
        return oar_loop_body(loop)->results.items[k]->op;
    }
  }
  return value->op;
}

// Returns whether an op is a sum over the height and width of an image, such as a bias's gradient.
static bool sums_pixels(const oar_op *op) {
  if (op->def->kind != OAR_KIND_REDUCE || op->def->map != OAR_MAP_add) return false;
  const oar_type kept = oar_reduction_kept_type(op);
  return kept.rank == 4 && kept.shape[1] * kept.shape[2] == 1;
}

// Rewrites such a sum of an unpooled image as a sum of the pooled image: unpooling only adds zeros.
// Returns NULL for any other image.
static oar_value *sum_before_unpooling(oar_builder *b, const window_lowering *self,
                                       const oar_op *op) {
  const oar_op *unpooling = find_unpooling(op->inputs[0]);
  if (!unpooling) return NULL;

  // Unpooling drops an element whose position is outside its tile. That cannot happen if the
  // positions come from pooling tiles of the same area.
  const oar_op *pooling = origin_of(self, unpooling->inputs[OAR_WINDOW_POSITIONS]);
  if (pooling->def->kind != OAR_KIND_WINDOW) return NULL;
  const oar_window tiles = oar_window_of(unpooling);
  if (pooled_tile_area(pooling) != oar_window_area(&tiles)) return NULL;
  oar_value *inputs[] = {unpooling->inputs[OAR_WINDOW_X], NULL};
  return oar_emit_like(b, op, inputs);
}

// ---- Borders ----

// Rewrites a slice that crops a convolution's result, which nothing else reads, as a smaller
// convolution. Returns NULL for any other slice.
static oar_value *crop_in_convolution(oar_builder *b, const window_lowering *self,
                                      const oar_op *slice) {
  const oar_value *image = oar_under_reshapes(slice->inputs[0]);
  if (!is_window_result(image, OAR_WINDOW_CONVOLUTION)) return NULL;
  const oar_value *original = self->original_ops[slice->index]->inputs[0];
  while (self->use_counts[original->id] == 1 && original->op->def->kind == OAR_KIND_RESHAPE) {
    original = original->op->inputs[0];
  }
  if (self->use_counts[original->id] > 1 || !is_window_result(original, OAR_WINDOW_CONVOLUTION)) {
    return NULL;
  }
  oar_window w = oar_window_of(image->op);
  if (!oar_fold_crop(&w, slice, image)) return NULL;
  return oar_reshape_like(b, oar_emit_window_kernel(b, &w, image->op->inputs), slice->outputs[0]);
}

// Rewrites a sum over the height and width of a padded image as a sum of the image within.
static oar_value *sum_before_padding(oar_builder *b, const oar_op *op) {
  oar_value *inputs[] = {oar_unpadded_image(b, op->inputs[0]), NULL};
  return inputs[0] ? oar_emit_like(b, op, inputs) : NULL;
}

// ---- The layout of the weights ----
//
// These undo the transposes of a layer's decomposition, which then cancel.

static oar_value *with_taps_last(oar_builder *b, const oar_window *w, oar_value *weights) {
  if (w->transposed) weights = oar_swap_weight_channels(b, weights, w->groups);
  return oar_permute(b, weights, (int64_t[]){3, 2, 0, 1}, 4);
}

static oar_value *with_taps_first(oar_builder *b, oar_value *weights) {
  return weights ? oar_permute(b, oar_reshape_to(b, weights, 4, weights->type.shape + 1),
                               (int64_t[]){2, 3, 1, 0}, 4)
                 : NULL;
}

// ---- Convolutions ----

static oar_value *emit_convolution(oar_builder *b, const oar_target *target,
                                   const oar_window *original, oar_value **inputs) {
  oar_window w = *original;
  bool has_subpixels = w.taps_last && oar_make_subpixel_convolution(b, &w, inputs);
  if (w.taps_last) inputs[OAR_WINDOW_Y] = with_taps_last(b, &w, inputs[OAR_WINDOW_Y]);
  if (target->optimize && w.transposed) fuse_unpooling(&w, inputs, OAR_WINDOW_X);
  oar_value *result = oar_emit_window_kernel(b, &w, inputs);
  return has_subpixels ? oar_shuffle_subpixels(b, original, result) : result;
}

// ---- Weight gradients ----
//
// A weight gradient has few results, each a sum over all the pixels of the batch. To run in
// parallel, it divides the pixels among several partial sums, which a reduction then adds up.

// These limits keep that reduction a small part of the work.
enum {
  MIN_PIXELS_PER_PARTIAL_SUM = 256,
  // Weights with more elements get proportionally fewer partial sums than the target allows.
  MAX_WEIGHTS_FOR_ALL_PARTIAL_SUMS = 24 << 10,
};

// Returns the most partial sums that are worth having. Each takes whole rows of pixels.
static int64_t max_partial_sums(const oar_window *w, int64_t weight_count,
                                const oar_target *target) {
  int64_t allowed = target->max_weight_gradient_parts;
  int64_t rows = w->batch * w->axes[0].out_size;
  int64_t limit_by_pixels = rows * w->axes[1].out_size / MIN_PIXELS_PER_PARTIAL_SUM;
  int64_t limit_by_weights = allowed * MAX_WEIGHTS_FOR_ALL_PARTIAL_SUMS / weight_count;
  return oar_min(oar_min(allowed, rows), oar_min(limit_by_pixels, limit_by_weights));
}

static oar_value *emit_weight_gradient(oar_builder *b, const oar_target *target, oar_window *w,
                                       oar_value *const *inputs, oar_value *like) {
  int64_t limit = max_partial_sums(w, oar_element_count(&like->type), target);
  // A power of two is the count most likely to divide evenly among the cores.
  while (2 * w->partial_sums <= limit) w->partial_sums *= 2;
  oar_value *partial_sums = oar_emit_window_kernel(b, w, inputs);
  oar_value *sum = oar_reduce(b, "sum", partial_sums, 0);
  return w->taps_last ? with_taps_first(b, sum) : oar_reshape_like(b, sum, like);
}

// ---- The pass ----

static bool has_empty_tensor(const oar_op *op, const oar_window *w) {
  if (!oar_element_count(&op->outputs[0]->type)) return true;
  if (!oar_element_count(&op->inputs[IMAGE_INPUT]->type)) return true;
  return oar_window_has_weights(w) && !oar_element_count(&op->inputs[OPERAND_INPUT]->type);
}

// Returns the result of a primitive whose windows hold no elements, which needs no kernel.
static oar_value *result_of_empty_windows(oar_builder *b, const oar_op *op, const oar_window *w) {
  enum { NO_POSITION = -1 };
  oar_value *result = op->outputs[0];
  if (w->kind == OAR_WINDOW_CONVOLUTION && op->inputs[BIAS_INPUT]) {
    return oar_broadcast_like(b, op->inputs[BIAS_INPUT], result);
  }
  return oar_full_like(b, result, w->kind == OAR_WINDOW_MAX_POOL ? NO_POSITION : 0);
}

// Returns a primitive's result as kernel ops compute it, which is in float32 for half inputs.
static oar_value *lower_primitive(oar_builder *b, const window_lowering *self, const oar_op *op) {
  // `op` is a copy that has not joined the new graph, so it still has its original's index.
  const oar_op *original = self->original_ops[op->index];
  const oar_target *target = self->target;
  oar_window w = oar_window_of(op);
  if (has_empty_tensor(op, &w)) return result_of_empty_windows(b, op, &w);
  if (w.kind == OAR_WINDOW_SUM_POOL && picks_maxima(original)) {
    // The kernel that found the positions gives the maxima too.
    return op->inputs[POSITIONS_INPUT]->op->outputs[MAXIMA_OUTPUT];
  }

  oar_value *inputs[OAR_WINDOW_INPUTS] = {0};
  inputs[OAR_WINDOW_X] = oar_widened(b, op->inputs[IMAGE_INPUT]);
  if (oar_window_has_weights(&w)) inputs[OAR_WINDOW_Y] = oar_widened(b, op->inputs[OPERAND_INPUT]);
  if (w.kind == OAR_WINDOW_CONVOLUTION) {
    inputs[OAR_WINDOW_BIAS] = oar_widened(b, op->inputs[BIAS_INPUT]);
  }
  if (!oar_builder_ok(b)) return NULL;
  w.taps_last = oar_window_has_weights(&w) && target->packs_convolution_weights;
  if (w.taps_last && oar_convolution_is_matmul(&w, inputs[OAR_WINDOW_X])) {
    return oar_emit_convolution_as_matmul(b, &w, inputs);
  }
  if (target->optimize && oar_window_has_weights(&w)) {
    oar_fold_padding(b, &w, inputs, OAR_WINDOW_X);
    if (w.kind == OAR_WINDOW_WEIGHT_GRADIENT) oar_fold_padding(b, &w, inputs, OAR_WINDOW_Y);
  }
  switch (w.kind) {
    case OAR_WINDOW_CONVOLUTION: return emit_convolution(b, target, &w, inputs);
    case OAR_WINDOW_WEIGHT_GRADIENT:
      if (target->optimize) fuse_unpooling(&w, inputs, OAR_WINDOW_Y);
      return emit_weight_gradient(b, target, &w, inputs, op->outputs[0]);
    case OAR_WINDOW_SUM_POOL: inputs[OAR_WINDOW_POSITIONS] = op->inputs[POSITIONS_INPUT]; break;
    case OAR_WINDOW_MAX_POOL:
      if (target->optimize && target->fusion.matmul_epilogues) {
        fuse_into_convolution(self, original, &w, inputs);
      }
      oar_emit_window_kernel(b, &w, inputs);
      return oar_builder_output(b, POSITIONS_OUTPUT);
  }
  return oar_emit_window_kernel(b, &w, inputs);
}

static oar_interceptor lower_op;

static void build_lowered_body(oar_builder *b, oar_value *const *arguments, size_t count,
                               void *user) {
  (void)count;
  const oar_loop loop = oar_loop_of(user);
  const oar_subgraph *body = oar_loop_body(user);
  window_lowering *outer = b->intercept_context;
  window_lowering inner = {.target = outer->target,
                           .original_ops = body->ops.items,
                           .use_counts = oar_count_block_uses(body, &b->graph->arena),
                           .stacks = loop.scanned,
                           .rows = arguments + loop.carried.count};
  b->intercept = lower_op;
  b->intercept_context = &inner;
  oar_value **results = oar_inline_block(b, body, arguments);
  b->intercept_context = outer;
  for (size_t i = 0; results && i < body->results.count; i++) oar_output(b, results[i]);
}

// A body has values and uses of its own, so it is lowered here and not by the rewrite driver.
static void lower_loop(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const oar_loop loop = oar_loop_of(op);
  b->intercept = NULL;
  oar_value *const *results = oar_emit_loop(b, &loop, build_lowered_body, (void *)op);
  b->intercept = lower_op;
  if (results) memcpy(outputs, results, op->output_count * sizeof(oar_value *));
}

static bool enters_no_block(const oar_op *op) {
  (void)op;
  return false;
}

static bool lower_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  const window_lowering *self = context;
  if (oar_is_loop(op)) {
    lower_loop(b, op, outputs);
    return true;
  }
  if (sums_pixels(op) && self->target->optimize) {
    outputs[0] = sum_before_unpooling(b, self, op);
    if (!outputs[0]) outputs[0] = sum_before_padding(b, op);
    return outputs[0] != NULL;
  }
  if (op->def->kind == OAR_KIND_SLICE && self->target->optimize) {
    outputs[0] = crop_in_convolution(b, self, op);
    return outputs[0] != NULL;
  }
  // The transient window ops are the kernel ops that this rule has built itself.
  if (op->def->kind != OAR_KIND_WINDOW || oar_is_transient(op->def)) return false;
  outputs[0] = oar_cast_like(b, lower_primitive(b, self, op), op->outputs[0]);
  return true;
}

oar_error *oar_lower_windows_pass(oar_graph **graph, const oar_pass_context *context) {
  oar_arena scratch = {0};
  window_lowering self = {.target = context->target,
                          .original_ops = (*graph)->ops.items,
                          .use_counts = oar_count_uses(*graph, &scratch)};
  const oar_rewriter rewriter = {
      .rule = lower_op, .context = &self, .enters_blocks = enters_no_block};
  oar_error *error =
      self.use_counts ? oar_rewrite_and_replace(graph, &rewriter) : oar_out_of_memory();
  oar_arena_free(&scratch);
  return error;
}
