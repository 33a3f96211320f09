// Two groups fit one kernel if three things hold:
//
// - They agree on one [rows, columns] domain, with at most one matmul and one size of slab.
// - Every node runs either once for each element of that domain, or once for each row.
// - Wherever one node reads another's value, it reads the element that the body has just computed,
//   so that the value can stay in a register.
#include "passes/schedule/fusion_rules.h"

// ---- The domain ---------------------------------------------------------------------------------

// Sets `fused` to the traits of the union of two groups. Returns false if they conflict.
static bool unite_traits(const oar_fusion_traits *a, const oar_fusion_traits *b,
                         oar_fusion_traits *fused) {
  if (a->matmul && b->matmul) return false;
  if (a->columns && b->columns && a->columns != b->columns) return false;
  if (a->slab_rows && b->slab_rows && a->slab_rows != b->slab_rows) return false;
  *fused = (oar_fusion_traits){
      .elements = oar_max(a->elements, b->elements),
      .columns = a->columns ? a->columns : b->columns,
      .matmul = a->matmul ? a->matmul : b->matmul,
      .reduces_rows = a->reduces_rows || b->reduces_rows,
      .slab_rows = oar_max(a->slab_rows, b->slab_rows),
      .commits = a->commits || b->commits,
  };
  return true;
}

static bool is_within_limits(const oar_fusion_limits *limits, const oar_fusion_traits *fused) {
  // Rows and columns that are both reduced leave only the slabs to be shared out among threads.
  enum { MIN_SLABS = 4 };
  bool reduces_both = fused->reduces_rows && fused->slab_rows;
  if (reduces_both && fused->elements < MIN_SLABS * fused->slab_rows * fused->columns) return false;
  int64_t longest_reduction = oar_max(fused->reduces_rows ? fused->columns : 0, fused->slab_rows);
  return !fused->matmul ||
         (limits->matmul_epilogues && longest_reduction <= limits->max_epilogue_reduction);
}

// Whether `elements` is one for each row, in a body that can hold per-row values.
static bool is_one_per_row(int64_t elements, int64_t total, const oar_fusion_traits *fused) {
  return fused->reduces_rows && elements * fused->columns == total;
}

static bool fits_domain(const oar_node *node, const oar_fusion_traits *fused) {
  if (node->elements == fused->elements) return true;
  bool is_elementwise = node->columns == 0;
  return is_elementwise && is_one_per_row(node->elements, fused->elements, fused);
}

static bool same_domain(const oar_fusion_traits *a, const oar_fusion_traits *b) {
  return a->reduces_rows == b->reduces_rows && a->elements == b->elements &&
         a->columns == b->columns;
}

// ---- Reads --------------------------------------------------------------------------------------

// Whether an operand repeats each element of its buffer along one row of the domain.
static bool is_row_broadcast(const oar_node *node, const oar_operand *operand,
                             const oar_fusion_traits *fused) {
  int64_t rows = oar_element_count(&operand->buffer->value->type);
  if (!is_one_per_row(rows, node->elements, fused)) return false;
  const oar_view broadcast = {.rank = 2, .shape = {rows, fused->columns}, .strides = {1, 0}};
  const oar_view expected = oar_view_coalesce(&broadcast);
  const oar_view actual = oar_view_coalesce(&operand->view);
  return oar_same_view(&actual, &expected);
}

// A matmul's operands and a random stream's key must be complete, in memory, before the body runs.
static bool reads_from_memory(const oar_node *node) {
  return node->kind == OAR_NODE_MATMUL || oar_node_runs(node, OAR_KIND_RANDOM_BITS);
}

// Whether a node can take an operand from its producer in the same body.
static bool can_read_in_register(const oar_node *node, const oar_operand *operand,
                                 const oar_fusion_traits *fused) {
  const oar_dataflow_buffer *buffer = oar_dataflow_buffer_of(operand->buffer);
  if (reads_from_memory(node) || buffer->is_fenced) return false;
  // A column's total is known only after the body has run on every row.
  if (buffer->producer->kind == OAR_NODE_COLUMN_REDUCTION) return false;
  return oar_is_whole_buffer(operand) || is_row_broadcast(node, operand, fused);
}

static bool updates(const oar_fusion_group *group, const oar_buffer *state) {
  OAR_EACH (node, group->nodes) {
    if ((*node)->kind == OAR_NODE_UPDATE && &(*node)->outputs[0]->buffer == state) return true;
  }
  return false;
}

// Whether a node can still read an operand once its group has fused with `other`.
static bool can_read(const oar_node *node, const oar_operand *operand,
                     const oar_fusion_group *other, const oar_fusion_traits *fused) {
  const oar_node *producer = oar_producer_of(operand->buffer);
  bool is_internal = producer && (producer->group == node->group || producer->group == other);
  if (is_internal) return can_read_in_register(node, operand, fused);

  // A body overwrites a state element by element, so it may read only the element that is next.
  const oar_buffer *buffer = oar_canonical_buffer(operand->buffer);
  bool is_overwritten = fused->commits && (updates(node->group, buffer) || updates(other, buffer));
  return !is_overwritten || (!reads_from_memory(node) && oar_is_whole_buffer(operand));
}

// ---- Groups -------------------------------------------------------------------------------------

// Whether each node of `group` can run in the kernel that `group` and `other` would make.
static bool all_nodes_fit(const oar_fusion_group *group, const oar_fusion_group *other,
                          const oar_fusion_traits *fused) {
  // Reads within the group were checked when it formed, and stay valid if its domain is unchanged.
  bool keeps_domain = same_domain(&group->traits, fused);

  OAR_EACH (item, group->nodes) {
    const oar_node *node = *item;
    if (!oar_node_is_fusible(node) || !fits_domain(node, fused)) return false;
    for (size_t i = 0; i < node->operand_count; i++) {
      const oar_node *producer = oar_producer_of(node->operands[i].buffer);
      if (keeps_domain && producer && producer->group == group) continue;
      if (!can_read(node, &node->operands[i], other, fused)) return false;
    }
  }
  return true;
}

bool oar_can_be_one_kernel(const oar_target *target, const oar_fusion_group *a,
                           const oar_fusion_group *b, oar_fusion_traits *fused) {
  if (!unite_traits(&a->traits, &b->traits, fused)) return false;
  if (!is_within_limits(&target->fusion, fused)) return false;
  return all_nodes_fit(a, b, fused) && all_nodes_fit(b, a, fused);
}
