// The graph IR: a list of ops in topological order, and the values that they produce. Each value is
// assigned once (SSA form).
//
// Ops join a graph only through a builder (builder.h). A graph uses two arenas. Its own arena holds
// the ops and values, and is freed with the graph. The persistent arena holds attributes, names,
// source info and state descriptions. Copies of the graph borrow those, so the persistent arena's
// owner (a program, an executor or a plan) must outlive every graph that is derived from it.
//
// A graph has no lock. Any number of threads may read one that no thread is changing.
#ifndef OARLOCK_FRAMEWORK_IR_GRAPH_H_
#define OARLOCK_FRAMEWORK_IR_GRAPH_H_

#include "base/arena.h"
#include "base/hash_table.h"
#include "framework/ir/sizes.h"

typedef struct oar_graph oar_graph;
typedef struct oar_name_log_entry oar_name_log_entry;  // See name_log.h.

// Identifies the op that the user wrote. Every op that a rule or a pass derives from that op points
// to the same source info, so errors and listings can name the user's op.
typedef struct {
  const char *type, *name;
  const char *file;  // NULL if unknown.
  int line;          // 0 if unknown.
} oar_source_info;

typedef enum { OAR_STATE_PARAMETER, OAR_STATE_OPTIMIZER, OAR_STATE_GENERATOR } oar_state_role;

// Describes a tensor that persists from step to step. The executor holds its contents.
typedef struct {
  const char *name;
  oar_type type;
  oar_state_role role;
  bool trainable;
  const void *data;  // The initial contents, or NULL to use an initializer.
  oar_initializer initializer;
  bool ignores_patterns;  // Whether `initializer` wins over the program's initializer patterns.
  bool pretrained;        // Whether the contents must be loaded before an executor can run.
  // If `has_zero_row`, index `zero_row` of the first axis starts as zeros whatever the initializer,
  // as an embedding's padding row does.
  bool has_zero_row;
  int64_t zero_row;
} oar_state;

struct oar_value {
  oar_type type;
  oar_graph *graph;
  oar_op *op;        // The op that produces the value.
  size_t id;         // Dense within the graph, so that it can index side tables.
  const char *name;  // The value's primary name, or NULL. It may have aliases in `graph->names`.
  // The elements of a short int64 vector or scalar that is computed from sizes and constants alone,
  // or NULL. Shape inference propagates these, so that `reshape(x, shape(y))` has a known shape.
  const oar_size *symbolic_data;
  oar_value *replacement;  // The value to use instead, once a pass has removed this one's op.
};

typedef OAR_LIST(oar_value *) oar_value_list;

// A borrowed array of values.
typedef struct {
  oar_value *const *items;
  size_t count;
} oar_value_span;

static inline oar_value_span oar_span_of(oar_value_list list) {
  return (oar_value_span){.items = list.items, .count = list.count};
}

// Maps the rows of an op that sees only a shard of the batch back to the global batch. In iteration
// n of a loop over micro-batches, local row r is global row first + n * step + r + r / run * gap.
// All are 0 for an op that sees the whole batch.
typedef struct {
  int64_t first, step, run, gap;
} oar_row_map;

struct oar_op {
  const oar_op_def *def;
  const oar_source_info *source_info;
  const char *name;    // NULL for an op that a rule made.
  size_t index;        // The op's position in `graph->ops`.
  oar_value **inputs;  // At least one entry for each declared input; NULL where one is omitted.
  size_t input_count;
  oar_value **outputs;
  size_t output_count;
  // One entry for each declared attribute, in the definition's order. An unset one has no name.
  const oar_attribute *attributes;
  const oar_state *state;   // What a `state` op reads. NULL for any other op.
  uint32_t random_stream;   // The stream that a random op draws from. See random_stream.h.
  uint32_t created_inputs;  // Bit i is set if input i is a parameter that this layer created.
  oar_row_map rows;         // Lets a fault report its row in the global batch.
  // For an op that can fail and has been moved out of loops: how many leading axes of its checked
  // input count their iterations. A fault's row is on the axis after those.
  int iteration_axes;

  // Each of these is true if it holds for the op or for any op in its decomposition or its blocks.
  bool is_random;
  bool reads_mode;  // Whether the result depends on training or inference mode.
  bool updates_state;
  bool holds_blocks;
};

