// An executor keeps the plans that it used last.
#include "executor/internal.h"

static void discard(oar_executor *executor, const oar_ready_plan *ready) {
  if (ready->routine) executor->kind->discard(executor->device, ready->routine);
  oar_plan_free(ready->plan);
}

static oar_error *make_ready(oar_executor *executor, const oar_call *call, oar_ready_plan *ready) {
  const oar_target target = executor->kind->target(executor->options.optimize);
  OAR_TRY(oar_plan_create(executor->complete, call, &target, executor->debugging, &ready->plan));
  oar_plan *plan = ready->plan;
  OAR_EACH (buffer, plan->schedule.buffers) {
    if ((*buffer)->role != OAR_BUFFER_STATE) continue;
    const char *name = (*buffer)->value->op->name;
    (*buffer)->state = ((oar_held_state *)oar_table_get(&executor->states_by_name, name))->address;
  }
  ready->results = OAR_NEW(&plan->lasting, const void *, call->fetch_count);
  if (executor->options.profile) {
    ready->seconds = OAR_NEW(&plan->lasting, double, plan->schedule.waves.count);
  }
  if (plan->lasting.failed) return oar_out_of_memory();
  return executor->kind->prepare(executor->device, plan, &ready->routine);
}

static oar_error *add_plan(oar_executor *executor, const oar_call *call) {
  oar_ready_plan ready = {0};
  oar_error *error = make_ready(executor, call, &ready);
  if (error) {
    discard(executor, &ready);
    return error;
  }
  if (executor->plan_count == OAR_CACHED_PLANS) {
    discard(executor, &executor->plans[--executor->plan_count]);
  }
  executor->plans[executor->plan_count++] = ready;
  return NULL;
}

oar_error *oar_plans_find(oar_executor *executor, const oar_call *call, oar_ready_plan **ready) {
  oar_ready_plan *plans = executor->plans;
  size_t index = 0;
  while (index < executor->plan_count && !oar_plan_serves(plans[index].plan, call)) index++;
  if (index == executor->plan_count) {
    OAR_TRY(add_plan(executor, call));
    index = executor->plan_count - 1;
  }
  oar_ready_plan found = plans[index];
  memmove(plans + 1, plans, index * sizeof *plans);
  plans[0] = found;
  *ready = plans;
  return NULL;
}

void oar_plans_free(oar_executor *executor) {
  while (executor->plan_count) discard(executor, &executor->plans[--executor->plan_count]);
}
