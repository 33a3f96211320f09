#include "framework/ir/parameter.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

#include "base/options.h"
#include "framework/ir/philox.h"

oar_value *oar_declare_state(oar_builder *b, const oar_state *state) {
  if (!oar_type_is_static(&state->type)) {
    return oar_fail(b, "parameter \"%s\" would have shape %s, but its sizes must be fixed",
                    state->name,
                    oar_sizes_phrase(&b->graph->sizes, state->type.shape, state->type.rank).text);
  }
  if (!oar_type_fits(&state->type))
    return oar_fail(b, "parameter \"%s\" is too large", state->name);
  state = oar_arena_copy(b->graph->persistent, state, 1, sizeof *state);
  if (!state || !oar_builder_ok(b)) return NULL;
  oar_value *value = oar_emit_state(b, state);
  oar_name_value(b, state->name, value);
  return value;
}

static oar_value *reused_parameter(oar_builder *b, const char *name, const oar_type *type) {
  oar_value *value = oar_hash_table_get(&b->graph->values_by_name, name);
  if (!value || !value->op->state) return oar_fail(b, "there is no \"%s\" to reuse", name);
  if (oar_same_shape(&value->type, type)) return value;
  return oar_fail(b, "cannot reuse \"%s\", which has shape %s and not %s", name,
                  oar_value_shape_phrase(value).text,
                  oar_sizes_phrase(&b->graph->sizes, type->shape, type->rank).text);
}

// `state` lacks only its name.
static void add_to_layer(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                         oar_state state) {
  if (op->inputs[index]) return;
  if (!b->scope.parameter_prefix) {
    oar_fail(b, "a %s within a rule cannot create its %s: pass it in, or turn it off",
             op->def->type, op->def->inputs[index].name);
    return;
  }
  const char *name =
      oar_arena_printf(b->graph->persistent, "%s.%s", b->scope.parameter_prefix, own_name);
  if (!oar_builder_ok(b)) return;
  if (b->scope.reuse) {
    op->inputs[index] = reused_parameter(b, name, &state.type);
    return;
  }
  state.name = name;
  op->inputs[index] = oar_declare_state(b, &state);
  op->created_inputs |= 1u << index;
}

void oar_layer_parameter_named(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                               const oar_type *type, const oar_initializer *initializer) {
  add_to_layer(b, op, index, own_name,
               (oar_state){.type = *type, .trainable = true, .initializer = *initializer});
}

void oar_layer_parameter(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer) {
  oar_layer_parameter_named(b, op, index, op->def->inputs[index].name, type, initializer);
}

void oar_layer_statistic(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer) {
  add_to_layer(b, op, index, op->def->inputs[index].name,
               (oar_state){.type = *type, .initializer = *initializer, .ignores_patterns = true});
}

void oar_zero_initialize_row(oar_builder *b, oar_value *parameter, int64_t row) {
  if (!oar_builder_ok(b)) return;
  int64_t rows = parameter->type.rank ? parameter->type.shape[0] : 0;
  if (row < -rows || row >= rows) {
    oar_fail(b, "there is no row %" PRId64 " in shape %s", row,
             oar_value_shape_phrase(parameter).text);
    return;
  }
  oar_state *state = (oar_state *)parameter->op->state;  // No other graph shares it yet.
  state->has_zero_row = true;
  state->zero_row = row < 0 ? row + rows : row;
}

static oar_initializer read_initializer(oar_builder *b, const oar_initializer *given) {
  oar_initializer read = OAR_INITIALIZER_INIT;
  oar_fail_with(b, oar_read_options(&read, given, "oar_initializer"));
  if ((unsigned)read.type > OAR_INIT_KAIMING_NORMAL) oar_fail(b, "unknown initializer type");
  if (!isfinite(read.low + read.high + read.mean + read.std)) oar_fail(b, "a bound is not finite");
  if (read.type == OAR_INIT_UNIFORM && read.low > read.high) oar_fail(b, "low is above high");
  if (read.std < 0) oar_fail(b, "std is negative");
  return read;
}

oar_value *oar_parameter(oar_builder *b, const oar_feed *tensor, const oar_initializer *initializer,
                         bool trainable) {
  oar_transaction request;
  if (!oar_transaction_begin(b, "parameter", tensor->name, &request)) return NULL;
  oar_state state = {b->scope.source_info->name, .initializer = read_initializer(b, initializer)};
  oar_require_name(b, state.name);
  oar_fail_with(b, oar_type_of_feed(tensor, &state.type));
  oar_value *value = NULL;
  if (oar_builder_ok(b)) {
    bool floating = oar_is_floating(state.type.dtype);
    state.trainable = trainable && floating;
    state.ignores_patterns = state.initializer.type != OAR_INIT_DEFAULT;
    if (!floating && state.initializer.type > OAR_INIT_CONSTANT) {
      oar_fail(b, "only a floating parameter can start at random");
    }
    double start = state.initializer.value;
    if (state.initializer.type == OAR_INIT_CONSTANT && !oar_dtype_holds(state.type.dtype, start)) {
      oar_fail(b, "%s cannot hold %s", oar_dtype_name(state.type.dtype), oar_number(start).text);
    }
    if (!state.ignores_patterns) {
      state.initializer = (oar_initializer)OAR_INITIALIZER_INIT;
      state.initializer.type = floating ? OAR_INIT_FAN_IN_UNIFORM : OAR_INIT_CONSTANT;
    }
    if (tensor->data) {
      state.data =
          oar_arena_copy(b->graph->persistent, tensor->data, oar_byte_count(&state.type), 1);
    }
    value = oar_declare_state(b, &state);
  }
  return oar_transaction_end(&request) ? value : NULL;
}

