// Programs at each stage of their compilation, as text.
#include "base/options.h"
#include "base/suggest.h"
#include "base/text.h"
#include "executor/device_list.h"
#include "executor/plan.h"
#include "executor/shards.h"
#include "passes/print/dot.h"
#include "passes/print/graph_listing.h"
#include "passes/print/plan_json.h"
#include "passes/print/summary.h"

typedef struct {
  const oar_program *program;
  oar_inspect_options options;
  oar_arena arena;
  oar_dynamic_sizes sizes;
  oar_graph *complete;
  oar_text out;
} inspection;

static void show_graph(inspection *self, const oar_graph *graph) {
  if (self->options.dot) {
    oar_print_dot(graph, self->program->name, &self->out);
  } else {
    oar_print_graph(graph, &self->out);
  }
}

static oar_error *show_forward(inspection *self) {
  show_graph(self, self->program->graph);
  return NULL;
}

static oar_error *show_backward(inspection *self) {
  OAR_TRY(oar_complete_graph(self->program, &self->arena, &self->complete));
  show_graph(self, self->complete);
  return NULL;
}

static oar_feed typical_feed(inspection *self, const oar_op *input) {
  const oar_type *type = &input->outputs[0]->type;
  int64_t *shape = OAR_NEW(&self->arena, int64_t, (size_t)type->rank);
  for (int axis = 0; shape && axis < type->rank; axis++) {
    const char *name = oar_value_size_name(input->outputs[0], axis);
    shape[axis] = name ? oar_assumed_size(&self->sizes, name) : type->shape[axis];
  }
  return (oar_feed){input->name, type->dtype, type->rank, shape};
}

// A training step fetches the losses and metrics, and inference the outputs, or else the other's.
static oar_error *typical_call(inspection *self, bool training, oar_call *call) {
  const oar_program *program = self->program;
  oar_arena *arena = &self->arena;
  OAR_LIST(oar_feed) feeds = {0};
  OAR_EACH (op, program->graph->ops) {
    if ((*op)->def->kind == OAR_KIND_INPUT) OAR_PUSH(arena, feeds, typical_feed(self, *op));
  }
  OAR_LIST(oar_fetch) fetches = {0};
  const oar_graph *graph = program->graph;
  if (training || !graph->results.count) {
    OAR_EACH (item, program->optimizers) OAR_PUSH(arena, fetches, (oar_fetch){item->loss});
    for (size_t i = 0; i < program->training.metric_count; i++) {
      OAR_PUSH(arena, fetches, (oar_fetch){program->training.metrics[i]});
    }
  }
  if (!training || !program->optimizers.count) {
    OAR_EACH (output, graph->results) OAR_PUSH(arena, fetches, (oar_fetch){(*output)->name});
  }
  if (!fetches.count && graph->names.count) {
    OAR_PUSH(arena, fetches, (oar_fetch){graph->names.items[graph->names.count - 1].name});
  }
  *call = (oar_call){training, feeds.items, feeds.count, fetches.items, fetches.count, true};
  return arena->failed ? oar_out_of_memory() : NULL;
}

typedef struct {
  oar_device_list devices;
  oar_target target;
} placement;

static oar_error *prepare_to_plan(inspection *self, placement *place) {
  OAR_TRY(oar_parse_devices(self->options.devices, &place->devices));
  place->target = place->devices.kind->target(true);
  OAR_TRY(oar_check_micro_batches(self->options.micro_batches));
  return oar_complete_graph(self->program, &self->arena, &self->complete);
}

static oar_error *plan_typical_call(inspection *self, const placement *place, bool training,
                                    oar_call *call, oar_plan **plan) {
  OAR_TRY(typical_call(self, training, call));
  if (place->devices.count > 1 || self->options.micro_batches > 1) {
    call->shard = oar_even_batch_shard(oar_fed_batch(self->complete, call), 0,
                                       (int)oar_max(place->devices.count, 1),
                                       (int)self->options.micro_batches);
  }
  oar_error *error = oar_plan_create(self->complete, call, &place->target, true, plan);
  if (!error || self->program->optimizers.count < 2) return error;
  // Optimizers that share parameters take turns.
  oar_error_free(error);
  call->all_updates = false;
  call->updates = &self->program->optimizers.items[0].options.name;
  call->update_count = 1;
  return oar_plan_create(self->complete, call, &place->target, true, plan);
}

