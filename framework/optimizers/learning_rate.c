// Builds linear warmup, and step, linear and cosine decay. program.proto has the formulas.
#include "framework/optimizers/learning_rate.h"

#include <math.h>

#include "framework/optimizers/common.h"

// min((t + 1) / (warmup_steps + 1), 1)
static oar_value *warmup_factor(oar_builder *b, const oar_rate_schedule *schedule, oar_value *t) {
  oar_value *length = oar_float64(b, (double)schedule->warmup_steps + 1);
  return oar_at_most_one(b, oar_div(b, oar_add(b, t, oar_float64(b, 1)), length));
}

// gamma ^ floor(t / step_size)
static oar_value *step_factor(oar_builder *b, const oar_rate_schedule *schedule, oar_value *t) {
  oar_value *periods = oar_div(b, t, oar_float64(b, (double)schedule->step_size));
  oar_value *drops = OAR_EMIT(b, "floor", OAR_INPUTS(periods));
  return oar_pow(b, oar_float64(b, schedule->gamma), drops);
}

// The fraction of the decay that is done: 0 until the warmup ends, and 1 from `steps` on.
static oar_value *progress(oar_builder *b, const oar_rate_schedule *schedule, oar_value *t) {
  double warmup = (double)schedule->warmup_steps;
  oar_value *zero = oar_float64(b, 0);
  oar_value *elapsed = oar_maximum(b, oar_sub(b, t, oar_float64(b, warmup)), zero);
  oar_value *length = oar_float64(b, (double)schedule->steps - warmup);
  return oar_at_most_one(b, oar_div(b, elapsed, length));
}

// (1 - cos(pi * x)) / 2, which goes from 0 to 1 as `x` does.
static oar_value *half_cosine(oar_builder *b, oar_value *x) {
  oar_value *cosine = OAR_EMIT(b, "cos", OAR_INPUTS(oar_scaled(b, x, M_PI)));
  return oar_scaled(b, oar_sub(b, oar_float64(b, 1), cosine), 0.5);
}

// Goes linearly from 1 to final_factor as `done` goes from 0 to 1.
static oar_value *decay_factor(oar_builder *b, const oar_rate_schedule *schedule, oar_value *done) {
  oar_value *drop = oar_scaled(b, done, 1 - schedule->final_factor);
  return oar_sub(b, oar_float64(b, 1), drop);
}

oar_value *oar_scheduled_rate(oar_builder *b, const oar_rate_schedule *schedule, oar_value *rate,
                              oar_value *t) {
  if (schedule->warmup_steps) rate = oar_mul(b, rate, warmup_factor(b, schedule, t));
  switch (schedule->type) {
    case OAR_SCHEDULE_CONSTANT: break;
    case OAR_SCHEDULE_STEP: return oar_mul(b, rate, step_factor(b, schedule, t));
    case OAR_SCHEDULE_LINEAR:
      return oar_mul(b, rate, decay_factor(b, schedule, progress(b, schedule, t)));
    case OAR_SCHEDULE_COSINE:
      return oar_mul(b, rate, decay_factor(b, schedule, half_cosine(b, progress(b, schedule, t))));
  }
  return rate;
}
