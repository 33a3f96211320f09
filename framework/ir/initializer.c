// Matches initializer patterns to parameters, and computes initial values. Random values come from
// Philox, and normal ones through the Box-Muller transform.
#include "framework/ir/initializer.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "base/options.h"
#include "framework/ir/philox.h"
#include "framework/ir/random_stream.h"
#include "framework/ir/transaction.h"

// One sample comes from each word of a Philox block.
enum { SAMPLES_PER_BLOCK = 4 };

// Returns false for a type that is unknown, too.
bool oar_initializer_is_random(const oar_initializer *initializer) {
  switch (initializer->type) {
    case OAR_INIT_DEFAULT:
    case OAR_INIT_CONSTANT: return false;
    case OAR_INIT_UNIFORM:
    case OAR_INIT_NORMAL:
    case OAR_INIT_FAN_IN_UNIFORM:
    case OAR_INIT_XAVIER_UNIFORM:
    case OAR_INIT_KAIMING_NORMAL: return true;
  }
  return false;
}

oar_initializer oar_checked_initializer(oar_builder *b, const oar_initializer *given) {
  oar_initializer copy = OAR_INITIALIZER_INIT;
  oar_fail_with(b, oar_read_options(&copy, given, "oar_initializer"));
  bool is_known = copy.type == OAR_INIT_DEFAULT || copy.type == OAR_INIT_CONSTANT ||
                  oar_initializer_is_random(&copy);
  if (!is_known) oar_fail(b, "unknown initializer type");
  if (!isfinite(copy.low + copy.high + copy.mean + copy.std)) {
    oar_fail(b, "low, high, mean and std must be finite");
  }
  if (copy.type == OAR_INIT_UNIFORM && copy.low > copy.high) oar_fail(b, "low is above high");
  if (copy.std < 0) oar_fail(b, "std is negative");
  return copy;
}

// ---- Patterns ----

void oar_initialize(oar_builder *b, const char *pattern, const oar_initializer *initializer) {
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "initializer", pattern, &transaction)) return;
  oar_initializer_rule rule = {
      .pattern = b->scope.source_info->name,
      .initializer = oar_checked_initializer(b, initializer),
  };
  if (!pattern || !*pattern) oar_fail(b, "the initializer has no pattern to match");
  if (rule.initializer.type == OAR_INIT_DEFAULT) oar_fail(b, "the initializer has no type");
  if (oar_builder_ok(b)) OAR_PUSH(b->graph->persistent, b->program->initializers, rule);
  oar_transaction_end(&transaction);
}

// Patterns match only floating parameters. `state` may be NULL.
static bool matches(const oar_initializer_rule *rule, const oar_state *state) {
  return state && state->role == OAR_STATE_PARAMETER && oar_is_floating(state->type.dtype) &&
         fnmatch(rule->pattern, state->name, 0) == 0;
}

const oar_initializer *oar_initializer_for(const oar_program *program, const oar_state *state) {
  const oar_initializer *chosen = &state->initializer;
  if (state->ignores_patterns) return chosen;
  OAR_EACH (rule, program->initializers) {
    if (matches(rule, state)) chosen = &rule->initializer;
  }
  return chosen;
}

static bool matches_any(const oar_initializer_rule *rule, const oar_graph *graph) {
  OAR_EACH (op, graph->ops) {
    if (matches(rule, (*op)->state)) return true;
  }
  return false;
}

void oar_warn_of_unused_initializers(oar_program *program) {
  OAR_EACH (rule, program->initializers) {
    if (matches_any(rule, program->graph)) continue;
    oar_program_warn(program, "initializer \"%s\" matches no parameter", rule->pattern);
  }
}

// ---- Values ----

// A sample is location + scale * s, where s is a standard normal or is uniform in (-1, 1).
typedef struct {
  bool is_normal;
  double location, scale;
} initial_distribution;

