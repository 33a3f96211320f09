// Declares parameters: those that layers create, and those that the user adds with oar_parameter().
#include "framework/ir/parameter.h"

#include <inttypes.h>

#include "framework/ir/initializer.h"
#include "framework/ir/transaction.h"
#include "framework/ir/value_names.h"

oar_value *oar_declare_state(oar_builder *b, const oar_state *state) {
  const oar_type *type = &state->type;
  if (!oar_type_is_static(type)) {
    return oar_fail(b, "parameter \"%s\" would have shape %s, but its sizes must be fixed",
                    state->name, oar_sizes_phrase(&b->graph->sizes, type->shape, type->rank).text);
  }
  if (!oar_type_fits(type)) return oar_fail(b, "parameter \"%s\" is too large", state->name);
  const oar_state *copy = oar_arena_copy(b->graph->persistent, state, 1, sizeof *state);
  if (!copy || !oar_builder_ok(b)) return NULL;
  oar_value *value = oar_emit_state(b, copy);
  oar_name_value(b, copy->name, value);
  return value;
}

// ---- The parameters of layers ----

static oar_value *find_reused_parameter(oar_builder *b, const char *name, const oar_type *type) {
  oar_value *value = oar_hash_table_get(&b->graph->values_by_name, name);
  if (!value || !value->op->state) return oar_fail(b, "there is no \"%s\" to reuse", name);
  if (oar_same_shape(&value->type, type)) return value;
  return oar_fail(b, "cannot reuse \"%s\", which has shape %s and not %s", name,
                  oar_value_shape_phrase(value).text,
                  oar_sizes_phrase(&b->graph->sizes, type->shape, type->rank).text);
}

// Fills in input `index` of a layer. `state` is complete except for its name.
static void add_to_layer(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                         oar_state state) {
  if (op->inputs[index]) return;
  if (!b->scope.parameter_prefix) {
    oar_fail(b, "a %s within a rule cannot create its %s: pass it in, or turn it off",
             op->def->type, op->def->inputs[index].name);
    return;
  }
  state.name = oar_arena_printf(b->graph->persistent, "%s.%s", b->scope.parameter_prefix, own_name);
  if (!oar_builder_ok(b)) return;
  if (b->scope.reuse) {
    op->inputs[index] = find_reused_parameter(b, state.name, &state.type);
    return;
  }
  op->inputs[index] = oar_declare_state(b, &state);
  op->created_inputs |= 1u << index;
}

void oar_layer_parameter_named(oar_builder *b, oar_op *op, size_t index, const char *own_name,
                               const oar_type *type, const oar_initializer *initializer) {
  const oar_state state = {.type = *type, .trainable = true, .initializer = *initializer};
  add_to_layer(b, op, index, own_name, state);
}

void oar_layer_parameter(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer) {
  oar_layer_parameter_named(b, op, index, op->def->inputs[index].name, type, initializer);
}

void oar_layer_statistic(oar_builder *b, oar_op *op, size_t index, const oar_type *type,
                         const oar_initializer *initializer) {
  const oar_state state = {.type = *type, .initializer = *initializer, .ignores_patterns = true};
  add_to_layer(b, op, index, op->def->inputs[index].name, state);
}

void oar_zero_initialize_row(oar_builder *b, oar_value *parameter, int64_t row) {
  if (!oar_builder_ok(b)) return;
  int64_t rows = parameter->type.rank ? parameter->type.shape[0] : 0;
  if (row < -rows || row >= rows) {
    oar_fail(b, "there is no row %" PRId64 " in shape %s", row,
             oar_value_shape_phrase(parameter).text);
    return;
  }
  oar_state *state = (oar_state *)parameter->op->state;
  state->has_zero_row = true;
  state->zero_row = row < 0 ? row + rows : row;
}

// ---- The user's parameters ----

// Checks that the user's initializer suits the element type, or chooses the default one.
static void resolve_initializer(oar_builder *b, oar_state *state) {
  oar_dtype dtype = state->type.dtype;
  oar_initializer *initializer = &state->initializer;
  if (initializer->type == OAR_INIT_DEFAULT) {
    *initializer = (oar_initializer)OAR_INITIALIZER_INIT;
    initializer->type = oar_is_floating(dtype) ? OAR_INIT_FAN_IN_UNIFORM : OAR_INIT_CONSTANT;
    return;
  }
  state->ignores_patterns = true;
  if (oar_initializer_is_random(initializer)) {
    if (!oar_is_floating(dtype)) {
      oar_fail(b, "only a floating parameter can have a random initializer");
    }
  } else if (!oar_dtype_holds(dtype, initializer->value)) {
    oar_fail(b, "%s cannot hold %s", oar_dtype_name(dtype), oar_number(initializer->value).text);
  }
}

oar_value *oar_parameter(oar_builder *b, const oar_feed *tensor, const oar_initializer *initializer,
                         bool trainable) {
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "parameter", tensor->name, &transaction)) return NULL;
  oar_state state = {
      .name = b->scope.source_info->name,
      .initializer = oar_checked_initializer(b, initializer),
  };
  oar_require_name(b, state.name);
  oar_fail_with(b, oar_type_of_feed(tensor, &state.type));

  oar_value *value = NULL;
  if (oar_builder_ok(b)) {
    state.trainable = trainable && oar_is_floating(state.type.dtype);
    resolve_initializer(b, &state);
    if (tensor->data) {
      size_t bytes = oar_byte_count(&state.type);
      state.data = oar_arena_copy(b->graph->persistent, tensor->data, bytes, 1);
    }
    value = oar_declare_state(b, &state);
  }
  return oar_transaction_end(&transaction) ? value : NULL;
}

void oar_set_pretrained(oar_builder *b, oar_value *parameter, bool pretrained) {
  if (!oar_builder_ok(b) || !oar_require_value(b, parameter, "the parameter")) return;
  if (!parameter->op->state) {
    oar_fail(b, "only a parameter can be pretrained");
    return;
  }
  oar_state *state = (oar_state *)parameter->op->state;
  state->pretrained = pretrained;
}
