// Declares parameters and other state, for the user and for layers. A layer is an op that creates
// the parameters that it is not given. initializer.h computes their initial values.
#ifndef OARLOCK_FRAMEWORK_IR_PARAMETER_H_
#define OARLOCK_FRAMEWORK_IR_PARAMETER_H_

#include "framework/ir/program.h"

// For a layer's add_parameters(). Unless the op was given input `index`, makes that input a
// trainable parameter that is named after the layer and the port, such as "fc.weight". Under
// `reuse`, it looks that parameter up instead.
void oar_layer_parameter(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer);

// Works as oar_layer_parameter() does, but with `own_name`, such as "out_proj.weight", in place of
// the port's name.
void oar_layer_parameter_named(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                               const oar_type *type, const oar_initializer *initializer);

// Works as oar_layer_parameter() does, for a parameter that no optimizer trains and no initializer
// pattern applies to, such as a running mean. PyTorch calls these buffers.
void oar_layer_statistic(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer);

// Makes one row of a parameter start as zeros. A negative row counts from the end. The parameter
// must just have been declared, so that no other graph shares its description yet.
void oar_zero_initialize_row(oar_builder *b, oar_value *parameter, int64_t row);

// Adds a `state` op and names its value. `state` is copied, but its name and data are not, so they
// must be in the persistent arena.
oar_value *oar_declare_state(oar_builder *b, const oar_state *state);

#endif  // OARLOCK_FRAMEWORK_IR_PARAMETER_H_
