#include "framework/optimizer.h"

#include <math.h>

#include "framework/backward.h"
#include "framework/emit.h"
#include "framework/parameter.h"

static void require_within(oar_builder *b, const char *name, double number, double bound) {
  if (number >= 0 && number < bound) return;
  oar_fail(b, "%s is %s, outside [0, %s)", name, oar_number(number).text, oar_number(bound).text);
}

static void check_settings(oar_builder *b, const oar_optimizer *settings) {
  if (settings->type < OAR_SGD || settings->type > OAR_ADAMW) oar_fail(b, "has no known type");
  if (settings->type != OAR_SGD && settings->momentum != 0) {
    oar_fail(b, "momentum is for SGD; Adam takes betas");
  }
  require_within(b, "learning_rate", settings->learning_rate, INFINITY);
  require_within(b, "momentum", settings->momentum, INFINITY);
  require_within(b, "the first of betas", settings->betas[0], 1);
  require_within(b, "the second of betas", settings->betas[1], 1);
  require_within(b, "eps", settings->eps, INFINITY);
  require_within(b, "weight_decay", settings->weight_decay, INFINITY);
  if (!oar_require_name(b, settings->name)) return;
  OAR_EACH (other, b->program->minimizations) {
    if (strcmp(other->settings.name, settings->name) != 0) continue;
    oar_fail(b, "%s has this name too; give each optimizer its own",
             oar_origin_place(other->origin).text);
  }
}

static void check_loss(oar_builder *b, const oar_value *loss) {
  if (!oar_require_value(b, loss, "the loss")) return;
  if (!loss->name) {
    oar_fail(b, "the loss has no name");
  } else if (!oar_is_floating(loss->type.dtype) || !oar_type_is_static(&loss->type) ||
             oar_element_count(&loss->type) != 1) {
    oar_fail(b, "the loss \"%s\" must be one floating number, but is %s%s", loss->name,
             oar_dtype_name(loss->type.dtype), oar_value_shape(loss).text);
  }
}

// Lists the parameters in the graph's order, each once, and warns of those that cannot change.
static void choose_parameters(oar_builder *b, const oar_value *loss, oar_minimization *record) {
  oar_graph *graph = b->graph;
  const oar_optimizer *settings = &record->settings;
  bool *chosen = OAR_NEW(&graph->arena, bool, graph->value_count);
  bool *reached = OAR_NEW(&graph->arena, bool, graph->value_count);
  for (size_t i = 0; settings->parameters && i < settings->parameter_count; i++) {
    const oar_value *value = settings->parameters[i];
    if (!oar_builder_ok(b) || !oar_require_value(b, value, "a parameter")) return;
    if (!value->op->state || !value->op->state->trainable) {
      oar_fail(b, "\"%s\" is not a trainable parameter", value->name ? value->name : "");
    }
    chosen[value->id] = true;
  }
  if (!oar_builder_ok(b)) return;
  oar_trace_gradient(graph, loss, reached);

  size_t warning_count = b->program->warnings.count;
  size_t reached_count = 0;
  OAR_EACH (op, graph->ops) {
    const oar_state *state = (*op)->state;
    if (!state || !(settings->parameters ? chosen[(*op)->outputs[0]->id] : state->trainable))
      continue;
    OAR_PUSH(graph->lasting, record->parameters, state->name);
    if (reached[(*op)->outputs[0]->id] && ++reached_count) continue;
    const char *warning = oar_arena_printf(
        graph->lasting, "\"%s\" does not depend on parameter \"%s\", so \"%s\" will not change it",
        loss->name, state->name, settings->name);
    if (warning) OAR_PUSH(graph->lasting, b->program->warnings, warning);
  }
  if (reached_count) return;
  b->program->warnings.count = warning_count;
  oar_fail(b, "the loss \"%s\" has no gradient for any parameter", loss->name);
}

void oar_minimize(oar_builder *b, oar_value *loss, const oar_optimizer *optimizer) {
  oar_minimization record = {.settings = OAR_OPTIMIZER_INIT(OAR_SGD)};
  oar_fail_with(b, oar_read_options(&record.settings, optimizer, "oar_optimizer"));
  oar_request request;
  if (!oar_request_begin(b, "optimizer", record.settings.name, &request)) return;
  record.origin = b->scope.origin;
  record.settings.name = record.origin->name;
  check_settings(b, &record.settings);
  check_loss(b, loss);
  if (oar_builder_ok(b)) {
    record.loss = loss->name;
    choose_parameters(b, loss, &record);
  }
  record.settings.parameters = NULL;
  if (oar_builder_ok(b)) OAR_PUSH(b->graph->lasting, b->program->minimizations, record);
  oar_request_end(&request);
}

// One optimizer's step. Its scalars are float64, and are cast where they meet a parameter.
typedef struct {
  oar_builder *b;
  const oar_optimizer *settings;
  oar_value *rate;   // Of the gradient, or in Adam of the ratio of the moments.
  oar_value *eps;    // Adam's, scaled as `rate` is.
  oar_value *decay;  // What AdamW multiplies weights by.
} stepper;

static oar_value *add_state(const stepper *s, const char *name, oar_type type, double initial) {
  oar_state state = {.type = type, .role = OAR_STATE_OPTIMIZER, .pinned = true};
  state.name = oar_arena_printf(s->b->graph->lasting, "%s.%s", s->settings->name, name);
  state.initializer = (oar_initializer){.type = OAR_INIT_CONSTANT, .value = initial};
  return state.name ? oar_declare_state(s->b, &state) : NULL;
}

