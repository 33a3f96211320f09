// A program's table of named ops.
//
// An op's name prefixes its parameters and selects its random stream. So the table keeps names
// unique, keeps two random ops from sharing a stream, and chooses the default names.
#ifndef OARLOCK_FRAMEWORK_IR_OP_TABLE_H_
#define OARLOCK_FRAMEWORK_IR_OP_TABLE_H_

#include "framework/ir/program.h"

// Fails if an op has this name already. `def` is the new op's type, or NULL.
void oar_op_table_require_free(oar_builder *b, const char *name, const oar_op_def *def);

// Records the stream of a random op, or fails if another op draws from it.
void oar_op_table_claim_stream(oar_builder *b, const oar_op *op);

// Registers an op under its name.
void oar_op_table_add(oar_program *program, const oar_op *op);

// Frees the names and streams of all but the first `count` ops that were registered.
void oar_op_table_roll_back(oar_program *program, size_t count);

// Returns the first free name of the form TYPE_0, TYPE_1 and so on, or NULL if memory ran out.
const char *oar_op_table_default_name(oar_program *program, const char *type);

// Keeps default names from colliding with the ops inside the graph's blocks. Those ops lose their
// names when a program is saved or derived, but keep the parameters and streams of those names.
void oar_op_table_reserve_names(oar_program *program);

// Fills the table of a program that was given a whole graph at once.
void oar_op_table_index_graph(oar_program *program);

#endif  // OARLOCK_FRAMEWORK_IR_OP_TABLE_H_