void oar_set_pretrained(oar_builder *b, oar_value *parameter, bool pretrained) {
  if (!oar_builder_ok(b) || !oar_require_value(b, parameter, "the parameter")) return;
  if (parameter->op->state) {
    ((oar_state *)parameter->op->state)->pretrained = pretrained;
  } else {
    oar_fail(b, "only a parameter can be pretrained");
  }
}

void oar_initialize(oar_builder *b, const char *pattern, const oar_initializer *initializer) {
  oar_transaction request;
  if (!oar_transaction_begin(b, "initializer", pattern, &request)) return;
  oar_initializer_rule rule = {b->scope.source_info->name, read_initializer(b, initializer)};
  if (!pattern || !*pattern) oar_fail(b, "has no pattern to match");
  if (rule.initializer.type == OAR_INIT_DEFAULT) oar_fail(b, "has no type");
  if (oar_builder_ok(b)) OAR_PUSH(b->graph->persistent, b->program->initializers, rule);
  oar_transaction_end(&request);
}

static bool matches(const oar_initializer_rule *rule, const oar_state *state) {
  return state && state->role == OAR_STATE_PARAMETER && oar_is_floating(state->type.dtype) &&
         fnmatch(rule->pattern, state->name, 0) == 0;
}

const oar_initializer *oar_initializer_for(const oar_program *program, const oar_state *state) {
  const oar_initializer *chosen = &state->initializer;
  OAR_EACH (rule, program->initializers) {
    if (!state->ignores_patterns && matches(rule, state)) chosen = &rule->initializer;
  }
  return chosen;
}

void oar_warn_of_unused_initializers(oar_program *program) {
  OAR_EACH (rule, program->initializers) {
    bool used = false;
    OAR_EACH (op, program->graph->ops) used = used || matches(rule, (*op)->state);
    if (!used) oar_program_warn(program, "initializer \"%s\" matches no parameter", rule->pattern);
  }
}

// A distribution: `centre` plus `spread` times a standard normal, or a uniform within [-1, 1).
typedef struct {
  bool normal;
  double centre, spread;
} distribution;

static distribution distribution_of(const oar_initializer *initializer, const oar_type *type) {
  double window = (double)oar_product(type->shape + 2, type->rank - 2);
  double fan_out = type->rank ? (double)type->shape[0] * window : 1;
  double fan_in = type->rank > 1 ? (double)type->shape[1] * window : fan_out;
  switch (initializer->type) {
    case OAR_INIT_UNIFORM:
      return (distribution){false, (initializer->low + initializer->high) / 2,
                            (initializer->high - initializer->low) / 2};
    case OAR_INIT_NORMAL: return (distribution){true, initializer->mean, initializer->std};
    case OAR_INIT_XAVIER_UNIFORM: return (distribution){false, 0, sqrt(6 / (fan_in + fan_out))};
    case OAR_INIT_KAIMING_NORMAL: return (distribution){true, 0, sqrt(2 / fan_in)};
    default: return (distribution){false, 0, 1 / sqrt(fan_in)};
  }
}

static void standard_samples(oar_philox_block block, bool normal, double *samples) {
  for (int i = 0; i < 4; i++) samples[i] = (block.words[i] + 0.5) * 0x1p-31 - 1;
  for (int i = 0; normal && i < 4; i += 2) {  // Box and Muller's method.
    double radius = sqrt(-2 * log((samples[i] + 1) / 2));
    double angle = M_PI * samples[i + 1];
    samples[i] = radius * cos(angle);
    samples[i + 1] = radius * sin(angle);
  }
}

static void apply_initializer(const oar_initializer *initializer, const oar_state *state,
                              uint64_t seed, void *data) {
  const oar_type *type = &state->type;
  int64_t count = oar_element_count(type);
  if (initializer->type <= OAR_INIT_CONSTANT) {
    for (int64_t i = 0; initializer->value != 0 && i < count; i++) {
      oar_store_float(type->dtype, data, i, initializer->value);
    }
    return;
  }
  // The draw of an op with this name, at an offset and a turn that no step reaches.
  oar_philox_block draw =
      oar_philox(seed, UINT64_MAX, (uint64_t)UINT32_MAX << 32 | oar_random_stream_of(state->name));
  distribution shape = distribution_of(initializer, type);
  for (int64_t i = 0; i < count; i += 4) {
    double samples[4];
    standard_samples(
        oar_philox(oar_philox_word64(draw, 0), (uint64_t)i / 4, oar_philox_word64(draw, 1)),
        shape.normal, samples);
    for (int64_t j = 0; j < oar_min(4, count - i); j++) {
      oar_store_float(type->dtype, data, i + j, shape.centre + shape.spread * samples[j]);
    }
  }
}

void oar_state_initialize(const oar_program *program, const oar_state *state, uint64_t seed,
                          void *data) {
  const oar_type *type = &state->type;
  if (state->data) {
    oar_cast_elements(type->dtype, state->data, type->dtype, data, oar_element_count(type));
  } else {
    apply_initializer(oar_initializer_for(program, state), state, seed, data);
  }
  if (!state->has_zero_row) return;
  size_t row_bytes = oar_byte_count(type) / (size_t)type->shape[0];
  memset((char *)data + (size_t)state->zero_row * row_bytes, 0, row_bytes);
}
