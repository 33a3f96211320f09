#include "framework/optimizers/optimizer.h"

#include <math.h>

#include "framework/autodiff/backward.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"

// A float64 scalar, which is rounded once for all the float32 parameters that meet it.
typedef struct {
  oar_value *exact, *rounded;
} coefficient;

// A running average keeps one share of itself, and takes the other of each sample.
typedef struct {
  coefficient kept, taken;
} decay;

// One optimizer's step.
typedef struct {
  oar_builder *b;
  const oar_optimizer *settings;
  oar_value *rate;     // The learning rate, as scheduled.
  coefficient stride;  // The same, with Adam's corrections.
  coefficient eps;     // With Adam's correction.
  coefficient clip;    // The factor on every gradient, if there is one.
  decay of_gradients, of_squares;
  oar_value *clean;  // With loss scaling, whether every gradient is finite.
} stepper;

static oar_value *real(oar_builder *b, double number) { return oar_scalar(b, OAR_FLOAT64, number); }

static oar_value *at_most_one(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "minimum", OAR_INPUTS(x, real(b, 1)));
}

// x * factor, for a float64 scalar.
static oar_value *times(oar_builder *b, oar_value *x, oar_value *factor) {
  return x ? oar_mul(b, x, oar_cast(b, factor, x->type.dtype)) : NULL;
}

static oar_value *to_meet(oar_builder *b, coefficient *c, const oar_value *x) {
  if (!x || x->type.dtype == OAR_FLOAT64) return c->exact;
  if (!c->rounded) c->rounded = oar_cast(b, c->exact, OAR_FLOAT32);
  return c->rounded;
}

static oar_value *weighted(oar_builder *b, oar_value *x, coefficient *c) {
  return oar_mul(b, x, to_meet(b, c, x));
}

static oar_value *add_state(const stepper *s, const char *name, oar_type type, double initial) {
  oar_state state = {.type = type, .role = OAR_STATE_OPTIMIZER, .ignores_patterns = true};
  state.name = oar_arena_printf(s->b->graph->persistent, "%s.%s", s->settings->name, name);
  state.initializer = (oar_initializer){.type = OAR_INIT_CONSTANT, .value = initial};
  return state.name ? oar_declare_state(s->b, &state) : NULL;
}

// Updates a moment to kept * moment + sample, and returns that.
static oar_value *accumulate(const stepper *s, const oar_value *parameter, const char *name,
                             coefficient *kept, oar_value *sample) {
  oar_builder *b = s->b;
  name = oar_arena_printf(&b->graph->arena, "%s.%s", parameter->op->name, name);
  if (!oar_builder_ok(b)) return NULL;
  oar_type type = parameter->type;
  type.dtype = sample->type.dtype;
  oar_value *moment = add_state(s, name, type, 0);
  oar_value *next = oar_add(b, weighted(b, moment, kept), sample);
  oar_update(b, moment, next);
  return next;
}

// g / (sqrt(mean of the squared gradients) + eps), with `numerator` for g.
static oar_value *normalized(stepper *s, const oar_value *parameter, const char *name, oar_value *g,
                             oar_value *numerator) {
  oar_builder *b = s->b;
  oar_value *square = oar_mul(b, weighted(b, g, &s->of_squares.taken), g);
  oar_value *root = oar_sqrt(b, accumulate(s, parameter, name, &s->of_squares.kept, square));
  return oar_div(b, numerator, oar_add(b, root, to_meet(b, &s->eps, root)));
}

static oar_value *direction_of(stepper *s, const oar_value *parameter, oar_value *g) {
  oar_builder *b = s->b;
  const oar_optimizer *settings = s->settings;
  coefficient *kept = &s->of_gradients.kept;
  if (oar_is_adam(settings->type)) {
    oar_value *sample = weighted(b, g, &s->of_gradients.taken);
    oar_value *m = accumulate(s, parameter, "exp_avg", kept, sample);
    return normalized(s, parameter, "exp_avg_sq", g, m);
  }
  if (settings->type == OAR_RMSPROP) g = normalized(s, parameter, "square_avg", g, g);
  if (settings->momentum == 0) return g;
  oar_value *velocity = accumulate(s, parameter, "momentum_buffer", kept, g);
  return settings->nesterov ? oar_add(b, g, weighted(b, velocity, kept)) : velocity;
}

