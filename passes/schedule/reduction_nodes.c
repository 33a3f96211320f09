// If the target reduces slabs, tall columns are reduced in stages. The first cuts the rows into
// short slabs, and gives a row of partial results for each. It therefore goes through memory in
// order, on any number of threads, and fuses with whatever computes the rows. The slabs depend on
// the shape alone, so the order of a sum does too.
#include "passes/schedule/reduction_nodes.h"

enum {
  // A matrix that is smaller than either of these is not worth a second stage.
  MIN_STAGED_ROWS = 192,
  MIN_STAGED_ELEMENTS = 1 << 15,
  // The slabs to aim for. With this many, each thread has several.
  WANTED_SLABS = 16,
  // A slab's rows are a multiple of this, which fills a matmul's register tiles.
  ROW_MULTIPLE = 24,
  // A slab is no larger than this many rows or this many elements, whichever is more.
  MAX_SLAB_ROWS = 96,
  MAX_SLAB_ELEMENTS = 1 << 13,
};

// The rows of a slab in the next stage of reducing `matrices` matrices to a row each.
static int64_t choose_slab_rows(int64_t matrices, int64_t rows, int64_t columns) {
  if (rows < MIN_STAGED_ROWS || rows * columns < MIN_STAGED_ELEMENTS) return rows;
  int64_t most = oar_max(MAX_SLAB_ROWS, MAX_SLAB_ELEMENTS / columns);
  int64_t wanted = oar_round_up(oar_min(matrices * rows / WANTED_SLABS, most), ROW_MULTIPLE);
  if (matrices == 1) return wanted;
  // Only the last slab of all may be short, so these must divide a matrix.
  while (wanted < rows && rows % wanted) wanted++;
  return oar_min(wanted, rows);
}

static oar_node *add_node(oar_bufferizer *self, oar_node shape, oar_operand terms) {
  shape.elements = oar_product(terms.view.shape, terms.view.rank);
  shape.operand_count = shape.output_count = 1;
  oar_node *node = oar_add_node(self->flow, shape);
  oar_set_operand(self->flow, node, 0, terms);
  return node;
}

// Gives a node a buffer of partial results, and returns that.
static oar_operand add_partials(oar_bufferizer *self, oar_node *node, int64_t slabs) {
  oar_value partials = *node->op->outputs[0];
  partials.name = NULL;
  partials.type =
      (oar_type){.dtype = partials.type.dtype, .rank = 2, .shape = {slabs, node->columns}};
  const oar_value *kept = oar_copy_to_schedule(self->flow, &partials, 1, sizeof partials);
  return oar_whole_buffer(kept ? oar_add_output(self->flow, node, 0, kept) : NULL);
}

static oar_node *add_column_reduction(oar_bufferizer *self, const oar_op *op, oar_operand terms) {
  const oar_type *type = &op->inputs[0]->type;
  int64_t matrices = type->rank == 3 ? type->shape[0] : 1;
  int64_t rows = type->shape[type->rank - 2];
  oar_node stage = {
      .kind = OAR_NODE_COLUMN_REDUCTION, .op = op, .columns = type->shape[type->rank - 1]};
  while (terms.buffer) {
    bool may_stage = self->target->fusion.reduces_slabs;
    stage.slab_rows = may_stage ? choose_slab_rows(matrices, rows, stage.columns) : rows;
    oar_node *node = add_node(self, stage, terms);
    if (!node || stage.slab_rows == rows) return node;
    rows = oar_ceil_div(rows, stage.slab_rows);
    terms = add_partials(self, node, matrices * rows);
  }
  return NULL;
}

void oar_add_reduction(oar_bufferizer *self, const oar_op *op) {
  const oar_type *result = &op->outputs[0]->type;
  const oar_operand terms = self->locations[op->inputs[0]->id];
  const oar_node along_rows = {
      .kind = OAR_NODE_ROW_REDUCTION, .op = op, .columns = op->inputs[0]->type.shape[1]};
  bool reduces_rows = result->shape[result->rank - 1] == 1;
  oar_node *last =
      reduces_rows ? add_node(self, along_rows, terms) : add_column_reduction(self, op, terms);
  if (last) oar_locate_output(self, last, 0);
}