static initial_distribution distribution_of(const oar_initializer *initializer,
                                            const oar_type *type) {
  // As in PyTorch, a weight has shape [out, in, kernel...].
  double kernel_size = (double)oar_product(type->shape + 2, type->rank - 2);
  double fan_out = type->rank ? (double)type->shape[0] * kernel_size : 1;
  double fan_in = type->rank > 1 ? (double)type->shape[1] * kernel_size : fan_out;
  switch (initializer->type) {
    case OAR_INIT_UNIFORM:
      return (initial_distribution){
          .location = (initializer->low + initializer->high) / 2,
          .scale = (initializer->high - initializer->low) / 2,
      };
    case OAR_INIT_NORMAL:
      return (initial_distribution){
          .is_normal = true,
          .location = initializer->mean,
          .scale = initializer->std,
      };
    case OAR_INIT_XAVIER_UNIFORM:
      return (initial_distribution){.scale = sqrt(6 / (fan_in + fan_out))};
    case OAR_INIT_KAIMING_NORMAL:
      return (initial_distribution){.is_normal = true, .scale = sqrt(2 / fan_in)};
    case OAR_INIT_FAN_IN_UNIFORM: return (initial_distribution){.scale = 1 / sqrt(fan_in)};
    case OAR_INIT_DEFAULT:
    case OAR_INIT_CONSTANT: break;
  }
  return (initial_distribution){0};
}

static void standard_samples(oar_philox_block block, bool is_normal, double *samples) {
  for (int i = 0; i < SAMPLES_PER_BLOCK; i++) samples[i] = (block.words[i] + 0.5) * 0x1p-31 - 1;
  if (!is_normal) return;
  // The Box-Muller transform turns each pair of uniform samples into a pair of normal ones.
  for (int i = 0; i < SAMPLES_PER_BLOCK; i += 2) {
    double radius = sqrt(-2 * log((samples[i] + 1) / 2));
    double angle = M_PI * samples[i + 1];
    samples[i] = radius * cos(angle);
    samples[i + 1] = radius * sin(angle);
  }
}

static void fill_random(const oar_initializer *initializer, const oar_state *state, uint64_t seed,
                        void *data) {
  // Derive a key and a stream as a random op of this name would, but at the last offset and the
  // last iteration, which no step reaches.
  const uint64_t last_iteration = (uint64_t)UINT32_MAX << 32;
  oar_philox_block draw =
      oar_philox(seed, UINT64_MAX, last_iteration | oar_random_stream_of(state->name));
  uint64_t key = oar_philox_word64(draw, 0), stream = oar_philox_word64(draw, 1);

  const oar_type *type = &state->type;
  int64_t count = oar_element_count(type);
  initial_distribution d = distribution_of(initializer, type);
  for (int64_t i = 0; i < count; i += SAMPLES_PER_BLOCK) {
    double samples[SAMPLES_PER_BLOCK];
    oar_philox_block block = oar_philox(key, (uint64_t)i / SAMPLES_PER_BLOCK, stream);
    standard_samples(block, d.is_normal, samples);
    for (int64_t j = 0; j < oar_min(SAMPLES_PER_BLOCK, count - i); j++) {
      oar_store_float(type->dtype, data, i + j, d.location + d.scale * samples[j]);
    }
  }
}

static void fill_constant(const oar_type *type, double value, void *data) {
  if (value == 0) return;  // The memory is zeroed already.
  int64_t count = oar_element_count(type);
  for (int64_t i = 0; i < count; i++) oar_store_float(type->dtype, data, i, value);
}

void oar_state_initialize(const oar_program *program, const oar_state *state, uint64_t seed,
                          void *data) {
  const oar_type *type = &state->type;
  const oar_initializer *initializer = oar_initializer_for(program, state);
  if (state->data) {
    oar_cast_elements(type->dtype, state->data, type->dtype, data, oar_element_count(type));
  } else if (oar_initializer_is_random(initializer)) {
    fill_random(initializer, state, seed, data);
  } else {
    fill_constant(type, initializer->value, data);
  }
  if (state->has_zero_row) {
    size_t row_bytes = oar_byte_count(type) / (size_t)type->shape[0];
    memset((char *)data + (size_t)state->zero_row * row_bytes, 0, row_bytes);
  }
}