// Updates a moment to decay * moment + sample, and returns that.
static oar_value *accumulate(const stepper *s, const oar_value *parameter, const char *name,
                             double decay, oar_value *sample) {
  oar_builder *b = s->b;
  name = oar_arena_printf(&b->graph->arena, "%s.%s", parameter->op->name, name);
  if (!oar_builder_ok(b)) return NULL;
  oar_type type = parameter->type;
  type.dtype = sample->type.dtype;
  oar_value *moment = add_state(s, name, type, 0);
  oar_value *next = oar_add(b, oar_scaled(b, moment, decay), sample);
  oar_update(b, moment, next);
  return next;
}

static void step_parameter(const stepper *s, oar_value *parameter, oar_value *gradient) {
  oar_builder *b = s->b;
  const oar_optimizer *settings = s->settings;
  oar_dtype dtype = oar_is_half(parameter->type.dtype) ? OAR_FLOAT32 : parameter->type.dtype;
  oar_value *w = oar_cast(b, parameter, dtype);
  oar_value *g = oar_cast(b, gradient, dtype);
  if (settings->weight_decay != 0 && settings->type == OAR_ADAMW) {
    w = oar_mul(b, w, oar_cast(b, s->decay, dtype));
  } else if (settings->weight_decay != 0) {
    g = oar_add(b, g, oar_scaled(b, w, settings->weight_decay));
  }

  oar_value *direction = g;
  if (settings->type != OAR_SGD) {
    const double *betas = settings->betas;
    oar_value *m = accumulate(s, parameter, "exp_avg", betas[0], oar_scaled(b, g, 1 - betas[0]));
    oar_value *v = accumulate(s, parameter, "exp_avg_sq", betas[1],
                              oar_mul(b, oar_scaled(b, g, 1 - betas[1]), g));
    oar_value *root = oar_sqrt(b, v);
    direction = oar_div(b, m, oar_add(b, root, oar_cast(b, s->eps, dtype)));
  } else if (settings->momentum != 0) {
    direction = accumulate(s, parameter, "momentum_buffer", settings->momentum, g);
  }
  w = oar_sub(b, w, oar_mul(b, direction, oar_cast(b, s->rate, dtype)));
  oar_update(b, parameter, oar_cast(b, w, parameter->type.dtype));
}

// 1 - beta^t
static oar_value *bias_correction(oar_builder *b, double beta, oar_value *t) {
  oar_value *power = oar_pow(b, oar_scalar(b, OAR_FLOAT64, beta), t);
  return oar_sub(b, oar_scalar(b, OAR_FLOAT64, 1), power);
}

static stepper begin_step(oar_builder *b, const oar_optimizer *settings) {
  stepper s = {b, settings};
  s.rate = add_state(&s, "learning_rate", (oar_type){OAR_FLOAT64}, settings->learning_rate);
  oar_value *count = add_state(&s, "step", (oar_type){OAR_INT64}, 0);
  oar_value *next_count = oar_add(b, count, oar_int64(b, 1));
  oar_update(b, count, next_count);
  if (settings->type == OAR_SGD) return s;

  oar_value *shrinkage = oar_scaled(b, s.rate, settings->weight_decay);
  s.decay = oar_sub(b, oar_scalar(b, OAR_FLOAT64, 1), shrinkage);
  // rate * (m / c1) / (sqrt(v / c2) + eps), with the corrections moved out of the elementwise part.
  oar_value *t = oar_cast(b, next_count, OAR_FLOAT64);
  oar_value *c1 = bias_correction(b, settings->betas[0], t);
  oar_value *root_c2 = oar_sqrt(b, bias_correction(b, settings->betas[1], t));
  s.rate = oar_div(b, oar_mul(b, s.rate, root_c2), c1);
  s.eps = oar_scaled(b, root_c2, settings->eps);
  return s;
}

void oar_append_optimizer(oar_builder *b, const oar_minimization *minimization) {
  const oar_table *values = &b->graph->values_by_name;
  size_t count = minimization->parameters.count;
  oar_value **parameters = OAR_NEW(&b->graph->arena, oar_value *, count);
  oar_value **gradients = OAR_NEW(&b->graph->arena, oar_value *, count);
  if (!oar_builder_ok(b)) return;
  for (size_t i = 0; i < count; i++) {
    parameters[i] = oar_table_get(values, minimization->parameters.items[i]);
  }
  oar_scope outer = b->scope;
  b->scope = (oar_scope){.origin = minimization->origin, .depth = 1};

  oar_value *loss = oar_table_get(values, minimization->loss);
  oar_value *finite = OAR_EMIT(b, "isfinite", OAR_INPUTS(loss));
  OAR_EMIT(b, "keep", OAR_INPUTS(oar_check(b, loss, finite, "the loss", "is not finite")));
  oar_append_backward(b, loss, oar_full_like(b, loss, 1), (oar_values){parameters, count},
                      (oar_values){0}, gradients);

  stepper s = begin_step(b, &minimization->settings);
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    oar_name_gradient(b, parameters[i], gradients[i]);
    step_parameter(&s, parameters[i], gradients[i]);
  }
  oar_leave(b, outer);
}
