// Scalar helpers and state declarations for the ops of an optimizer.
#include "framework/optimizers/common.h"

#include "framework/ir/parameter.h"

oar_value *oar_at_most_one(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "minimum", OAR_INPUTS(x, oar_float64(b, 1)));
}

oar_value *oar_times_scalar(oar_builder *b, oar_value *x, oar_value *factor) {
  return x ? oar_mul(b, x, oar_cast(b, factor, x->type.dtype)) : NULL;
}

oar_value *oar_declare_optimizer_state(oar_builder *b, const oar_optimizer *optimizer,
                                       const char *name, const oar_type *type, double initial) {
  const oar_state state = {
      .name = oar_arena_printf(b->graph->persistent, "%s.%s", optimizer->name, name),
      .type = *type,
      .role = OAR_STATE_OPTIMIZER,
      .initializer = {.type = OAR_INIT_CONSTANT, .value = initial},
      .ignores_patterns = true,
  };
  return state.name ? oar_declare_state(b, &state) : NULL;
}

oar_value *oar_declare_optimizer_scalar(oar_builder *b, const oar_optimizer *optimizer,
                                        const char *name, oar_dtype dtype, double initial) {
  return oar_declare_optimizer_state(b, optimizer, name, &(oar_type){.dtype = dtype}, initial);
}