static void step_parameter(stepper *s, oar_value *parameter, oar_value *gradient) {
  oar_builder *b = s->b;
  oar_parameter_group own = oar_parameter_options(s->settings, parameter->op->state->name);
  oar_value *w = oar_widened(b, parameter);
  oar_value *g = oar_widened(b, gradient);
  // The rest then waits for that answer, and so is one sweep that writes the states in place.
  if (s->clean) g = oar_masked(b, s->clean, g);
  if (s->clip.exact) g = weighted(b, g, &s->clip);
  if (own.weight_decay != 0 && s->settings->type == OAR_ADAMW) {
    oar_value *shrinkage = oar_scaled(b, s->rate, own.learning_rate_factor * own.weight_decay);
    w = times(b, w, oar_sub(b, real(b, 1), shrinkage));
  } else if (own.weight_decay != 0) {
    g = oar_add(b, g, oar_scaled(b, w, own.weight_decay));
  }
  oar_value *direction = direction_of(s, parameter, g);
  double factor = own.learning_rate_factor;
  w = oar_sub(b, w,
              factor == 1 ? weighted(b, direction, &s->stride)
                          : times(b, direction, oar_scaled(b, s->stride.exact, factor)));
  oar_update(b, parameter, oar_cast(b, w, parameter->type.dtype));
}

// The rate after `t` steps.
static oar_value *scheduled(oar_builder *b, const oar_rate_schedule *schedule, oar_value *rate,
                            oar_value *t) {
  double warmup = (double)schedule->warmup_steps;
  if (warmup != 0) {
    oar_value *warmth = oar_div(b, oar_add(b, t, real(b, 1)), real(b, warmup + 1));
    rate = oar_mul(b, rate, at_most_one(b, warmth));
  }
  if (schedule->type == OAR_SCHEDULE_CONSTANT) return rate;
  if (schedule->type == OAR_SCHEDULE_STEP) {
    oar_value *periods = oar_div(b, t, real(b, (double)schedule->step_size));
    oar_value *drops = OAR_EMIT(b, "floor", OAR_INPUTS(periods));
    return oar_mul(b, rate, oar_pow(b, real(b, schedule->gamma), drops));
  }
  oar_value *elapsed = oar_maximum(b, oar_sub(b, t, real(b, warmup)), real(b, 0));
  oar_value *done = at_most_one(b, oar_div(b, elapsed, real(b, (double)schedule->steps - warmup)));
  if (schedule->type == OAR_SCHEDULE_COSINE) {
    oar_value *wave = OAR_EMIT(b, "cos", OAR_INPUTS(oar_scaled(b, done, M_PI)));
    done = oar_scaled(b, oar_sub(b, real(b, 1), wave), 0.5);
  }
  return oar_mul(b, rate, oar_sub(b, real(b, 1), oar_scaled(b, done, 1 - schedule->final_factor)));
}

// 1 - beta^t
static oar_value *bias_correction(oar_builder *b, double beta, oar_value *t) {
  return oar_sub(b, real(b, 1), oar_pow(b, real(b, beta), t));
}

static decay decay_by(oar_builder *b, double kept) {
  oar_value *rest = real(b, 1 - kept);
  return (decay){{real(b, kept)}, {rest}};
}

static stepper begin_step(oar_builder *b, const oar_optimizer *settings) {
  stepper s = {b, settings};
  s.rate = add_state(&s, "learning_rate", (oar_type){OAR_FLOAT64}, settings->learning_rate);
  oar_value *count = add_state(&s, "step", (oar_type){OAR_INT64}, 0);
  oar_value *next_count = oar_add(b, count, oar_int64(b, 1));
  oar_update(b, count, next_count);
  s.rate = scheduled(b, &settings->schedule, s.rate, oar_cast(b, count, OAR_FLOAT64));
  s.stride.exact = s.rate;
  s.eps.exact = real(b, settings->eps);
  bool is_adam = oar_is_adam(settings->type);
  s.of_gradients = decay_by(b, is_adam ? settings->betas[0] : settings->momentum);
  s.of_squares = decay_by(b, is_adam ? settings->betas[1] : settings->alpha);
  if (!is_adam) return s;

  // rate * (m / c1) / (sqrt(v / c2) + eps), with the corrections moved out of the elementwise part.
  oar_value *t = oar_cast(b, next_count, OAR_FLOAT64);
  oar_value *c1 = bias_correction(b, settings->betas[0], t);
  oar_value *root_c2 = oar_sqrt(b, bias_correction(b, settings->betas[1], t));
  s.stride.exact = oar_div(b, oar_mul(b, s.rate, root_c2), c1);
  s.eps.exact = oar_scaled(b, root_c2, settings->eps);
  return s;
}

// What brings the joint norm of the gradients, which may be NULL, within `limit`.
static oar_value *clipping_factor(oar_builder *b, oar_value_span gradients, double limit) {
  oar_value *total = real(b, 0);
  for (size_t i = 0; i < gradients.count; i++) {
    if (!gradients.items[i]) continue;
    oar_value *g = oar_widened(b, gradients.items[i]);
    oar_value *squares = OAR_EMIT(b, "sum", OAR_INPUTS(oar_mul(b, g, g)));
    total = oar_add(b, total, oar_cast(b, squares, OAR_FLOAT64));
  }
  oar_value *norm = oar_add(b, oar_sqrt(b, total), real(b, 1e-6));
  return at_most_one(b, oar_div(b, real(b, limit), norm));
}

