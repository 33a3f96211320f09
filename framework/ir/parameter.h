// Parameters: how users and layers declare them, and the values that they start with.
#ifndef OARLOCK_FRAMEWORK_IR_PARAMETER_H_
#define OARLOCK_FRAMEWORK_IR_PARAMETER_H_

#include "framework/ir/program.h"

// For a layer's add_parameters(): unless the op was given input `index`, makes it a parameter that
// is named after the layer and the port, such as "fc.weight".
void oar_layer_parameter(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer);
// The same with a name of its own after the layer's, such as "out_proj.weight".
void oar_layer_parameter_named(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                               const oar_type *type, const oar_initializer *initializer);
// The same for one that no optimizer trains, such as a running mean.
void oar_layer_statistic(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer);

// Has one row of a parameter that was just declared start as zeros. A negative row counts from the
// end.
void oar_zero_initialize_row(oar_builder *b, oar_value *parameter, int64_t row);

// Adds a state to the graph under its name. `state` is copied, but not what it points to.
oar_value *oar_declare_state(oar_builder *b, const oar_state *state);

// The state's own initializer, or that of the last pattern that matches it.
const oar_initializer *oar_initializer_for(const oar_program *program, const oar_state *state);

// Warns of each pattern that matches no parameter, which is probably misspelt.
void oar_warn_of_unused_initializers(oar_program *program);

// Writes a state's initial contents, which depend on the seed and on its name, to zeroed memory.
void oar_state_initialize(const oar_program *program, const oar_state *state, uint64_t seed,
                          void *data);

#endif  // OARLOCK_FRAMEWORK_IR_PARAMETER_H_
