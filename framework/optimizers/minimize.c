// Checks an optimizer's settings, and records it in its program.
#include <fnmatch.h>
#include <math.h>

#include "base/options.h"
#include "framework/autodiff/backward.h"
#include "framework/optimizers/optimizer.h"

static void require_within(oar_builder *b, const char *name, double number, double bound) {
  if (number >= 0 && number < bound) return;
  oar_fail(b, "%s is %s, outside [0, %s)", name, oar_number(number).text, oar_number(bound).text);
}

static bool matches(const oar_parameter_group *group, const char *parameter) {
  return fnmatch(group->match, parameter, 0) == 0;
}

oar_parameter_group oar_parameter_options(const oar_optimizer *optimizer, const char *parameter) {
  oar_parameter_group own = {parameter, 1, optimizer->weight_decay, false};
  for (size_t i = 0; i < optimizer->group_count; i++) {
    const oar_parameter_group *group = &optimizer->groups[i];
    if (!matches(group, parameter)) continue;
    double factor = group->learning_rate_factor;
    if (factor != OAR_INHERIT) own.learning_rate_factor = factor;
    if (group->weight_decay != OAR_INHERIT) own.weight_decay = group->weight_decay;
    if (group->frozen != OAR_INHERIT) own.frozen = group->frozen;
  }
  return own;
}

static void check_schedule(oar_builder *b, const oar_rate_schedule *schedule) {
  const oar_optimizer defaults = OAR_OPTIMIZER_INIT(OAR_SGD);
  bool stepped = schedule->type == OAR_SCHEDULE_STEP;
  bool ends = schedule->type == OAR_SCHEDULE_LINEAR || schedule->type == OAR_SCHEDULE_COSINE;
  if (!stepped && !ends && schedule->type != OAR_SCHEDULE_CONSTANT) {
    oar_fail(b, "the schedule has no known type");
  }
  require_within(b, "warmup_steps", (double)schedule->warmup_steps, INFINITY);
  require_within(b, "final_factor", schedule->final_factor, INFINITY);
  require_within(b, "gamma", schedule->gamma, INFINITY);
  if (stepped && (schedule->step_size < 1 || schedule->gamma == 0)) {
    oar_fail(b, "a STEP schedule needs a step_size and a gamma above 0");
  }
  if (ends && schedule->steps <= schedule->warmup_steps) {
    oar_fail(b, "the schedule needs steps, which include warmup_steps and must be more than those");
  }
  bool has_gamma = schedule->gamma != 0 && schedule->gamma != defaults.schedule.gamma;
  if (!stepped && (schedule->step_size || has_gamma)) {
    oar_fail(b, "step_size and gamma are for a STEP schedule");
  }
  if (!ends && (schedule->steps || schedule->final_factor != 0)) {
    oar_fail(b, "steps and final_factor are for a LINEAR or COSINE schedule");
  }
}

// Checks the groups, and replaces them with copies that last.
static void adopt_groups(oar_builder *b, oar_optimizer *settings) {
  if (!settings->groups) {
    if (settings->group_count) oar_fail(b, "groups is NULL");
    return;
  }
  oar_arena *persistent = b->graph->persistent;
  oar_parameter_group *copies = OAR_NEW(persistent, oar_parameter_group, settings->group_count);
  for (size_t i = 0; i < settings->group_count && oar_builder_ok(b); i++) {
    oar_parameter_group group = settings->groups[i];
    if (!group.match) oar_fail(b, "a group has no pattern to match");
    if (group.learning_rate_factor != OAR_INHERIT) {
      require_within(b, "a group's learning_rate_factor", group.learning_rate_factor, INFINITY);
    }
    if (group.weight_decay != OAR_INHERIT) {
      require_within(b, "a group's weight_decay", group.weight_decay, INFINITY);
    }
    if (group.match) group.match = oar_arena_printf(persistent, "%s", group.match);
    copies[i] = group;
  }
  settings->groups = copies;
}

