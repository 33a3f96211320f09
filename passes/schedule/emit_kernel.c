// Picks a kernel's kind, and fills in that kind's fields. A standalone node's kind follows from its
// op. Any other group becomes a body, which is a matmul's epilogue if the group has a matmul.
#include "passes/schedule/emit_kernel.h"

#include "ops/primitive/cumulative.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sharding.h"
#include "passes/schedule/emit_body.h"
#include "passes/schedule/fault_order.h"

// ---- Kernels that run one op --------------------------------------------------------------------

static void describe_window(oar_kernel *kernel) {
  oar_buffer **inputs = kernel->inputs.items, **outputs = kernel->outputs.items;
  const oar_window geometry = oar_window_of(kernel->op);
  kernel->window = (oar_window_kernel){
      .geometry = geometry,
      .x = inputs[OAR_WINDOW_X],
      .y = inputs[OAR_WINDOW_Y],
      .bias = inputs[OAR_WINDOW_BIAS],
      .positions = inputs[OAR_WINDOW_POSITIONS],
      .result = outputs[0],
      .result_positions = oar_window_gives_positions(&geometry) ? outputs[1] : NULL,
  };
  switch (geometry.kind) {
    case OAR_WINDOW_CONVOLUTION: kernel->kind = OAR_KERNEL_CONVOLUTION; break;
    case OAR_WINDOW_WEIGHT_GRADIENT: kernel->kind = OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT; break;
    case OAR_WINDOW_SUM_POOL:
    case OAR_WINDOW_MAX_POOL: kernel->kind = OAR_KERNEL_POOLING; break;
  }
}

static void describe_attention(const oar_dataflow *flow, const oar_node *node, oar_kernel *kernel) {
  const oar_attention_shape shape = oar_attention_shape_of(kernel->op);
  oar_operand *inputs = OAR_NEW(flow->schedule_arena, oar_operand, OAR_ATTENTION_INPUT_COUNT);
  oar_operand *results = OAR_NEW(flow->schedule_arena, oar_operand, OAR_ATTENTION_RESULT_COUNT);
  if (!inputs || !results) return;
  bool is_gradient = kernel->op->def->kind == OAR_KIND_ATTENTION_GRADIENT;
  kernel->kind = is_gradient ? OAR_KERNEL_ATTENTION_GRADIENT : OAR_KERNEL_ATTENTION;
  kernel->attention = (oar_attention_kernel){.shape = shape, .inputs = inputs, .results = results};
  for (oar_attention_input i = 0; i < OAR_ATTENTION_INPUT_COUNT; i++) {
    inputs[i] = node->operands[i];
    if (inputs[i].buffer) inputs[i].view = oar_attention_input_view(&shape, i, &inputs[i].view);
  }
  for (size_t i = 0; i < (is_gradient ? OAR_ATTENTION_RESULT_COUNT : 1); i++) {
    size_t output;
    results[i].view = oar_attention_result_view(kernel->op, i, &output);
    results[i].buffer = kernel->outputs.items[output];
  }
}

// Returns the axes of a view from `first` up to `end`, coalesced.
static oar_view some_axes(const oar_view *view, int first, int end, int64_t offset) {
  oar_view part = {.rank = end - first, .offset = offset};
  for (int axis = first; axis < end; axis++) {
    part.shape[axis - first] = view->shape[axis];
    part.strides[axis - first] = view->strides[axis];
  }
  return oar_view_coalesce(&part);
}

static void describe_indexing(oar_kernel *kernel, const oar_node *node, oar_kernel_kind kind) {
  const oar_op *op = kernel->op;
  oar_buffer **inputs = kernel->inputs.items;
  kernel->kind = node->precedes_scatter ? OAR_KERNEL_GATHER : kind;
  kernel->indexing = (oar_indexing_kernel){
      .extents = oar_indexed_extents(op),
      .index_count = oar_element_count(&op->inputs[OAR_INDICES]->type),
      .x = inputs[OAR_INDEXED],
      .indices = inputs[OAR_INDICES],
      .updates = oar_kernel_scatters(kernel) ? inputs[OAR_UPDATES] : NULL,
      .result = kernel->outputs.count ? kernel->outputs.items[0] : NULL,
      .has_checked_indices = node->has_checked_indices,
      .commits = node->group->traits.commits,
      .old_rows = node->old_rows,
  };
  if (kernel->kind != OAR_KERNEL_GATHER) return;

  const oar_view view = node->operands[OAR_INDEXED].view;
  int axis = oar_axis_attribute(op);
  kernel->indexing.matrices = some_axes(&view, 0, axis, view.offset);
  kernel->indexing.row_stride = view.strides[axis];
  kernel->indexing.row = some_axes(&view, axis + 1, view.rank, 0);
}

