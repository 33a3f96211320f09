// Random streams. Each random op has a 32-bit stream id, which becomes part of its Philox counter,
// so that two ops never draw the same numbers from one generator.
//
// The id is the CRC-32 of the op's name, not of its position, so adding an op to a model changes no
// other op's numbers. A model file stores an id that differs from the name's in the field `site`.
// These formulas decide every random number of a run, so changing them changes results.
#ifndef OARLOCK_FRAMEWORK_IR_RANDOM_STREAM_H_
#define OARLOCK_FRAMEWORK_IR_RANDOM_STREAM_H_

#include <stdint.h>

// Returns the stream of an op, or of a parameter's initial values, that has this name.
uint32_t oar_random_stream_of(const char *name);

// Returns the stream of the `ordinal`th op that a rule builds for an op whose stream is `parent`.
// Only the low 24 bits of the ordinal count.
uint32_t oar_child_random_stream(uint32_t parent, uint32_t ordinal);

#endif  // OARLOCK_FRAMEWORK_IR_RANDOM_STREAM_H_