static void check_settings(oar_builder *b, const oar_optimizer *settings) {
  if (settings->type < OAR_SGD || settings->type > OAR_RMSPROP) oar_fail(b, "has no known type");
  if (oar_is_adam(settings->type) && settings->momentum != 0) {
    oar_fail(b, "momentum is for SGD and RMSprop; Adam takes betas");
  }
  if (settings->nesterov && (settings->type != OAR_SGD || settings->momentum == 0)) {
    oar_fail(b, "nesterov is for SGD with momentum");
  }
  check_schedule(b, &settings->schedule);
  require_within(b, "alpha", settings->alpha, 1);
  require_within(b, "clip_norm", settings->clip_norm, INFINITY);
  require_within(b, "learning_rate", settings->learning_rate, INFINITY);
  require_within(b, "momentum", settings->momentum, INFINITY);
  require_within(b, "the first of betas", settings->betas[0], 1);
  require_within(b, "the second of betas", settings->betas[1], 1);
  require_within(b, "eps", settings->eps, INFINITY);
  require_within(b, "weight_decay", settings->weight_decay, INFINITY);
  if (!oar_require_name(b, settings->name)) return;
  OAR_EACH (other, b->program->optimizers) {
    if (strcmp(other->options.name, settings->name) != 0) continue;
    oar_fail(b, "%s has this name too; give each optimizer its own",
             oar_source_location(other->source_info).text);
  }
}

static void check_loss(oar_builder *b, const oar_value *loss) {
  if (!oar_require_value(b, loss, "the loss")) return;
  if (!loss->name) {
    oar_fail(b, "the loss has no name");
  } else if (!oar_is_floating(loss->type.dtype) || !oar_type_is_static(&loss->type) ||
             oar_element_count(&loss->type) != 1) {
    oar_fail(b, "the loss \"%s\" must be one floating number, but is %s%s", loss->name,
             oar_dtype_name(loss->type.dtype), oar_value_shape_phrase(loss).text);
  }
}

// Lists the parameters in the graph's order, each once, and warns of those that cannot change.
static void choose_parameters(oar_builder *b, const oar_value *loss, oar_optimizer_record *record) {
  oar_graph *graph = b->graph;
  const oar_optimizer *settings = &record->options;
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
  oar_mark_gradient_paths(graph, loss, reached);

  size_t warning_count = b->program->warnings.count;
  size_t reached_count = 0;
  OAR_EACH (op, graph->ops) {
    const oar_state *state = (*op)->state;
    if (!state || !(settings->parameters ? chosen[(*op)->outputs[0]->id] : state->trainable))
      continue;
    OAR_PUSH(graph->persistent, record->parameters, state->name);
    if (oar_parameter_options(settings, state->name).frozen) continue;
    if (reached[(*op)->outputs[0]->id] && ++reached_count) continue;
    oar_program_warn(b->program,
                     "\"%s\" does not depend on parameter \"%s\", so \"%s\" will not change it",
                     loss->name, state->name, settings->name);
  }
  if (reached_count) return;
  b->program->warnings.count = warning_count;
  oar_fail(b, "the loss \"%s\" has no gradient for any parameter%s", loss->name,
           settings->group_count ? " that is not frozen" : "");
}

static void warn_of_idle_groups(oar_builder *b, const oar_optimizer_record *record) {
  for (size_t i = 0; i < record->options.group_count; i++) {
    const oar_parameter_group *group = &record->options.groups[i];
    bool used = false;
    OAR_EACH (name, record->parameters) used = used || matches(group, *name);
    OAR_EACH (op, b->graph->ops) {  // Freezing a running statistic freezes its layer.
      const oar_state *state = (*op)->state;
      used = used ||
             (group->frozen == true && state && !state->trainable && matches(group, state->name));
    }
    if (used) continue;
    oar_program_warn(b->program, "group \"%s\" matches no parameter of \"%s\"", group->match,
                     record->options.name);
  }
}

void oar_minimize(oar_builder *b, oar_value *loss, const oar_optimizer *optimizer) {
  oar_optimizer_record record = {.options = OAR_OPTIMIZER_INIT(OAR_SGD)};
  oar_fail_with(b, oar_read_options(&record.options, optimizer, "oar_optimizer"));
  oar_transaction request;
  if (!oar_transaction_begin(b, "optimizer", record.options.name, &request)) return;
  record.source_info = b->scope.source_info;
  record.options.name = record.source_info->name;
  check_settings(b, &record.options);
  adopt_groups(b, &record.options);
  check_loss(b, loss);
  if (oar_builder_ok(b)) {
    record.loss = loss->name;
    choose_parameters(b, loss, &record);
  }
  if (oar_builder_ok(b)) warn_of_idle_groups(b, &record);
  record.options.parameters = NULL;
  if (oar_builder_ok(b)) OAR_PUSH(b->graph->persistent, b->program->optimizers, record);
  oar_transaction_end(&request);
}
