// The layout and names of random generators.
//
// A generator is a seed and two Philox offsets, one for training and one for inference. It is
// ordinary state, so steps advance it and checkpoints hold it like any other state.
#ifndef OARLOCK_FRAMEWORK_IR_GENERATOR_H_
#define OARLOCK_FRAMEWORK_IR_GENERATOR_H_

#include <string.h>

#include "framework/ir/graph.h"

// The elements of a generator's int64 tensor, which is laid out as an oar_generator.
enum {
  OAR_GENERATOR_SEED = 0,
  OAR_GENERATOR_OFFSET = 1,
  OAR_GENERATOR_INFERENCE_OFFSET = 2,
  OAR_GENERATOR_WORDS = 3,
};

enum { OAR_LONGEST_GENERATOR_NAME = 128 };

// Returns the name of a generator's state: "@generator" for the default generator, whose name is
// NULL or "", and "@generator.NAME" for any other.
static inline oar_phrase oar_generator_state_name(const char *name) {
  return name && *name ? oar_phrasef("@generator.%s", name) : oar_phrasef("@generator");
}

// Returns the name of the generator that a state belongs to: "" for the default generator, or NULL
// if the state is not a generator. The result points into `state_name`.
static inline const char *oar_generator_name(const char *state_name) {
  static const char prefix[] = "@generator";
  if (strncmp(state_name, prefix, strlen(prefix)) != 0) return NULL;
  const char *rest = state_name + strlen(prefix);
  if (*rest == '\0') return rest;
  return *rest == '.' ? rest + 1 : NULL;
}

// Returns a generator that has drawn nothing. Inference starts half way through the offsets, so it
// never repeats the numbers of a training step.
static inline oar_generator oar_seeded_generator(uint64_t seed) {
  return (oar_generator){.seed = seed, .offset = 0, .inference_offset = (uint64_t)1 << 63};
}

#endif  // OARLOCK_FRAMEWORK_IR_GENERATOR_H_
