// A program: a graph of named ops, and what a model file says around it.
#ifndef OARLOCK_FRAMEWORK_IR_PROGRAM_H_
#define OARLOCK_FRAMEWORK_IR_PROGRAM_H_

#include <stdatomic.h>

#include "base/used_files.h"
#include "framework/ir/builder.h"
#include "framework/ir/name_log.h"

enum { OAR_FORMAT_VERSION = 1 };

typedef struct {
  const char *pattern;
  oar_initializer initializer;
} oar_initializer_rule;

// What `minimize` records. Values go by name, so that it applies to any copy of the graph.
typedef struct {
  oar_optimizer options;  // Its `parameters` are not used.
  const oar_source_info *source_info;
  const char *loss;
  OAR_LIST(const char *) parameters;
} oar_optimizer_record;

struct oar_program {
  atomic_int references;  // Executors and derived programs borrow from `persistent`.
  oar_program *parent;
  oar_arena persistent;
  oar_graph *graph;  // Its results are the program's outputs.
  oar_builder builder;
  const char *name;
  oar_source_info location;  // Where the user is building.

  oar_hash_table ops_by_name, ops_by_stream;
  OAR_LIST(const oar_op *) named_ops;  // In the order in which they joined those tables.
  oar_hash_table unnamed_counts;       // By type.
  oar_hash_table reserved_streams;     // Of names that must not be chosen as defaults.
  oar_name_log_entry *name_log_tail;
  OAR_LIST(oar_initializer_rule) initializers;
  OAR_LIST(oar_optimizer_record) optimizers;
  OAR_LIST(const char *) warnings;
  oar_training training;
  oar_used_files files;
};

oar_error *oar_program_new(const char *name, const oar_op_registry *registry,
                           oar_program **program);
oar_program *oar_program_retain(const oar_program *program);

// A program with the initializers and training section of `parent`, and no optimizers. The caller
// replaces its empty graph with one derived from the parent's, through oar_program_set_graph().
oar_error *oar_program_derive(const oar_program *parent, oar_program **program);
oar_error *oar_program_set_graph(oar_program *program, oar_graph *graph);

// Adds a line for oar_program_warning().
OAR_PRINTF(2) void oar_program_warn(oar_program *program, const char *format, ...);

// The ops in blocks lose their names when a program is saved or derived, but keep the parameters
// and random streams of those names. This keeps later ops from getting such a name by default.
void oar_program_reserve_names(oar_program *program);
// Whether an op that the user has not named may have this name.
bool oar_program_name_is_free(const oar_program *program, const char *name);

// One thing that the user asks of a program, which is done whole or not at all.
typedef struct {
  oar_builder *b;
  oar_scope outer;
  oar_graph_savepoint mark;
  size_t generator_count, named_op_count, optimizer_count;
  oar_value *const *last_outputs;
  size_t last_output_count;
} oar_transaction;

// Errors until oar_transaction_end() are blamed on `type` and `name`, at the program's location. If
// this returns false, there is nothing to end.
bool oar_transaction_begin(oar_builder *b, const char *type, const char *name,
                           oar_transaction *request);
// Returns whether it succeeded. Either way, oar_builder_output() is as it was before the request.
bool oar_transaction_end(const oar_transaction *request);

// Fails unless `value` is one of the builder's graph. `what` is for the message.
bool oar_require_value(oar_builder *b, const oar_value *value, const char *what);
// Fails unless a user may choose `name`.
bool oar_require_name(oar_builder *b, const char *name);
// Gives a value a further name, which is copied.
void oar_name_value(oar_builder *b, const char *name, oar_value *value);

typedef struct {
  const char *name;
  const char *parameter_prefix;
  // NULL entries stay nameless. With no list at all, they are NAME, NAME:1, NAME:2 and so on.
  const char *const *output_names;
  size_t output_name_count;
  const uint32_t *random_stream;  // NULL to take it from the name.
} oar_op_names;

// oar_build(), with every name spelt out. Returns the outputs, or NULL.
oar_value *const *oar_build_named(oar_builder *b, const oar_op_spec *spec,
                                  const oar_op_names *names);

// The stream that a name selects.
uint32_t oar_random_stream_of(const char *name);

#endif  // OARLOCK_FRAMEWORK_IR_PROGRAM_H_