static void describe_cumulative(oar_kernel *kernel) {
  kernel->kind = OAR_KERNEL_CUMULATIVE;
  kernel->cumulative = (oar_cumulative_kernel){
      .extents = oar_cumulative_axis(kernel->op),
      .fold = (oar_map)kernel->op->def->map,
      .reverse = oar_flag_attribute(kernel->op, "reverse"),
      .x = kernel->inputs.items[0],
      .result = kernel->outputs.items[0],
  };
}

static void describe_all_reduce(oar_kernel *kernel) {
  kernel->kind = OAR_KERNEL_ALL_REDUCE;
  kernel->all_reduce = (oar_all_reduce_kernel){.bucket = kernel->outputs.items[0]->storage};
}

// The rest comes from scheduling the loop's body.
static void describe_loop(oar_kernel *kernel) {
  const oar_loop loop = oar_loop_of(kernel->op);
  kernel->kind = OAR_KERNEL_LOOP;
  kernel->loop = (oar_loop_kernel){.length = loop.length,
                                   .count = kernel->inputs.items[OAR_LOOP_COUNT],
                                   .reverse = loop.reverse,
                                   .stops_early = loop.stops_early,
                                   .communicates = oar_op_communicates(kernel->op)};
}

// Sets the kind and the fields of a kernel whose op, inputs and outputs are set. Returns false if
// no kernel runs such an op by itself.
static bool describe_op(const oar_dataflow *flow, const oar_node *node, const oar_target *target,
                        oar_kernel *kernel) {
  oar_op_kind kind = kernel->op->def->kind;
  bool needs_runtime =
      kind == OAR_KIND_HOST || kind == OAR_KIND_ALL_REDUCE || kind == OAR_KIND_LOOP;
  if (target->runs_reference_kernels && !needs_runtime) {
    kernel->kind = OAR_KERNEL_REFERENCE;
    return kernel->op->def->reference != NULL;
  }
  switch (kind) {
    case OAR_KIND_CONCAT: kernel->kind = OAR_KERNEL_CONCAT; return true;
    case OAR_KIND_UNSLICE: kernel->kind = OAR_KERNEL_UNSLICE; return true;
    case OAR_KIND_LAST_OCCURRENCE: kernel->kind = OAR_KERNEL_LAST_OCCURRENCE; return true;
    case OAR_KIND_SPMM: kernel->kind = OAR_KERNEL_SPMM; return true;
    case OAR_KIND_SDDMM: kernel->kind = OAR_KERNEL_SDDMM; return true;
    case OAR_KIND_HOST: kernel->kind = OAR_KERNEL_HOST_CALL; return true;
    case OAR_KIND_GATHER: describe_indexing(kernel, node, OAR_KERNEL_GATHER); return true;
    case OAR_KIND_SCATTER_ADD: describe_indexing(kernel, node, OAR_KERNEL_SCATTER_ADD); return true;
    case OAR_KIND_SCATTER: describe_indexing(kernel, node, OAR_KERNEL_SCATTER); return true;
    case OAR_KIND_CUMULATIVE: describe_cumulative(kernel); return true;
    case OAR_KIND_WINDOW: describe_window(kernel); return true;
    case OAR_KIND_ATTENTION:
    case OAR_KIND_ATTENTION_GRADIENT: describe_attention(flow, node, kernel); return true;
    case OAR_KIND_ALL_REDUCE: describe_all_reduce(kernel); return true;
    case OAR_KIND_LOOP: describe_loop(kernel); return true;

    // The passes have removed these.
    case OAR_KIND_COMPOSITE:
    case OAR_KIND_IF:
    case OAR_KIND_WHILE:
    case OAR_KIND_SCAN:
    case OAR_KIND_VJP:
    case OAR_KIND_IS_TRAINING:
    case OAR_KIND_DRAW:
    case OAR_KIND_SIZE:
    case OAR_KIND_ROWS_READ:
    // These become buffers, strides, or nothing.
    case OAR_KIND_INPUT:
    case OAR_KIND_STATE:
    case OAR_KIND_CONSTANT:
    case OAR_KIND_RESHAPE:
    case OAR_KIND_TRANSPOSE:
    case OAR_KIND_SLICE:
    case OAR_KIND_BROADCAST:
    case OAR_KIND_KEEP:
    case OAR_KIND_FENCE:
    // These become instructions of a body.
    case OAR_KIND_ARANGE:
    case OAR_KIND_MAP:
    case OAR_KIND_CAST:
    case OAR_KIND_RANDOM_BITS:
    case OAR_KIND_CHECK:
    case OAR_KIND_REDUCE:
    case OAR_KIND_MATMUL:
    case OAR_KIND_UPDATE: break;
  }
  return false;
}

