// Initializers: which one applies to a parameter, and the values that it gives.
#ifndef OARLOCK_FRAMEWORK_IR_INITIALIZER_H_
#define OARLOCK_FRAMEWORK_IR_INITIALIZER_H_

#include "framework/ir/program.h"

// Whether an initializer draws random numbers, as opposed to filling with a constant.
bool oar_initializer_is_random(const oar_initializer *initializer);

// Returns a copy of the user's initializer, or the default one for NULL. Fails the builder if its
// fields make no sense.
oar_initializer oar_checked_initializer(oar_builder *b, const oar_initializer *given);

// Returns the initializer of the program's last pattern that applies to the state, or the state's
// own initializer if none does.
const oar_initializer *oar_initializer_for(const oar_program *program, const oar_state *state);

// Warns of each initializer pattern that matches no parameter, because it is probably misspelt.
void oar_warn_of_unused_initializers(oar_program *program);

// Writes a state's initial contents to `data`, which must be zeroed. Random contents depend only on
// the seed and the state's name, so they are the same on every device and replica.
void oar_state_initialize(const oar_program *program, const oar_state *state, uint64_t seed,
                          void *data);

#endif  // OARLOCK_FRAMEWORK_IR_INITIALIZER_H_
