// Learning rate schedules. They are ops in the graph, so a step needs no help from the host.
#ifndef OARLOCK_FRAMEWORK_OPTIMIZERS_LEARNING_RATE_H_
#define OARLOCK_FRAMEWORK_OPTIMIZERS_LEARNING_RATE_H_

#include "framework/ir/builder.h"

// Returns the learning rate after `t` steps. `rate` is the base rate. All are float64 scalars.
oar_value *oar_scheduled_rate(oar_builder *b, const oar_rate_schedule *schedule, oar_value *rate,
                              oar_value *t);

#endif  // OARLOCK_FRAMEWORK_OPTIMIZERS_LEARNING_RATE_H_
