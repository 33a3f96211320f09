// Replaces each composite op by its decomposition, recursively, until only primitives remain.
// Attention has kernels of its own, and may stay whole.
//
// The pass also spells out the type in which each sum accumulates, as casts around the op. A later
// pass may divide a sum among replicas, and their partial sums must not be rounded to a half type.
#include "framework/ir/emit.h"
#include "framework/ir/widening.h"
#include "ops/primitive/attention.h"
#include "ops/primitive/reduction.h"
#include "passes/graph/half_matmul.h"
#include "passes/graph/passes.h"
#include "passes/graph/rewrite.h"

// Rebuilds an op that accumulates as a cast to its accumulator's type, the op in that type, and a
// cast back. Returns NULL if the op needs no casts.
static oar_value *widen_accumulator(oar_builder *b, const oar_op *op) {
  if (op->def->kind == OAR_KIND_REDUCE) return oar_sum_between_casts(b, op);
  oar_dtype dtype = op->outputs[0]->type.dtype;
  if (!oar_is_half(dtype)) return NULL;
  if (op->def->kind == OAR_KIND_MATMUL) return oar_cast(b, oar_matmul_in_float32(b, op), dtype);
  oar_value *const *wide = oar_op_add(b, oar_pending_widened_copy(b, op));
  return wide ? oar_cast(b, wide[0], dtype) : NULL;
}

// Attention's kernels multiply in float32. In mixed precision, a device that can multiply half
// types runs separate matmuls instead, as long as the scores take a bounded multiple of the other
// memory.
static bool runs_own_kernel(const oar_op *op, const oar_pass_context *context) {
  enum { MAX_UNFUSED_LENGTH = 1024 };
  if (!oar_is_attention(op) || !context->target->optimize) return false;
  bool is_mixed_precision = context->call->training && context->complete->precision;
  // On the CPU, which has epilogues, storing the scores would cost more than half types save.
  const oar_target *target = context->target;
  bool has_faster_matmuls =
      is_mixed_precision && target->has_half_matmul && !target->fusion.matmul_epilogues;
  return !has_faster_matmuls || oar_attention_shorter_length(op) > MAX_UNFUSED_LENGTH;
}

static bool decompose_op(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  if (op->def->accumulates) {
    outputs[0] = widen_accumulator(b, op);
    return outputs[0] != NULL;
  }
  if (!oar_is_composite(op->def) || runs_own_kernel(op, context)) return false;
  oar_emit_decomposition(b, op, outputs);
  return true;
}

oar_error *oar_decompose_pass(oar_graph **graph, const oar_pass_context *context) {
  const oar_rewriter rewriter = {.rule = decompose_op, .context = (void *)context};
  return oar_rewrite(*graph, &rewriter);
}