static oar_error *emit_standalone_kernel(const oar_dataflow *flow, const oar_node *node,
                                         const oar_target *target, oar_kernel *kernel) {
  *kernel = (oar_kernel){.op = node->op};
  for (size_t i = 0; i < node->operand_count; i++) {
    OAR_PUSH(flow->schedule_arena, kernel->inputs, node->operands[i].buffer);
  }
  for (size_t i = 0; i < node->output_count; i++) {
    OAR_PUSH(flow->schedule_arena, kernel->outputs, &node->outputs[i]->buffer);
  }
  if (flow->schedule_arena->failed) return oar_out_of_memory();
  if (describe_op(flow, node, target, kernel)) {
    return flow->schedule_arena->failed ? oar_out_of_memory() : NULL;
  }
  return oar_errorf(OAR_ERROR_PROGRAM, "a bug in Oarlock: %s has no kernel", node->op->def->type);
}

// ---- Kernels with a body ------------------------------------------------------------------------

static oar_error *emit_kernel_with_body(oar_dataflow *flow, const oar_fusion_group *group,
                                        const oar_target *target, oar_kernel *kernel) {
  oar_fused_body body;
  OAR_TRY(oar_emit_body(flow, group, &body));

  const oar_node *matmul = group->traits.matmul;
  if (matmul && oar_node_runs(matmul, OAR_KIND_WINDOW)) {
    OAR_TRY(emit_standalone_kernel(flow, matmul, target, kernel));
    kernel->outputs.count = 0;
    kernel->window.result = NULL;
    kernel->window.epilogue = body;
  } else if (matmul) {
    *kernel = (oar_kernel){
        .kind = OAR_KERNEL_MATMUL,
        .op = matmul->op,
        .matmul = {.left = matmul->operands[0], .right = matmul->operands[1], .epilogue = body},
    };
    OAR_PUSH(flow->schedule_arena, kernel->inputs, kernel->matmul.left.buffer);
    OAR_PUSH(flow->schedule_arena, kernel->inputs, kernel->matmul.right.buffer);
  } else {
    *kernel = (oar_kernel){.kind = OAR_KERNEL_FUSED, .fused = body};
  }

  OAR_EACH (instruction, body.code) {
    oar_buffer *buffer = instruction->operand.buffer;
    if (instruction->opcode == OAR_DO_LOAD) {
      OAR_PUSH(flow->schedule_arena, kernel->inputs, buffer);
    } else if (buffer) {
      OAR_PUSH(flow->schedule_arena, kernel->outputs, buffer);
    }
  }
  return flow->schedule_arena->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_emit_kernel(oar_dataflow *flow, const oar_fusion_group *group,
                           const oar_target *target, oar_kernel *kernel) {
  const oar_node *first = group->nodes.items[0];
  if (first->kind == OAR_NODE_STANDALONE)
    return emit_standalone_kernel(flow, first, target, kernel);
  return emit_kernel_with_body(flow, group, target, kernel);
}
