// Generators are ordinary state, so steps advance them and checkpoints hold them like any other.
#ifndef OARLOCK_FRAMEWORK_IR_GENERATOR_H_
#define OARLOCK_FRAMEWORK_IR_GENERATOR_H_

#include <string.h>

#include "framework/ir/graph.h"

// The elements of a generator's int64 tensor, which is laid out as an oar_generator.
enum {
  OAR_GENERATOR_SEED,
  OAR_GENERATOR_OFFSET,
  OAR_GENERATOR_INFERENCE_OFFSET,
  OAR_GENERATOR_WORDS,
};

enum { OAR_LONGEST_GENERATOR_NAME = 128 };

// "@generator" for NULL or "", and "@generator.NAME" otherwise.
static inline oar_phrase oar_generator_state_name(const char *name) {
  return name && *name ? oar_phrasef("@generator.%s", name) : oar_phrasef("@generator");
}

// The reverse: "" for the default generator's state, and NULL for other state than a generator's.
static inline const char *oar_generator_name(const char *state_name) {
  static const char prefix[] = "@generator";
  if (strncmp(state_name, prefix, strlen(prefix)) != 0) return NULL;
  const char *rest = state_name + strlen(prefix);
  return !*rest ? rest : *rest == '.' ? rest + 1 : NULL;
}

static inline oar_generator oar_seeded_generator(uint64_t seed) {
  return (oar_generator){seed, 0, (uint64_t)1 << 63};
}

#endif  // OARLOCK_FRAMEWORK_IR_GENERATOR_H_
