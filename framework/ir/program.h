// A program: a graph of named ops, together with the rest of what a model file holds, which is its
// initializer patterns, its optimizers and its training section.
//
// One thread at a time may build a program. The reference count is atomic, so executors and derived
// programs may be freed on any thread.
#ifndef OARLOCK_FRAMEWORK_IR_PROGRAM_H_
#define OARLOCK_FRAMEWORK_IR_PROGRAM_H_

#include <stdatomic.h>

#include "base/used_files.h"
#include "framework/ir/builder.h"
#include "framework/ir/name_log.h"

// The version of the model file format that this release writes.
enum { OAR_FORMAT_VERSION = 1 };

// Gives an initializer to every parameter whose name matches a shell pattern.
typedef struct {
  const char *pattern;
  oar_initializer initializer;
} oar_initializer_rule;

// What oar_minimize() records. It refers to values by name, so it applies to any copy of the graph.
typedef struct {
  oar_optimizer options;  // `options.parameters` is NULL; the list below replaces it.
  const oar_source_info *source_info;
  const char *loss;
  OAR_LIST(const char *) parameters;
} oar_optimizer_record;

struct oar_program {
  // The user holds one reference. Executors and derived programs hold others, because their graphs
  // borrow from `persistent`.
  atomic_int references;
  oar_program *parent;  // The program that this one was derived from, or NULL.
  oar_arena persistent;
  oar_graph *graph;  // The graph's results are the program's outputs.
  oar_builder builder;
  const char *name;
  oar_source_info location;  // The file and line at which the user is building.

  // The tables of op names, which op_table.h maintains.
  oar_hash_table ops_by_name;
  oar_hash_table ops_by_stream;        // The random ops, by their random streams.
  OAR_LIST(const oar_op *) named_ops;  // In order of registration, for rolling back.
  oar_hash_table unnamed_counts;       // For each op type, the N of its next default name TYPE_N.
  oar_hash_table reserved_streams;     // The streams of names that must not be chosen as defaults.

  oar_name_log_entry *name_log_tail;
  OAR_LIST(oar_initializer_rule) initializers;
  OAR_LIST(oar_optimizer_record) optimizers;
  OAR_LIST(const char *) warnings;
  oar_training training;
  oar_used_files files;  // The files that the program was made from. See program_files.h.
};

// Creates an empty program with one reference, which oar_program_free() releases.
oar_error *oar_program_new(const char *name, const oar_op_registry *registry,
                           oar_program **program);

// Adds a reference, and returns the same program.
oar_program *oar_program_retain(const oar_program *program);

// Creates a program that has the initializers and training section of `parent`, but no ops and no
// optimizers. The caller then gives it a graph with oar_program_set_graph().
oar_error *oar_program_derive(const oar_program *parent, oar_program **program);

// Replaces a derived program's graph by one that was derived from its parent's. Takes ownership of
// `graph`, even on failure.
oar_error *oar_program_set_graph(oar_program *program, oar_graph *graph);

// Adds a warning, for oar_program_warning() to return.
OAR_PRINTF(2) void oar_program_warn(oar_program *program, const char *format, ...);

#endif  // OARLOCK_FRAMEWORK_IR_PROGRAM_H_
