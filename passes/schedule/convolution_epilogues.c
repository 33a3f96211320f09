// The epilogue's domain has a row for each pixel, and a column for each channel.
#include "passes/schedule/convolution_epilogues.h"

#include "passes/schedule/fusion_rules.h"

enum { MIN_CHANNELS = 16 };  // Narrower rows would leave most of the epilogue's vectors empty.

static bool takes_epilogue(const oar_node *node) {
  if (node->kind != OAR_NODE_STANDALONE || !oar_node_runs(node, OAR_KIND_WINDOW)) return false;
  const oar_window w = oar_window_of(node->op);
  return w.kind == OAR_WINDOW_CONVOLUTION && w.taps_last && !oar_window_gives_positions(&w) &&
         w.groups * w.group_outputs >= MIN_CHANNELS;
}

static bool fits_domain(const oar_fusion_traits *body, const oar_node *convolution) {
  if (body->matmul || body->commits || body->reduces_rows || body->slab_rows) return false;
  return body->elements == oar_element_count(&convolution->op->outputs[0]->type);
}

// Whether the group reads just the element of `result` that it is computing.
static bool reads_in_order(const oar_fusion_group *group, const oar_dataflow_buffer *result) {
  OAR_EACH (item, result->consumers) {
    const oar_node *reader = *item;
    for (size_t i = 0; reader->group == group && i < reader->operand_count; i++) {
      const oar_operand *operand = &reader->operands[i];
      if (operand->buffer == &result->buffer && !oar_is_whole_buffer(operand)) return false;
    }
  }
  return true;
}

// Only the first reader is tried. Running a later one early would keep its results live for longer.
static void try_first_reader(const oar_dataflow *flow, oar_cycle_check *cycle_check,
                             oar_node *node) {
  const oar_dataflow_buffer *result = node->outputs[0];
  if (result->is_fenced || !result->consumers.count) return;
  const oar_node *reader = result->consumers.items[0];
  oar_fusion_group *body = reader->group;
  if (!oar_node_is_fusible(reader) || !fits_domain(&body->traits, node)) return;
  if (!reads_in_order(body, result) || oar_may_form_cycle(cycle_check, node->group, body)) return;
  node->kind = OAR_NODE_MATMUL;
  node->elements = body->traits.elements;
  node->columns = body->traits.columns = node->op->outputs[0]->type.shape[3];
  body->traits.matmul = node;
  oar_move_node(flow, node, body);
}

// Of two convolutions that one body adds up, the later one gets it.
void oar_fuse_convolution_epilogues(oar_dataflow *flow, oar_cycle_check *cycle_check) {
  if (flow->is_loop_body) return;
  for (size_t i = flow->nodes.count; i-- > 0 && !flow->scratch->failed;) {
    oar_node *node = flow->nodes.items[i];
    if (takes_epilogue(node)) try_first_reader(flow, cycle_check, node);
  }
}
