// The dataflow graph, which the stages of the scheduler share. It is discarded once the schedule is
// made. The body of each loop has a dataflow graph of its own.
//
// A node is a piece of work that reads buffers through strided views. An edge says that one node
// must run before another. Every node belongs to a fusion group, and each group becomes one kernel.
#ifndef OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_
#define OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_

#include <string.h>

#include "passes/schedule/kernel.h"

typedef struct oar_node oar_node;
typedef struct oar_fusion_group oar_fusion_group;
typedef OAR_LIST(oar_node *) oar_node_list;
typedef OAR_LIST(oar_fusion_group *) oar_group_list;

typedef enum {
  OAR_NODE_COPY,  // Writes the elements of a view to a dense temporary. It has no op.
  OAR_NODE_ELEMENTWISE,
  OAR_NODE_ROW_REDUCTION,
  OAR_NODE_COLUMN_REDUCTION,
  OAR_NODE_MATMUL,      // Or a convolution, once it has been given an epilogue.
  OAR_NODE_UPDATE,      // Overwrites a state.
  OAR_NODE_STANDALONE,  // An op that is a kernel by itself, and never fuses.
  OAR_NODE_BARRIER,     // Runs nothing. It follows every node that can fail, and precedes updates.
} oar_node_kind;

// A buffer with the nodes that write and read it. If fusion puts all of them in one group, the
// buffer's values are never stored, and the schedule does not list it.
typedef struct {
  oar_buffer buffer;   // The first member, so that oar_dataflow_buffer_of() can be a cast.
  oar_node *producer;  // The node that writes a temporary. NULL for any other buffer.
  oar_node_list consumers;
  oar_node *index_check;  // The node that checks the buffer, as indices, against the smallest size.
  oar_buffer *latest_version;  // For a state: itself, or the last scatter's result to lie over it.
  size_t last_use;   // The index of the last op to read any value that lies in the buffer.
  bool is_fenced;    // No consumer may fuse with the producer.
  bool is_result;    // The step or the loop's body returns the buffer, so it must be stored.
  bool is_borrowed;  // A loop's body reads the buffer from outside, and must not write over it.
  bool is_carried;   // It holds the current or the next value of one of a loop's carries.
  size_t first_access, last_access;  // For carries.c: the waves that touch a carried buffer.
  bool is_listed;                    // The buffer is in the schedule's list.
} oar_dataflow_buffer;

struct oar_node {
  oar_node_kind kind;
  const oar_op *op;  // NULL for a copy or the barrier.
  // Every edge leads to a higher index. It is the position in the list of nodes, until
  // rematerialization adds and removes some.
  size_t index;

  // How many elements a fusible node computes, or for a reduction how many it reads.
  int64_t elements;
  int64_t columns;    // The row length that a reduction or a matmul requires. 0 for other nodes.
  int64_t slab_rows;  // The rows that a column reduction folds together. 0 for other nodes.

  oar_operand *operands;  // An input that the op omits has a NULL buffer.
  size_t operand_count;
  oar_dataflow_buffer **outputs;  // An update's output is its state.
  size_t output_count;
  oar_node_list predecessors, successors;

  // For a gather or a scatter. oar_indexing_kernel explains the last two.
  bool precedes_scatter;  // The node is a gather that has the op of the scatter which it serves.
  bool has_checked_indices;
  oar_buffer *old_rows;

  oar_fusion_group *group;
  int instruction;  // Once the group's body is emitted, the instruction with the node's value.
};

// A summary of a group's nodes, from which its kernel's [rows, columns] domain follows.
typedef struct {
  int64_t elements;        // The size of the domain.
  int64_t columns;         // The row length, or 0 while no node requires a particular one.
  const oar_node *matmul;  // The group's one matmul, or NULL.
  bool reduces_rows;
  int64_t slab_rows;  // As in oar_fused_body.
  bool commits;       // The group has an update, or a late write (indexing_nodes.h).
} oar_fusion_traits;

// This bounds the registers that a body needs, and the time that a merge takes.
enum { OAR_MAX_GROUP_NODES = 128 };

struct oar_fusion_group {
  oar_node_list nodes;  // In order of index.
  oar_fusion_traits traits;

