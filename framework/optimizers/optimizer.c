// The update rules of SGD with momentum, RMSprop, Adam and AdamW, with weight decay and clipping by
// the global norm. The formulas and the names of the state are PyTorch's.
//
// A lazy parameter (lazy.h) has the same formulas, under a mask of the rows that the step has read.
// The row_updates pass then computes only those rows.
#include "framework/optimizers/optimizer.h"

#include "framework/autodiff/backward.h"
#include "framework/optimizers/common.h"
#include "framework/optimizers/lazy.h"
#include "framework/optimizers/learning_rate.h"
#include "framework/optimizers/loss_scaling.h"
#include "framework/optimizers/options.h"

// Added to the gradients' norm before dividing by it, as in PyTorch's clip_grad_norm_().
#define CLIP_EPSILON 1e-6

// A float64 scalar that every parameter's update uses. Its float32 cast is built once, on demand.
typedef struct {
  oar_value *float64, *float32;
} coefficient;

// The weights of an exponential moving average: beta * average + (1 - beta) * sample.
typedef struct {
  coefficient beta, one_minus_beta;
} decay;

// The scalars that one optimizer's updates share.
typedef struct {
  oar_builder *b;
  const oar_optimizer *options;
  oar_value *learning_rate;  // The learning rate, after its schedule is applied.
  coefficient step_size;     // The learning rate with Adam's bias corrections.
  coefficient eps;           // Epsilon, with Adam's bias correction.
  coefficient lazy_eps;      // Epsilon without it, as SparseAdam has it.
  coefficient clip_factor;   // Multiplies every gradient. Empty without clipping.
  decay first_moment;   // The decay of Adam's mean gradient, or of SGD's and RMSprop's momentum.
  decay second_moment;  // The decay of the mean squared gradient.
  oar_value *is_clean;  // With loss scaling, whether every gradient is finite. Otherwise NULL.
} update_rule;

// ---- The update of one parameter ----

typedef struct {
  oar_value *value;
  oar_value *rows_read;  // For a lazy parameter, a column of bools. Otherwise NULL.
} trained_parameter;

// Updates the parameter itself, or one of its moments.
static void update_state(oar_builder *b, const trained_parameter *parameter, oar_value *state,
                         oar_value *next) {
  oar_update(b, state,
             parameter->rows_read ? oar_where(b, parameter->rows_read, next, state) : next);
}

// Returns the coefficient in the type of `x`, which is float32 or float64.
static oar_value *in_type_of(oar_builder *b, coefficient *c, const oar_value *x) {
  if (!x || x->type.dtype == OAR_FLOAT64) return c->float64;
  if (!c->float32) c->float32 = oar_cast(b, c->float64, OAR_FLOAT32);
  return c->float32;
}

static oar_value *times(oar_builder *b, oar_value *x, coefficient *c) {
  return oar_mul(b, x, in_type_of(b, c, x));
}

// Declares the state OPTIMIZER.PARAMETER.NAME, and updates it to beta * state + term. Returns the
// new value.
static oar_value *update_moment(const update_rule *rule, const trained_parameter *parameter,
                                const char *name, coefficient *beta, oar_value *term) {
  oar_builder *b = rule->b;
  const char *state_name =
      oar_arena_printf(&b->graph->arena, "%s.%s", parameter->value->op->name, name);
  if (!oar_builder_ok(b)) return NULL;
  oar_type type = parameter->value->type;
  type.dtype = term->type.dtype;  // A half parameter has float32 moments.
  oar_value *moment = oar_declare_optimizer_state(b, rule->options, state_name, &type, 0);
  oar_value *next = oar_add(b, times(b, moment, beta), term);
  update_state(b, parameter, moment, next);
  return next;
}

// Updates the moving average v of g^2, and returns numerator / (sqrt(v) + eps).
static oar_value *divide_by_rms(update_rule *rule, const trained_parameter *parameter,
                                const char *name, oar_value *g, oar_value *numerator) {
  oar_builder *b = rule->b;
  decay *weights = &rule->second_moment;
  oar_value *term = oar_mul(b, times(b, g, &weights->one_minus_beta), g);
  oar_value *rms = oar_sqrt(b, update_moment(rule, parameter, name, &weights->beta, term));
  coefficient *eps = parameter->rows_read ? &rule->lazy_eps : &rule->eps;
  return oar_div(b, numerator, oar_add(b, rms, in_type_of(b, eps, rms)));
}

