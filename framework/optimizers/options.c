// Validates an optimizer's hyperparameters, schedule and parameter groups.
#include "framework/optimizers/options.h"

#include <fnmatch.h>
#include <math.h>

// Fails unless 0 <= number < bound, which also refuses a NaN.
static void require_within(oar_builder *b, const char *name, double number, double bound) {
  if (number >= 0 && number < bound) return;
  oar_fail(b, "%s is %s, outside [0, %s)", name, oar_number(number).text, oar_number(bound).text);
}

static void check_schedule(oar_builder *b, const oar_rate_schedule *schedule) {
  const oar_optimizer defaults = OAR_OPTIMIZER_INIT(OAR_SGD);
  bool is_step = schedule->type == OAR_SCHEDULE_STEP;
  bool has_end = schedule->type == OAR_SCHEDULE_LINEAR || schedule->type == OAR_SCHEDULE_COSINE;
  if (!is_step && !has_end && schedule->type != OAR_SCHEDULE_CONSTANT) {
    oar_fail(b, "the schedule has no known type");
  }
  require_within(b, "warmup_steps", (double)schedule->warmup_steps, INFINITY);
  require_within(b, "final_factor", schedule->final_factor, INFINITY);
  require_within(b, "gamma", schedule->gamma, INFINITY);
  if (is_step && (schedule->step_size < 1 || schedule->gamma == 0)) {
    oar_fail(b, "a STEP schedule needs a step_size and a gamma above 0");
  }
  if (has_end && schedule->steps <= schedule->warmup_steps) {
    oar_fail(
        b, "the schedule needs steps greater than warmup_steps, because steps includes the warmup");
  }
  // An unset gamma is 0 in a zeroed struct, and the default in one from OAR_OPTIMIZER_INIT.
  bool has_gamma = schedule->gamma != 0 && schedule->gamma != defaults.schedule.gamma;
  if (!is_step && (schedule->step_size || has_gamma)) {
    oar_fail(b, "step_size and gamma are for a STEP schedule");
  }
  if (!has_end && (schedule->steps || schedule->final_factor != 0)) {
    oar_fail(b, "steps and final_factor are for a LINEAR or COSINE schedule");
  }
}

void oar_check_optimizer_options(oar_builder *b, const oar_optimizer *options) {
  oar_optimizer_type type = options->type;
  if (type != OAR_SGD && type != OAR_RMSPROP && !oar_is_adam(type)) {
    oar_fail(b, "the optimizer has no known type");
  }
  if (oar_is_adam(type) && options->momentum != 0) {
    oar_fail(b, "momentum is for SGD and RMSprop; Adam takes betas");
  }
  if (options->nesterov && (type != OAR_SGD || options->momentum == 0)) {
    oar_fail(b, "nesterov is for SGD with momentum");
  }
  check_schedule(b, &options->schedule);
  require_within(b, "alpha", options->alpha, 1);
  require_within(b, "clip_norm", options->clip_norm, INFINITY);
  require_within(b, "learning_rate", options->learning_rate, INFINITY);
  require_within(b, "momentum", options->momentum, INFINITY);
  require_within(b, "betas[0]", options->betas[0], 1);
  require_within(b, "betas[1]", options->betas[1], 1);
  require_within(b, "eps", options->eps, INFINITY);
  require_within(b, "weight_decay", options->weight_decay, INFINITY);
}

// ---- Parameter groups ----

static void check_group(oar_builder *b, const oar_parameter_group *group) {
  if (!group->match) oar_fail(b, "a group has no pattern to match");
  if (group->learning_rate_factor != OAR_INHERIT) {
    require_within(b, "a group's learning_rate_factor", group->learning_rate_factor, INFINITY);
  }
  if (group->weight_decay != OAR_INHERIT) {
    require_within(b, "a group's weight_decay", group->weight_decay, INFINITY);
  }
}

void oar_copy_parameter_groups(oar_builder *b, oar_optimizer *options) {
  if (!options->groups) {
    if (options->group_count) oar_fail(b, "groups is NULL");
    return;
  }
  oar_arena *persistent = b->graph->persistent;
  oar_parameter_group *copies = OAR_NEW(persistent, oar_parameter_group, options->group_count);
  for (size_t i = 0; i < options->group_count && oar_builder_ok(b); i++) {
    check_group(b, &options->groups[i]);
    copies[i] = options->groups[i];
    copies[i].match = oar_arena_string(persistent, copies[i].match);
  }
  options->groups = copies;
}

bool oar_parameter_group_matches(const oar_parameter_group *group, const char *parameter) {
  return fnmatch(group->match, parameter, 0) == 0;
}

oar_parameter_group oar_parameter_options(const oar_optimizer *optimizer, const char *parameter) {
  oar_parameter_group resolved = {
      .match = parameter,
      .learning_rate_factor = 1,
      .weight_decay = optimizer->weight_decay,
      .frozen = false,
  };
  for (size_t i = 0; i < optimizer->group_count; i++) {
    const oar_parameter_group *group = &optimizer->groups[i];
    if (!oar_parameter_group_matches(group, parameter)) continue;
    if (group->learning_rate_factor != OAR_INHERIT) {
      resolved.learning_rate_factor = group->learning_rate_factor;
    }
    if (group->weight_decay != OAR_INHERIT) resolved.weight_decay = group->weight_decay;
    if (group->frozen != OAR_INHERIT) resolved.frozen = group->frozen;
  }
  return resolved;
}