static oar_value *all_finite(oar_builder *b, oar_value *x) {
  oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(x));
  return OAR_EMIT(b, "min", OAR_INPUTS(finite));
}

static void append_checked_backward(oar_builder *b, oar_value *loss, oar_value_span parameters,
                                    oar_value **gradients) {
  oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(loss));
  OAR_EMIT(b, "keep", OAR_INPUTS(oar_check(b, loss, finite, "the loss", "is not finite")));
  oar_append_backward(b, loss, oar_full_like(b, loss, 1), parameters, (oar_value_span){0},
                      gradients);
}

// Small gradients vanish in float16, so they are computed for a multiple of the loss. A step in
// which they overflow is skipped and halves the scale, which doubles after a run of clean steps.
// Returns whether this one is clean.
static oar_value *append_scaled_backward(const stepper *s, oar_value *loss,
                                         oar_value_span parameters, oar_value **gradients) {
  enum { FIRST_SCALE = 1 << 16, GROWTH_INTERVAL = 2000 };
  oar_builder *b = s->b;
  oar_value *scale = add_state(s, "loss_scale", (oar_type){OAR_FLOAT64}, FIRST_SCALE);
  oar_value *run = add_state(s, "clean_steps", (oar_type){OAR_INT64}, 0);
  oar_value *seed = times(b, oar_full_like(b, loss, 1), scale);
  oar_append_backward(b, loss, seed, parameters, (oar_value_span){0}, gradients);

  oar_value *inverse = oar_div(b, real(b, 1), scale);
  oar_value *loss_is_finite = all_finite(b, loss), *clean = loss_is_finite;
  for (size_t i = 0; i < parameters.count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    clean = oar_and(b, clean, all_finite(b, gradients[i]));
    gradients[i] = times(b, oar_widened(b, gradients[i]), inverse);
  }
  OAR_EMIT(b, "skip_unless", OAR_INPUTS(clean, scale, run));

  // What no smaller scale can cure would otherwise skip every step, in silence.
  oar_value *hopeless =
      oar_and(b, oar_greater(b, loss_is_finite, clean), oar_greater_equal(b, real(b, 1), scale));
  oar_value *checked = oar_check(b, scale, oar_not(b, hopeless), "even loss scale",
                                 "gives gradients that are not finite in float16");
  oar_value *longer = oar_add(b, run, oar_int64(b, 1));
  oar_value *grows = oar_greater_equal(b, longer, oar_int64(b, GROWTH_INTERVAL));
  oar_value *doubled = OAR_EMIT(b, "minimum", OAR_INPUTS(oar_scaled(b, scale, 2), real(b, 0x1p64)));
  oar_value *halved = oar_maximum(b, oar_scaled(b, checked, 0.5), real(b, 1));
  oar_update(b, scale, oar_where(b, clean, oar_where(b, grows, doubled, scale), halved));
  oar_update(b, run, oar_masked(b, oar_greater(b, clean, grows), longer));
  return clean;
}

void oar_append_optimizer(oar_builder *b, const oar_optimizer_record *minimization) {
  const oar_hash_table *values = &b->graph->values_by_name;
  const oar_optimizer *settings = &minimization->options;
  oar_value **parameters = OAR_NEW(&b->graph->arena, oar_value *, minimization->parameters.count);
  oar_value **gradients = OAR_NEW(&b->graph->arena, oar_value *, minimization->parameters.count);
  if (!oar_builder_ok(b)) return;
  size_t count = 0;
  OAR_EACH (name, minimization->parameters) {
    if (oar_parameter_options(settings, *name).frozen) continue;
    parameters[count++] = oar_hash_table_get(values, *name);
  }
  oar_scope outer = b->scope;
  b->scope = (oar_scope){.source_info = minimization->source_info, .depth = 1};

  oar_value *loss = oar_hash_table_get(values, minimization->loss);
  oar_value *clean = NULL;
  if (b->graph->precision == OAR_FLOAT16) {
    clean = append_scaled_backward(&(stepper){b, settings}, loss,
                                   (oar_value_span){parameters, count}, gradients);
  } else {
    append_checked_backward(b, loss, (oar_value_span){parameters, count}, gradients);
  }

  stepper s = begin_step(b, settings);
  s.clean = clean;
  if (settings->clip_norm != 0) {
    s.clip.exact = clipping_factor(b, (oar_value_span){gradients, count}, settings->clip_norm);
  }
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    oar_name_gradient(b, parameters[i], gradients[i]);
    step_parameter(&s, parameters[i], gradients[i]);
  }
  oar_leave_rule(b, outer);
}