// Returns what the step size multiplies, for gradient `g`, and updates the parameter's moments.
static oar_value *update_direction(update_rule *rule, const trained_parameter *parameter,
                                   oar_value *g) {
  oar_builder *b = rule->b;
  const oar_optimizer *options = rule->options;
  coefficient *beta = &rule->first_moment.beta;
  if (oar_is_adam(options->type)) {
    oar_value *term = times(b, g, &rule->first_moment.one_minus_beta);
    oar_value *m = update_moment(rule, parameter, "exp_avg", beta, term);
    return divide_by_rms(rule, parameter, "exp_avg_sq", g, m);
  }
  if (options->type == OAR_RMSPROP) g = divide_by_rms(rule, parameter, "square_avg", g, g);
  if (options->momentum == 0) return g;
  oar_value *velocity = update_moment(rule, parameter, "momentum_buffer", beta, g);
  return options->nesterov ? oar_add(b, g, times(b, velocity, beta)) : velocity;
}

static oar_value *times_step_size(update_rule *rule, oar_value *direction, double rate_factor) {
  oar_builder *b = rule->b;
  if (rate_factor == 1) return times(b, direction, &rule->step_size);
  return oar_times_scalar(b, direction, oar_scaled(b, rule->step_size.float64, rate_factor));
}

static void update_parameter(update_rule *rule, const trained_parameter *parameter,
                             oar_value *gradient) {
  oar_builder *b = rule->b;
  oar_parameter_group own = oar_parameter_options(rule->options, parameter->value->op->state->name);
  oar_value *w = oar_widened(b, parameter->value);
  oar_value *g = oar_widened(b, gradient);
  // The mask makes the whole update depend on the overflow check. The update then runs after the
  // check, as one kernel that writes the state in place.
  if (rule->is_clean) g = oar_masked(b, rule->is_clean, g);
  if (rule->clip_factor.float64) g = times(b, g, &rule->clip_factor);

  // AdamW decays the weights directly. The others add an L2 penalty to the gradient.
  if (own.weight_decay != 0 && rule->options->type == OAR_ADAMW) {
    oar_value *shrinkage =
        oar_scaled(b, rule->learning_rate, own.learning_rate_factor * own.weight_decay);
    w = oar_times_scalar(b, w, oar_sub(b, oar_float64(b, 1), shrinkage));
  } else if (own.weight_decay != 0) {
    g = oar_add(b, g, oar_scaled(b, w, own.weight_decay));
  }

  oar_value *direction = update_direction(rule, parameter, g);
  w = oar_sub(b, w, times_step_size(rule, direction, own.learning_rate_factor));
  update_state(b, parameter, parameter->value, oar_cast(b, w, parameter->value->type.dtype));
}

// ---- The scalars that all parameters share ----

// Returns 1 - beta^t.
static oar_value *bias_correction(oar_builder *b, double beta, oar_value *t) {
  oar_value *power = oar_pow(b, oar_float64(b, beta), t);
  return oar_sub(b, oar_float64(b, 1), power);
}

// Adam's update is rate * (m / c1) / (sqrt(v / c2) + eps). That equals
// (rate * sqrt(c2) / c1) * m / (sqrt(v) + eps * sqrt(c2)), which keeps the bias corrections c1 and
// c2 out of the elementwise work.
static void fold_bias_corrections(update_rule *rule, oar_value *step_number) {
  oar_builder *b = rule->b;
  const oar_optimizer *options = rule->options;
  oar_value *t = oar_cast(b, step_number, OAR_FLOAT64);
  oar_value *c1 = bias_correction(b, options->betas[0], t);
  oar_value *root_c2 = oar_sqrt(b, bias_correction(b, options->betas[1], t));
  rule->step_size.float64 = oar_div(b, oar_mul(b, rule->learning_rate, root_c2), c1);
  rule->eps.float64 = oar_scaled(b, root_c2, options->eps);
}

static decay decay_by(oar_builder *b, double beta) {
  decay weights = {0};
  weights.one_minus_beta.float64 = oar_float64(b, 1 - beta);
  weights.beta.float64 = oar_float64(b, beta);
  return weights;
}

