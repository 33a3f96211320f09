// The graph: ops in an order in which they can run, and the values that they assign once.
//
// Ops join a graph only through a builder. A copy of a graph borrows the attributes, names, origins
// and state descriptions of the original: those live in a `persistent` arena, whose owner outlives
// every graph derived from it.
#ifndef OARLOCK_FRAMEWORK_IR_GRAPH_H_
#define OARLOCK_FRAMEWORK_IR_GRAPH_H_

#include "framework/ir/sizes.h"

typedef struct oar_graph oar_graph;
typedef struct oar_unrolled_instance oar_unrolled_instance;
typedef struct oar_name_log_entry oar_name_log_entry;

// The op that the user wrote. Ops derived from it, by any rule or pass, share its origin.
typedef struct {
  const char *type, *name;
  const char *file;  // May be NULL.
  int line;          // May be 0.
} oar_source_info;

typedef enum { OAR_STATE_PARAMETER, OAR_STATE_OPTIMIZER, OAR_STATE_GENERATOR } oar_state_role;

// A tensor that lasts from step to step. The executor holds its contents.
typedef struct {
  const char *name;
  oar_type type;
  oar_state_role role;
  bool trainable;
  const void *data;  // The initial contents, or NULL to use an initializer.
  oar_initializer initializer;
  bool ignores_patterns;  // Whether `initializer` comes before the program's patterns.
  bool pretrained;        // Whether an executor must be given its contents.
  // Whatever the initializer, this index of the first axis starts as zeros, if it has one.
  bool has_zero_row;
  int64_t zero_row;
} oar_state;

struct oar_value {
  oar_type type;
  oar_graph *graph;
  oar_op *op;
  size_t id;         // Dense within the graph, for side tables.
  const char *name;  // The first of its names, if it has any.
  // The elements of a short int64 vector or scalar that is made of sizes and constants, or NULL.
  const oar_size *symbolic_data;
  oar_value *replacement;  // What stands for it, once a pass has taken it out of the graph.
};

// For an op that sees only some samples: row r of its input is, in the global batch, row
// first + r + r / run * gap. All are 0 for any other op.
typedef struct {
  int64_t first, run, gap;
} oar_row_map;

struct oar_op {
  const oar_op_def *def;
  const oar_source_info *source_info;
  const char *name;    // NULL if a rule made it.
  size_t index;        // In the graph's list.
  oar_value **inputs;  // At least one for each declared input; NULL where one is left out.
  size_t input_count;
  oar_value **outputs;
  size_t output_count;
  const oar_attribute *attributes;  // One for each declared attribute; nameless where not set.
  const oar_state *state;           // Of a `state` op.
  uint32_t random_stream;           // Selects the random stream of an op that draws.
  uint32_t created_inputs;          // A bit for each parameter that this layer created.
  oar_row_map rows;                 // For its faults.
  oar_unrolled_instance *instance;  // While loops are unrolled, the turn that it belongs to.
  // Itself, or anywhere within its decomposition or its blocks.
  bool is_random, reads_mode, updates_state, holds_blocks;
};

typedef struct {
  const char *name;
  oar_value *value;
} oar_name_binding;

// Where builders find op types.
typedef struct {
  const oar_op_def *(*find)(const char *type);
  // A user's type hides a built-in one, so that new op types break no program. The runtime's own
  // rules still mean the built-in one.
  const oar_op_def *(*find_built_in)(const char *type);
  const oar_op_def *(*at)(size_t index);  // NULL past the last.
} oar_op_registry;

struct oar_graph {
  oar_arena arena;
  oar_arena *persistent;
  const oar_op_registry *registry;
  oar_symbol_table sizes;
  OAR_LIST(oar_op *) ops;
  size_t value_count;
  OAR_LIST(oar_name_binding) names;
  oar_hash_table values_by_name;
  OAR_LIST(const char *) generators;  // The named ones that ops draw from.
  OAR_LIST(oar_value *) results;      // What a run returns.
  oar_dtype precision;                // The half type that training rounds factors to, if any.
  const oar_name_log_entry
      *name_log_position;  // For an executor's graphs: its program's last name then.
  oar_hash_table frozen;   // Of a graph with its optimizers, by name. See frozen.h.
};

// NULL if memory ran out.
oar_graph *oar_graph_create(oar_arena *persistent, const oar_op_registry *registry);
// An empty graph with the symbols and generators of `source`.
oar_graph *oar_graph_derive(const oar_graph *source, oar_arena *persistent);
void oar_graph_free(oar_graph *graph);

// `name` must last, and not be taken. False if memory ran out.
bool oar_graph_name(oar_graph *graph, const char *name, oar_value *value);
// Makes the name that was given last the first of its value's names.
void oar_graph_prefer_last_name(oar_graph *graph);
// The error suggests the nearest name.
oar_error *oar_graph_find(const oar_graph *graph, const char *name, oar_value **value);
bool oar_graph_contains(const oar_graph *graph, const oar_value *value);

typedef struct {
  size_t op_count, value_count, name_count;
} oar_graph_savepoint;

// Rolling back removes the ops and names added since the mark.
oar_graph_savepoint oar_graph_take_savepoint(const oar_graph *graph);
void oar_graph_roll_back(oar_graph *graph, oar_graph_savepoint mark);

// Sets `live` for each op that a marked value depends on, or that is live already. `needed` has an
// entry for each value, and gains those that live ops read.
void oar_graph_mark_live(const oar_graph *graph, bool *needed, bool *live);
// The same, for what a run needs: the results, and the effects, which are the ops with no outputs.
void oar_graph_mark_live_in_step(const oar_graph *graph, bool *needed, bool *live);

// How often each value, by id, is an input or a result. NULL if memory ran out.
size_t *oar_count_uses(const oar_graph *graph, oar_arena *arena);

// Takes `error` and prefixes it with, say, `mlp.pbtxt:12: matmul "h2"`.
oar_error *oar_error_at(oar_error *error, const oar_source_info *source_info);
// "mlp.pbtxt:12", or failing that the op's type and name.
oar_phrase oar_source_location(const oar_source_info *source_info);

// "[batch, 10]".
oar_phrase oar_value_shape_phrase(const oar_value *value);

#endif  // OARLOCK_FRAMEWORK_IR_GRAPH_H_
