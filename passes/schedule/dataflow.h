// The scheduler's picture of a graph: nodes that read buffers through views, and the groups of
// nodes that become kernels. dataflow.c makes it, fuse.c groups it, and schedule.c orders it.
#ifndef OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_
#define OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_

#include "passes/schedule/schedule.h"

typedef struct oar_node oar_node;
typedef struct oar_group oar_group;
typedef OAR_LIST(oar_node *) oar_nodes;

typedef enum {
  OAR_NODE_ELEMENTWISE,  // Also a copy, which has no op.
  OAR_NODE_ROW_REDUCTION,
  OAR_NODE_COLUMN_REDUCTION,
  OAR_NODE_MATMUL,
  OAR_NODE_UPDATE,
  OAR_NODE_ALONE,    // An op that is a kernel by itself.
  OAR_NODE_BARRIER,  // Follows all that can fail, and precedes all updates.
} oar_node_kind;

// A buffer that the schedule may turn out not to need.
typedef struct {
  oar_buffer buffer;  // First, so that a pointer to it leads here.
  oar_node *writer;   // Of a temporary.
  oar_nodes readers;
  bool is_fenced;  // No reader may fuse with its writer.
  bool is_result, is_listed;
} oar_storage;

static inline oar_storage *oar_storage_of(const oar_operand *operand) {
  return (oar_storage *)operand->buffer;
}

struct oar_node {
  oar_node_kind kind;
  const oar_op *op;
  size_t index;     // Nodes only wait for earlier ones.
  int64_t count;    // Of the elements that it visits.
  int64_t columns;  // That a reduction or product needs its domain to have. Otherwise 0.
  oar_operand *operands;
  size_t operand_count;
  oar_storage **outputs;  // An update's is its state.
  size_t output_count;
  oar_nodes predecessors, successors;
  const oar_predicate *demand;  // When its outputs are needed. NULL for always.

  oar_group *group;
  int instruction;  // That holds its value.
};

typedef struct {
  int64_t count, columns;  // The latter is 0 while any would do.
  const oar_node *product;
  bool reduces_rows, reduces_columns, commits;
} oar_domain;

struct oar_group {
  oar_nodes nodes;  // In order.
  oar_domain domain;
  size_t visit;    // Marks it in a search.
  size_t waiting;  // Edges from groups that have not run.
  size_t urgency;  // Lower ones run first.
};

typedef struct {
  oar_arena *arena;  // For what only scheduling needs.
  oar_arena *kept;   // For buffers, conditions and kernels.
  oar_nodes nodes;
  OAR_LIST(oar_storage *) results;
  oar_instruction_list draft;  // Where each kernel's body is written, until its length is known.
} oar_dataflow;

// These leave `flow->arena` failed if memory ran out.

// Copies items to `flow->kept`.
void *oar_keep(const oar_dataflow *flow, const void *items, size_t count, size_t size);

// Each node is a group by itself.
void oar_trace_dataflow(const oar_graph *graph, const oar_target *target, oar_dataflow *flow);
// Sets the nodes' demands. Only products and lone kernels are worth skipping, and wait for theirs.
void oar_find_predicates(oar_dataflow *flow);
void oar_fuse(oar_dataflow *flow, const oar_target *target);
// Writes the code of a fused group. Returns false if memory ran out.
bool oar_emit_body(oar_dataflow *flow, const oar_group *group, oar_fused_body *body);

oar_error *oar_make_kernel(oar_dataflow *flow, const oar_group *group, const oar_target *target,
                           oar_kernel *kernel);

// Whether each of the `others` is in the list.
bool oar_implies(const oar_predicate *list, const oar_predicate *others);

// The domain of a group of one.
oar_domain oar_node_domain(const oar_node *node);

#endif  // OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_