// Declares the learning rate and the step count, advances the count, and builds the scalars. The
// learning rate is state so that the user can change it between steps.
static update_rule begin_updates(oar_builder *b, const oar_optimizer *options) {
  oar_value *base_rate = oar_declare_optimizer_scalar(b, options, "learning_rate", OAR_FLOAT64,
                                                      options->learning_rate);
  oar_value *count = oar_declare_optimizer_scalar(b, options, "step", OAR_INT64, 0);
  oar_value *next_count = oar_add(b, count, oar_int64(b, 1));
  oar_update(b, count, next_count);

  update_rule rule = {.b = b, .options = options};
  rule.learning_rate =
      oar_scheduled_rate(b, &options->schedule, base_rate, oar_cast(b, count, OAR_FLOAT64));
  rule.step_size.float64 = rule.learning_rate;
  rule.eps.float64 = rule.lazy_eps.float64 = oar_float64(b, options->eps);
  bool is_adam = oar_is_adam(options->type);
  rule.first_moment = decay_by(b, is_adam ? options->betas[0] : options->momentum);
  rule.second_moment = decay_by(b, is_adam ? options->betas[1] : options->alpha);
  if (is_adam) fold_bias_corrections(&rule, next_count);
  return rule;
}

// Returns the factor that brings the joint L2 norm of the gradients down to `limit`, or 1 if the
// norm is within it. A gradient may be NULL.
static oar_value *clipping_factor(oar_builder *b, oar_value *const *gradients, size_t count,
                                  double limit) {
  oar_value *total = oar_float64(b, 0);
  for (size_t i = 0; i < count; i++) {
    if (!gradients[i]) continue;
    oar_value *g = oar_widened(b, gradients[i]);
    oar_value *sum_of_squares = OAR_EMIT(b, "sum", OAR_INPUTS(oar_mul(b, g, g)));
    total = oar_add(b, total, oar_cast(b, sum_of_squares, OAR_FLOAT64));
  }
  oar_value *epsilon = oar_float64(b, CLIP_EPSILON);
  oar_value *norm = oar_add(b, oar_sqrt(b, total), epsilon);
  return oar_at_most_one(b, oar_div(b, oar_float64(b, limit), norm));
}

// ---- The whole step ----

// Appends the backward pass, with a check that fails the step if the loss is not finite.
static void append_checked_backward(oar_builder *b, oar_value *loss, oar_value_span parameters,
                                    oar_value **gradients) {
  oar_value *is_finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(loss));
  OAR_EMIT(b, "keep", OAR_INPUTS(oar_check(b, loss, is_finite, "the loss", "is not finite")));
  oar_append_backward(b, loss, oar_full_like(b, loss, 1), parameters, (oar_value_span){0},
                      gradients);
}

// Returns the record's parameters that are not frozen, as values of the builder's graph.
static oar_value_span unfrozen_parameters(oar_builder *b, const oar_optimizer_record *record) {
  oar_value **values = OAR_NEW(&b->graph->arena, oar_value *, record->parameters.count);
  if (!values) return (oar_value_span){0};
  size_t count = 0;
  OAR_EACH (name, record->parameters) {
    if (oar_parameter_options(&record->options, *name).frozen) continue;
    values[count++] = oar_hash_table_get(&b->graph->values_by_name, *name);
  }
  return (oar_value_span){.items = values, .count = count};
}

void oar_append_optimizer(oar_builder *b, const oar_optimizer_record *record) {
  const oar_optimizer *options = &record->options;
  oar_value_span parameters = unfrozen_parameters(b, record);
  oar_value **gradients = OAR_NEW(&b->graph->arena, oar_value *, parameters.count);
  if (!oar_builder_ok(b)) return;
  oar_scope outer = b->scope;
  b->scope = (oar_scope){.source_info = record->source_info, .depth = 1};

  const oar_hash_table lazy = oar_find_lazy_parameters(b);
  oar_value *loss = oar_hash_table_get(&b->graph->values_by_name, record->loss);
  oar_value *is_clean = NULL;
  if (b->graph->precision == OAR_FLOAT16) {
    is_clean = oar_append_scaled_backward(b, options, loss, parameters, gradients);
  } else {
    append_checked_backward(b, loss, parameters, gradients);
  }

  update_rule rule = begin_updates(b, options);
  rule.is_clean = is_clean;
  if (options->clip_norm != 0) {
    rule.clip_factor.float64 = clipping_factor(b, gradients, parameters.count, options->clip_norm);
  }
  for (size_t i = 0; i < parameters.count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    oar_name_gradient(b, parameters.items[i], gradients[i]);
    trained_parameter parameter = {.value = parameters.items[i]};
    if (oar_hash_table_get(&lazy, parameter.value->op->state->name)) {
      parameter.rows_read = OAR_EMIT(b, "rows_read", OAR_INPUTS(gradients[i]));
    }
    update_parameter(&rule, &parameter, gradients[i]);
  }
  oar_leave_rule(b, outer);
}
