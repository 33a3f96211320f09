// The ops with which optimizers and passes keep a gradient as a list of rows, or a matrix as a list
// of edges.
#include "framework/ir/builder.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sparse_matmul.h"

static void last_occurrence_infer(oar_builder *b, oar_op *op) {
  op->outputs[0]->type = op->inputs[0]->type;
  if (op->inputs[0]->type.rank != 1) oar_fail(b, "the keys must be a vector");
}

static void last_occurrence_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                      oar_fault *fault) {
  (void)fault;
  const int64_t *keys = inputs[0];
  int64_t *positions = outputs[0];
  int64_t count = op->inputs[0]->type.shape[0];
  for (int64_t i = 0; i < count; i++) {
    positions[i] = count - 1;
    while (keys[positions[i]] != keys[i]) positions[i]--;
  }
}

// For each key, the last position that holds an equal key. A scatter_add to these positions
// coalesces the duplicates in a list of rows. There are from 1 to 2^30 keys.
static const oar_op_def last_occurrence_op = {
    .type = "last_occurrence",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"keys", OAR_SIZES}},
    .outputs = {{"positions"}},
    .infer = last_occurrence_infer,
    .no_gradient = "it takes integers",
    .kind = OAR_KIND_LAST_OCCURRENCE,
    .reference = last_occurrence_reference,
};

static void rows_read_infer(oar_builder *b, oar_op *op) {
  (void)b;
  op->outputs[0]->type =
      (oar_type){.dtype = OAR_BOOL, .rank = 2, .shape = {op->inputs[0]->type.shape[0], 1}};
}

// Given a table's gradient, a column that says which rows the gradient has terms for, even if those
// are zero. That follows from the ops that compute the gradient: see passes/sparse/count_reads.c.
static const oar_op_def rows_read_op = {
    .type = "rows_read",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"gradient", OAR_FLOATING}},
    .outputs = {{"mask"}},
    .infer = rows_read_infer,
    .no_gradient = "it gives bools",
    .kind = OAR_KIND_ROWS_READ,
};

static void replicated_infer(oar_builder *b, oar_op *op) {
  (void)b;
  op->outputs[0]->type = op->inputs[0]->type;
}

// A fence with no sharding rule, so that the replicas all-gather its input.
static const oar_op_def replicated_op = {
    .type = "replicated",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"x", OAR_ANY}},
    .outputs = {{"result"}},
    .infer = replicated_infer,
    .no_gradient = "it comes after differentiation",
    .kind = OAR_KIND_FENCE,
};

// ---- Sparse matmuls, which only a target that has their kernels gets ----

static void spmm_infer(oar_builder *b, oar_op *op) {
  (void)b;
  op->outputs[0]->type = op->inputs[OAR_EDGE_TO]->type;
}

static void sddmm_infer(oar_builder *b, oar_op *op) {
  (void)b;
  oar_size edges = op->inputs[OAR_EDGE_SOURCES]->type.shape[0];
  oar_size heads = op->inputs[OAR_EDGE_TO]->type.shape[1];
  op->outputs[0]->type = (oar_type){.dtype = OAR_FLOAT32, .rank = 2, .shape = {edges, heads}};
}

// clang-format off
#define EDGE_INPUTS \
  {"from", OAR_FLOATING}, {"sources", OAR_SIZES}, {"to", OAR_FLOATING}, {"targets", OAR_SIZES}
#define SPARSE_MATMUL_OP                                          \
  .visibility = OAR_VISIBILITY_TRANSIENT, .outputs = {{"result"}}, \
  .no_gradient = "it comes after differentiation"
// clang-format on

static const oar_op_def spmm_op = {
    .type = "spmm",
    .inputs = {EDGE_INPUTS, {"weights", OAR_FLOATING, OAR_PORT_OPTIONAL}},
    .infer = spmm_infer,
    .kind = OAR_KIND_SPMM,
    SPARSE_MATMUL_OP,
};

static const oar_op_def sddmm_op = {
    .type = "sddmm",
    .inputs = {EDGE_INPUTS},
    .infer = sddmm_infer,
    .kind = OAR_KIND_SDDMM,
    SPARSE_MATMUL_OP,
};

OAR_FAMILY(oar_sparse_ops, &last_occurrence_op, &rows_read_op, &replicated_op, &spmm_op, &sddmm_op);
