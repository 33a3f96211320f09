// Fuses message passing into sparse matmuls (ops/primitive/sparse_matmul.h), so that no tensor with
// a row for each edge is stored:
//
//     scatter_add(to, targets, weights * gather(from, sources))       -> spmm
//     sum(gather(from, sources) * gather(to, targets), last axes)     -> sddmm
//
// The gradient of the first is made of one of each.
#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/views.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/scatter_indices.h"

enum {
  MIN_MESSAGE_ELEMENTS = 1 << 15,  // Fewer stay in the cache, and cost less than the index checks.
  MIN_WIDTH = 4,                   // A narrower head does not fill a vector.
  MAX_DOT_WIDTH = 1024,            // A longer dot product needs a pairwise sum.
};

static int64_t edge_count(const oar_op *indexing) {
  return oar_element_count(&indexing->inputs[OAR_INDICES]->type);
}

// Whether a gather or a scatter moves enough float32 rows, and about as many as its table has. With
// fewer, it is a lookup in a large table, which must not be copied or read whole.
static bool moves_messages(const oar_op *op) {
  const oar_axis_extents table = oar_indexed_extents(op);
  int64_t edges = edge_count(op);
  if (op->outputs[0]->type.dtype != OAR_FLOAT32 || table.outer != 1) return false;
  bool is_dense_enough = table.size > 0 && edges >= table.size / 2;
  return is_dense_enough && edges * table.inner >= MIN_MESSAGE_ELEMENTS &&
         edges < OAR_MAX_LISTED_INDICES;
}

// Returns the gather of messages that gives all of `like`'s elements as `value`, or NULL.
static const oar_op *gather_of(const oar_value *value, const oar_value *like) {
  const oar_op *op = oar_under_reshapes(value)->op;
  bool is_whole = oar_element_count(&value->type) == oar_element_count(&like->type);
  return is_whole && op->def->kind == OAR_KIND_GATHER && moves_messages(op) ? op : NULL;
}

// Returns the number of heads, if `kept` has the first axes of `whole`, and size 1 on the others.
// Returns 0 if it does not, or if that leaves no whole number of wide enough heads for each edge.
static int64_t count_heads(const oar_type *kept, const oar_type *whole, int64_t edges) {
  int64_t count = oar_element_count(kept), leading = 1;
  if (kept->rank != whole->rank || count % edges != 0) return 0;
  for (int axis = 0; leading < count; axis++) {
    if (kept->shape[axis] != whole->shape[axis]) return 0;
    leading *= kept->shape[axis];
  }
  return oar_element_count(whole) / count >= MIN_WIDTH ? count / edges : 0;
}

static oar_value *table_in_heads(oar_builder *b, const oar_op *indexing, int64_t heads) {
  const oar_axis_extents table = oar_indexed_extents(indexing);
  const int64_t shape[] = {table.size, heads, table.inner / heads};
  return oar_reshape_to(b, indexing->inputs[OAR_INDEXED], 3, shape);
}

// Emits the op `type` over the tables and the indices of two ops. `weights` may be NULL.
static oar_value *emit_product(oar_builder *b, const char *type, const oar_op *from,
                               const oar_op *to, int64_t heads, oar_value *weights) {
  oar_value *sources = oar_flat_indices(b, from, from->inputs[OAR_INDICES]);
  oar_value *targets = oar_flat_indices(b, to, to->inputs[OAR_INDICES]);
  oar_value *inputs[] = {table_in_heads(b, from, heads), sources, table_in_heads(b, to, heads),
                         targets, NULL};
  if (weights) inputs[4] = oar_reshape_to(b, weights, 2, (int64_t[]){edge_count(from), heads});
  return OAR_EMIT(b, type, .inputs = inputs, .input_count = weights ? 5 : 4);
}

static oar_value *as_spmm(oar_builder *b, const oar_op *scatter) {
  int64_t edges = edge_count(scatter);
  const oar_value *messages = oar_under_reshapes(scatter->inputs[OAR_UPDATES]);
  const oar_op *gather = gather_of(messages, messages);
  if (gather && edge_count(gather) == edges)
    return emit_product(b, "spmm", gather, scatter, 1, NULL);

  for (size_t side = 0; side < 2 && oar_is_map(messages->op, OAR_MAP_multiply); side++) {
    oar_value *weights = messages->op->inputs[1 - side];
    gather = gather_of(messages->op->inputs[side], messages);
    int64_t heads = count_heads(&weights->type, &messages->type, edges);
    if (!gather || edge_count(gather) != edges || !heads) continue;
    return emit_product(b, "spmm", gather, scatter, heads, weights);
  }
  return NULL;
}

static oar_value *as_sddmm(oar_builder *b, const oar_op *sum) {
  const oar_value *terms = sum->inputs[0];
  const oar_op *product = oar_under_reshapes(terms)->op;
  if (!oar_is_map(product, OAR_MAP_multiply)) return NULL;
  const oar_op *from = gather_of(product->inputs[0], terms);
  const oar_op *to = gather_of(product->inputs[1], terms);
  if (!from || !to || edge_count(from) != edge_count(to)) return NULL;
  const oar_type kept = oar_reduction_kept_type(sum);
  int64_t heads = count_heads(&kept, &terms->type, edge_count(from));
  if (!heads || oar_indexed_extents(from).inner / heads > MAX_DOT_WIDTH) return NULL;
  return emit_product(b, "sddmm", from, to, heads, NULL);
}

static bool fuse_messages(oar_builder *b, const oar_op *op, oar_value **outputs, void *context) {
  (void)context;
  oar_value *product = NULL;
  if (op->def->kind == OAR_KIND_SCATTER_ADD && moves_messages(op)) product = as_spmm(b, op);
  if (op->def->kind == OAR_KIND_REDUCE && op->def->map == OAR_MAP_add) product = as_sddmm(b, op);
  if (product) outputs[0] = oar_reshape_like(b, product, op->outputs[0]);
  return product != NULL;
}

oar_error *oar_sparse_matmuls_pass(oar_graph **graph, const oar_pass_context *context) {
  (void)context;
  return oar_rewrite(*graph, &(oar_rewriter){.rule = fuse_messages});
}