  size_t search_mark;    // For the cycle check: the number of the last search to reach the group.
  size_t pending_edges;  // For ordering: the edges from groups that are not yet in a wave.
  size_t priority;       // For ordering: a lower number runs earlier.
};

// When memory runs out in either arena, the scheduler's functions set `scratch->failed` and return
// NULL or do nothing. A stage can therefore check once, at its end.
typedef struct {
  oar_arena *scratch;         // Holds nodes and groups, and is freed after scheduling.
  oar_arena *schedule_arena;  // Holds buffers and kernels, which the schedule keeps.
  bool is_loop_body;
  oar_node_list nodes;
  OAR_LIST(oar_dataflow_buffer *) results;  // One for each result of the graph.
  oar_instruction_list scratch_code;        // Holds each body in turn, until its length is known.
} oar_dataflow;

// Every buffer that the scheduler sees was made by oar_add_buffer(). NULL gives NULL.
static inline oar_dataflow_buffer *oar_dataflow_buffer_of(oar_buffer *buffer) {
  return (oar_dataflow_buffer *)buffer;
}

// The node that writes a temporary. NULL for any other buffer, or if `buffer` is NULL.
static inline oar_node *oar_producer_of(oar_buffer *buffer) {
  return buffer ? oar_dataflow_buffer_of(buffer)->producer : NULL;
}

// Whether the node has an op, and that op is of this kind.
static inline bool oar_node_runs(const oar_node *node, oar_op_kind kind) {
  return node->op && node->op->def->kind == kind;
}

// Whether an operand reads each element of its buffer once, in order.
static inline bool oar_is_whole_buffer(const oar_operand *operand) {
  return oar_view_is_dense(&operand->view, oar_element_count(&operand->buffer->value->type));
}

// Whether two views have the same offset, shape and strides.
static inline bool oar_same_view(const oar_view *a, const oar_view *b) {
  if (a->rank != b->rank || a->offset != b->offset) return false;
  size_t bytes = (size_t)a->rank * sizeof(int64_t);
  return memcmp(a->shape, b->shape, bytes) == 0 && memcmp(a->strides, b->strides, bytes) == 0;
}

// Copies an array into the schedule's arena.
void *oar_copy_to_schedule(const oar_dataflow *flow, const void *items, size_t count, size_t size);

// Makes a buffer with room for `value`, and with no producer or consumers yet.
oar_buffer *oar_add_buffer(const oar_dataflow *flow, oar_buffer_role role, const oar_value *value);

// Appends a node, in a group of its own. The caller sets the kind, the op, the sizes and the counts
// of operands and outputs in `node`, and afterwards connects those with the functions below.
oar_node *oar_add_node(oar_dataflow *flow, oar_node node);

// Makes `later` wait for `earlier`. Does nothing if either is NULL, or if they are the same node.
void oar_add_edge(const oar_dataflow *flow, oar_node *earlier, oar_node *later);

// Records that `node` reads `buffer`, and so waits for that buffer's producer.
void oar_add_consumer(const oar_dataflow *flow, oar_buffer *buffer, oar_node *node);

// Sets one of a node's operands, and makes the node a consumer of the operand's buffer.
void oar_set_operand(const oar_dataflow *flow, oar_node *node, size_t index, oar_operand operand);

// Gives one of a node's outputs a new temporary, with room for `value`, and returns that.
oar_buffer *oar_add_output(const oar_dataflow *flow, oar_node *node, size_t index,
                           const oar_value *value);

// Undoes oar_set_operand().
void oar_clear_operand(oar_node *node, size_t index);

// Puts a node in a group, whose nodes stay in order of index. The second function also takes it out
// of the group that it was in.
void oar_insert_node(const oar_dataflow *flow, oar_node *node, oar_fusion_group *group);
void oar_move_node(const oar_dataflow *flow, oar_node *node, oar_fusion_group *group);

// Takes a node that nothing reads out of its group and off all its edges. Its `group` is then NULL.
void oar_detach_node(oar_node *node);

#endif  // OARLOCK_PASSES_SCHEDULE_DATAFLOW_H_