typedef struct {
  const char *name;
  oar_value *value;
} oar_name_binding;

// How builders look op types up. The registry itself lives above this layer, in ops/.
typedef struct {
  // Finds a type, or returns NULL. A user's type hides a built-in one of the same name, so that
  // adding a built-in type breaks no program.
  const oar_op_def *(*find)(const char *type);
  // Finds only built-in types, which are what the runtime's own rules mean.
  const oar_op_def *(*find_built_in)(const char *type);
  // Enumerates the types. Returns NULL past the last.
  const oar_op_def *(*at)(size_t index);
} oar_op_registry;

struct oar_graph {
  oar_arena arena;
  oar_arena *persistent;
  const oar_op_registry *registry;
  oar_symbol_table sizes;  // The symbols of the dynamic sizes in the values' shapes.
  OAR_LIST(oar_op *) ops;
  size_t value_count;
  OAR_LIST(oar_name_binding) names;  // A value's primary name comes before its aliases.
  oar_hash_table values_by_name;
  OAR_LIST(const char *) generators;  // The named generators that ops draw from.
  oar_value_list results;             // The values that a step returns.
  // With mixed precision, the half type that training rounds matmul operands to.
  oar_dtype precision;
  // In an executor's graphs, the end of the program's name log when the executor was created.
  const oar_name_log_entry *name_log_position;
  // The frozen parameters, by name, once the optimizers are appended. See optimizers/frozen.h.
  oar_hash_table frozen;
};

// Creates an empty graph, or returns NULL if memory ran out. `persistent` must outlive the graph.
oar_graph *oar_graph_create(oar_arena *persistent, const oar_op_registry *registry);

// Creates an empty graph that has the symbols, generators and precision of `source`, for a pass to
// fill. Returns NULL if memory ran out.
oar_graph *oar_graph_derive(const oar_graph *source, oar_arena *persistent);

void oar_graph_free(oar_graph *graph);

// Binds an unused name to a value. The name is not copied, so it must be in the persistent arena.
// Returns false if memory ran out.
bool oar_graph_name(oar_graph *graph, const char *name, oar_value *value);

// Makes the most recently bound name the primary name of its value.
void oar_graph_prefer_last_name(oar_graph *graph);

// Looks a value up by name. The error for an unknown name suggests the nearest one.
oar_error *oar_graph_find(const oar_graph *graph, const char *name, oar_value **value);

// Whether the value's op is in the graph's list. A value inside a block is not.
bool oar_graph_contains(const oar_graph *graph, const oar_value *value);

// The size of a graph at some moment. Graphs grow at the end, so this is enough to roll back to.
typedef struct {
  size_t op_count, value_count, name_count;
} oar_graph_savepoint;

oar_graph_savepoint oar_graph_take_savepoint(const oar_graph *graph);

// Removes the ops and names that were added since the savepoint. Their memory stays valid.
void oar_graph_roll_back(oar_graph *graph, oar_graph_savepoint savepoint);

// Backward liveness analysis. `needed` is indexed by value id and `live` by op index, and the
// caller sets the roots in either. An op becomes live if one of its outputs is needed, and a value
// becomes needed if a live op reads it.
void oar_graph_mark_live(const oar_graph *graph, bool *needed, bool *live);

// Runs oar_graph_mark_live() with the roots of a step added: the graph's results, and its effects,
// which are the ops that have no outputs.
void oar_graph_mark_live_in_step(const oar_graph *graph, bool *needed, bool *live);

// Counts how often each value is an input or a result. Returns an array that is indexed by value
// id, or NULL if memory ran out.
size_t *oar_count_uses(const oar_graph *graph, oar_arena *arena);

// Takes ownership of `error` and returns it with a prefix such as `mlp.pbtxt:12: matmul "h2"`.
// Either argument may be NULL.
oar_error *oar_error_at(oar_error *error, const oar_source_info *source_info);

// Formats a location such as "mlp.pbtxt:12", or the op's type and name if there is no line.
oar_phrase oar_source_location(const oar_source_info *source_info);

// Formats a value's shape, such as "[batch, 10]".
oar_phrase oar_value_shape_phrase(const oar_value *value);

#endif  // OARLOCK_FRAMEWORK_IR_GRAPH_H_
