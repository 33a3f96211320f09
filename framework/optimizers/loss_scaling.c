// Builds the ops of dynamic loss scaling.
#include "framework/optimizers/loss_scaling.h"

#include "framework/optimizers/common.h"

enum {
  INITIAL_SCALE = 1 << 16,
  GROWTH_INTERVAL = 2000,  // The scale doubles after this many clean steps in a row.
};

#define MIN_SCALE 1.0
#define MAX_SCALE 0x1p64

static oar_value *all_finite(oar_builder *b, oar_value *x) {
  oar_value *is_finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(x));
  return OAR_EMIT(b, "min", OAR_INPUTS(is_finite));
}

// Returns x && !y for bools, in one op.
static oar_value *and_not(oar_builder *b, oar_value *x, oar_value *y) {
  return oar_greater(b, x, y);
}

// Returns the scale through a check. Gradients that overflow at the smallest scale, although the
// loss is finite, would make every later step skip in silence, so they fail the step instead.
static oar_value *checked_scale(oar_builder *b, oar_value *scale, oar_value *is_loss_finite,
                                oar_value *is_clean) {
  oar_value *is_smallest = oar_greater_equal(b, oar_float64(b, MIN_SCALE), scale);
  oar_value *is_stuck = oar_and(b, and_not(b, is_loss_finite, is_clean), is_smallest);
  return oar_check(b, scale, oar_not(b, is_stuck), "even loss scale",
                   "gives gradients that are not finite in float16");
}

static void update_scale(oar_builder *b, oar_value *scale, oar_value *clean_steps,
                         oar_value *is_loss_finite, oar_value *is_clean) {
  oar_value *checked = checked_scale(b, scale, is_loss_finite, is_clean);
  oar_value *one_more = oar_add(b, clean_steps, oar_int64(b, 1));
  oar_value *grows = oar_greater_equal(b, one_more, oar_int64(b, GROWTH_INTERVAL));
  oar_value *doubled =
      OAR_EMIT(b, "minimum", OAR_INPUTS(oar_scaled(b, scale, 2), oar_float64(b, MAX_SCALE)));
  oar_value *smallest = oar_float64(b, MIN_SCALE);
  oar_value *halved = oar_maximum(b, oar_scaled(b, checked, 0.5), smallest);
  oar_value *after_clean_step = oar_where(b, grows, doubled, scale);
  oar_update(b, scale, oar_where(b, is_clean, after_clean_step, halved));
  // The count starts again whenever the scale changes.
  oar_update(b, clean_steps, oar_masked(b, and_not(b, is_clean, grows), one_more));
}

oar_value *oar_append_scaled_backward(oar_builder *b, const oar_optimizer *optimizer,
                                      oar_value *loss, oar_value_span parameters,
                                      oar_value **gradients) {
  oar_value *scale =
      oar_declare_optimizer_scalar(b, optimizer, "loss_scale", OAR_FLOAT64, INITIAL_SCALE);
  oar_value *clean_steps = oar_declare_optimizer_scalar(b, optimizer, "clean_steps", OAR_INT64, 0);
  oar_value *seed = oar_times_scalar(b, oar_full_like(b, loss, 1), scale);
  oar_append_backward(b, loss, seed, parameters, (oar_value_span){0}, gradients);

  oar_value *inverse_scale = oar_div(b, oar_float64(b, 1), scale);
  oar_value *is_loss_finite = all_finite(b, loss);
  oar_value *is_clean = is_loss_finite;
  for (size_t i = 0; i < parameters.count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    is_clean = oar_and(b, is_clean, all_finite(b, gradients[i]));
    gradients[i] = oar_times_scalar(b, oar_widened(b, gradients[i]), inverse_scale);
  }
  // Unless the step is clean, it updates no state but the scale and its count.
  OAR_EMIT(b, "skip_unless", OAR_INPUTS(is_clean, scale, clean_steps));
  update_scale(b, scale, clean_steps, is_loss_finite, is_clean);
  return is_clean;
}
