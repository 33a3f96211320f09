// An optimizer's options: checking them, and resolving its parameter groups.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIONS_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIONS_H_

#include "framework/ir/builder.h"

static inline bool oar_is_adam(oar_optimizer_type type) {
  return type == OAR_ADAM || type == OAR_ADAMW;
}

// Fails the builder if a hyperparameter is out of range, or does not apply to the optimizer's type
// or schedule. The name, the groups and the parameters are checked elsewhere.
void oar_check_optimizer_options(oar_builder *b, const oar_optimizer *options);

// Checks the optimizer's groups, and points it to copies of them in the persistent arena.
void oar_copy_parameter_groups(oar_builder *b, oar_optimizer *options);

// Whether a group's shell pattern matches the whole name of a parameter.
bool oar_parameter_group_matches(const oar_parameter_group *group, const char *parameter);

// Returns the options that apply to one parameter. For each option, the last group that matches
// and sets it wins, so no field of the result is OAR_INHERIT.
oar_parameter_group oar_parameter_options(const oar_optimizer *optimizer, const char *parameter);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_OPTIONS_H_