static oar_planned_step planned_step(const oar_plan *plan) {
  if (!plan) return (oar_planned_step){0};
  return (oar_planned_step){.schedule = &plan->schedule, .arena_bytes = plan->schedule.arena_bytes};
}

// The sizes are only a guess, so a model that cannot take them is described all the same.
static oar_error *show_summary(inspection *self) {
  if (self->options.dot) return show_forward(self);
  placement place;
  OAR_TRY(prepare_to_plan(self, &place));
  oar_call call;
  oar_plan *inference = NULL, *training = NULL;
  oar_error *error = plan_typical_call(self, &place, false, &call, &inference);
  if (!error && self->program->optimizers.count && !self->options.inference) {
    error = plan_typical_call(self, &place, true, &call, &training);
  }
  if (error != oar_out_of_memory()) {
    const oar_summary summary = {.program = self->program,
                                 .complete = self->complete,
                                 .sizes = &self->sizes,
                                 .inference = planned_step(inference),
                                 .training = planned_step(training),
                                 .failure = error};
    oar_print_summary(&summary, &self->out);
    oar_error_free(error);
    error = NULL;
  }
  oar_plan_free(inference);
  oar_plan_free(training);
  return error;
}

static oar_error *show_json(inspection *self, const oar_device_kind *kind, const oar_plan *plan) {
  json_t *object = oar_schedule_json(&plan->schedule, self->complete);
  oar_error *error = kind->describe_json ? kind->describe_json(plan, &object) : NULL;
  // Escaping all but ASCII keeps a name from acting on a terminal.
  if (!error) oar_json_write(object, JSON_ENSURE_ASCII, &self->out);
  oar_text_printf(&self->out, "\n");
  json_decref(object);
  return error;
}

typedef enum { PASSES, GRAPH, KERNELS } plan_view;

static oar_error *show_planned(inspection *self, plan_view view) {
  if (self->options.dot && view != GRAPH) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "only the forward, backward and optimized stages can be drawn");
  }
  placement place;
  oar_call call;
  oar_plan *plan;
  OAR_TRY(prepare_to_plan(self, &place));
  OAR_TRY(plan_typical_call(self, &place, !self->options.inference, &call, &plan));
  oar_error *error = NULL;
  if (view == PASSES) {
    error = oar_report_passes(self->complete, &call, &place.target, &self->out);
  } else if (view == GRAPH) {
    show_graph(self, plan->schedule.graph);
  } else if (self->options.json) {
    error = show_json(self, place.devices.kind, plan);
  } else {
    error = place.devices.kind->describe(plan, &self->out);
  }
  oar_plan_free(plan);
  return error;
}

static oar_error *show_passes(inspection *self) { return show_planned(self, PASSES); }

static oar_error *show_optimized(inspection *self) { return show_planned(self, GRAPH); }

static oar_error *show_plan(inspection *self) { return show_planned(self, KERNELS); }

static oar_error *show(inspection *self) {
  static const struct {
    const char *name;
    oar_error *(*show)(inspection *self);
  } stages[] = {{"summary", show_summary},     {"forward", show_forward},
                {"backward", show_backward},   {"passes", show_passes},
                {"optimized", show_optimized}, {"plan", show_plan}};
  oar_suggestion suggestion = {self->options.stage ? self->options.stage : stages[0].name};
  for (size_t i = 0; i < OAR_COUNT(stages); i++) {
    oar_suggestion_consider(&suggestion, stages[i].name);
    if (strcmp(stages[i].name, suggestion.name) != 0) continue;
    if (self->options.json && stages[i].show != show_plan) {
      return oar_errorf(OAR_ERROR_ARGUMENT,
                        "only the plan stage can be given as JSON, not the %s stage",
                        stages[i].name);
    }
    return stages[i].show(self);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown stage \"%s\"%s", suggestion.name,
                    oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_program_inspect(const oar_program *program, const oar_inspect_options *options,
                               char **text) {
  inspection self = {program, OAR_INSPECT_OPTIONS_INIT};
  oar_error *error = oar_read_options(&self.options, options, "oar_inspect_options");
  if (!error) error = oar_assume_sizes(&self.arena, program, &self.options, &self.sizes);
  if (!error) error = show(&self);
  if (!error) {
    error = self.options.json ? oar_text_finish(&self.out, text)
                              : oar_text_finish_printable(&self.out, text);
  }
  oar_text_free(&self.out);
  oar_graph_free(self.complete);
  oar_arena_free(&self.arena);
  return error;
}
