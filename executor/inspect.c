// oar_program_inspect(): shows a program at one stage of its compilation, as text, dot or JSON.
//
// The later stages need a call to compile, and the user gives none. So this file makes up a typical
// one, with assumed numbers for the dynamic sizes. Planning needs only a device's target, so no
// device is opened and nothing runs.
#include <string.h>

#include "base/json.h"
#include "base/options.h"
#include "base/suggest.h"
#include "base/text.h"
#include "executor/device_list.h"
#include "executor/plan.h"
#include "executor/shards.h"
#include "passes/graph/call.h"
#include "passes/pipeline.h"
#include "passes/print/dot.h"
#include "passes/print/dynamic_sizes.h"
#include "passes/print/graph_listing.h"
#include "passes/print/plan_json.h"
#include "passes/print/summary.h"
#include "passes/program/complete_graph.h"

typedef struct {
  const oar_program *program;
  oar_inspect_options options;
  oar_arena arena;
  oar_dynamic_sizes sizes;  // The numbers that are assumed for the inputs' dynamic sizes.
  oar_graph *complete;      // NULL until a stage needs the complete graph.
  oar_device_list devices;  // prepare_to_plan() sets these two.
  oar_target target;
  oar_text out;
} inspector;

// ---- Planning a typical call ----

static oar_feed typical_feed(inspector *self, const oar_op *input) {
  const oar_type *type = &input->outputs[0]->type;
  int64_t *shape = OAR_NEW(&self->arena, int64_t, (size_t)type->rank);
  for (int axis = 0; shape && axis < type->rank; axis++) {
    const char *size_name = oar_value_size_name(input->outputs[0], axis);
    shape[axis] = size_name ? oar_assumed_size(&self->sizes, size_name) : type->shape[axis];
  }
  return (oar_feed){.name = input->name, .dtype = type->dtype, .rank = type->rank, .shape = shape};
}

static void feed_every_input(inspector *self, oar_call *call) {
  OAR_LIST(oar_feed) feeds = {0};
  OAR_EACH (op, self->program->graph->ops) {
    if ((*op)->def->kind == OAR_KIND_INPUT) OAR_PUSH(&self->arena, feeds, typical_feed(self, *op));
  }
  call->feeds = feeds.items;
  call->feed_count = feeds.count;
}

static bool has_update(const oar_graph *graph) {
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind == OAR_KIND_UPDATE) return true;
  }
  return false;
}

// Training fetches the losses and the metrics, and inference fetches the outputs. A program that
// has no optimizer, or no outputs, also fetches what the other mode would. If that still leaves
// nothing to fetch or to update, the call fetches the last value that was named.
static void choose_fetches(inspector *self, oar_call *call) {
  const oar_program *program = self->program;
  const oar_graph *graph = program->graph;
  oar_arena *arena = &self->arena;
  OAR_LIST(oar_fetch) fetches = {0};
  if (call->training || !graph->results.count) {
    OAR_EACH (optimizer, program->optimizers) {
      OAR_PUSH(arena, fetches, (oar_fetch){.name = optimizer->loss});
    }
    for (size_t i = 0; i < program->training.metric_count; i++) {
      OAR_PUSH(arena, fetches, (oar_fetch){.name = program->training.metrics[i]});
    }
  }
  if (!call->training || !program->optimizers.count) {
    OAR_EACH (output, graph->results)
      OAR_PUSH(arena, fetches, (oar_fetch){.name = (*output)->name});
  }
  bool updates = call->training && has_update(graph);
  if (!fetches.count && !updates && graph->names.count) {
    const char *last_name = graph->names.items[graph->names.count - 1].name;
    OAR_PUSH(arena, fetches, (oar_fetch){.name = last_name});
  }
  call->fetches = fetches.items;
  call->fetch_count = fetches.count;
}

// With several replicas or micro-batches, the call is that of the first replica.
static oar_error *make_typical_call(inspector *self, bool training, oar_call *call) {
  *call = (oar_call){.training = training, .all_updates = true};
  feed_every_input(self, call);
  choose_fetches(self, call);
  if (self->arena.failed) return oar_out_of_memory();
  int replicas = (int)oar_max(self->devices.count, 1);
  int micro_batches = (int)self->options.micro_batches;
  if (replicas > 1 || micro_batches > 1) {
    int64_t batch = oar_fed_batch(self->complete, call);
    call->shard = oar_even_batch_shard(batch, 0, replicas, micro_batches);
  }
  return NULL;
}

static oar_error *prepare_to_plan(inspector *self) {
  OAR_TRY(oar_parse_devices(self->options.devices, &self->devices));
  self->target = self->devices.kind->target(true);
  OAR_TRY(oar_check_micro_batches(self->options.micro_batches));
  return oar_complete_graph(self->program, true, &self->arena, &self->complete);
}

// Stores the call that was planned in `*call`. The caller frees `*plan`.
static oar_error *plan_typical_call(inspector *self, bool training, oar_call *call,
                                    oar_plan **plan) {
  OAR_TRY(make_typical_call(self, training, call));
  oar_error *error = oar_plan_create(self->complete, call, &self->target, true, plan);
  if (!error || self->program->optimizers.count < 2) return error;
  // Optimizers that share parameters cannot run in one step, so try again with only the first.
  oar_error_free(error);
  call->all_updates = false;
  call->updates = &self->program->optimizers.items[0].options.name;
  call->update_count = 1;
  return oar_plan_create(self->complete, call, &self->target, true, plan);
}

// Plans the step that the options ask about.
static oar_error *plan_requested_step(inspector *self, oar_call *call, oar_plan **plan) {
  OAR_TRY(prepare_to_plan(self));
  return plan_typical_call(self, !self->options.inference, call, plan);
}

// ---- The stages ----

static void print_graph(inspector *self, const oar_graph *graph) {
  if (self->options.dot) {
    oar_print_dot(graph, self->program->name, &self->out);
  } else {
    oar_print_graph(graph, &self->out);
  }
}

static oar_error *show_forward(inspector *self) {
  print_graph(self, self->program->graph);
  return NULL;
}

static oar_error *show_backward(inspector *self) {
  OAR_TRY(oar_complete_graph(self->program, true, &self->arena, &self->complete));
  print_graph(self, self->complete);
  return NULL;
}

// The assumed sizes are only a guess. If the model cannot be planned with them, the summary says so
// and describes the model all the same.
static oar_error *show_summary(inspector *self) {
  if (self->options.dot) return show_forward(self);
  OAR_TRY(prepare_to_plan(self));
  oar_call call;
  oar_plan *inference = NULL, *training = NULL;
  oar_error *error = plan_typical_call(self, false, &call, &inference);
  if (!error && self->program->optimizers.count && !self->options.inference) {
    error = plan_typical_call(self, true, &call, &training);
  }
  if (error != oar_out_of_memory()) {
    const oar_summary summary = {.program = self->program,
                                 .complete = self->complete,
                                 .sizes = &self->sizes,
                                 .inference = inference ? &inference->schedule : NULL,
                                 .training = training ? &training->schedule : NULL,
                                 .failure = error};
    oar_print_summary(&summary, &self->out);
    oar_error_free(error);
    error = NULL;
  }
  oar_plan_free(inference);
  oar_plan_free(training);
  return error;
}

// The step is planned first, to find the call that compiles.
static oar_error *show_passes(inspector *self) {
  oar_call call;
  oar_plan *plan;
  OAR_TRY(plan_requested_step(self, &call, &plan));
  oar_plan_free(plan);
  return oar_report_passes(self->complete, &call, &self->target, &self->out);
}

static oar_error *show_optimized(inspector *self) {
  oar_call call;
  oar_plan *plan;
  OAR_TRY(plan_requested_step(self, &call, &plan));
  print_graph(self, plan->schedule.graph);
  oar_plan_free(plan);
  return NULL;
}

static oar_error *print_plan_json(inspector *self, const oar_plan *plan) {
  const oar_device_kind *kind = self->devices.kind;
  json_t *object = oar_schedule_json(&plan->schedule, self->complete);
  oar_error *error = kind->describe_json ? kind->describe_json(plan, &object) : NULL;
  // Everything but ASCII is escaped, so that no name can hold a control code for a terminal.
  if (!error) oar_json_write(object, JSON_ENSURE_ASCII, &self->out);
  oar_text_printf(&self->out, "\n");
  json_decref(object);
  return error;
}

static oar_error *show_plan(inspector *self) {
  oar_call call;
  oar_plan *plan;
  OAR_TRY(plan_requested_step(self, &call, &plan));
  oar_error *error = self->options.json ? print_plan_json(self, plan)
                                        : self->devices.kind->describe(plan, &self->out);
  oar_plan_free(plan);
  return error;
}

typedef struct {
  const char *name;
  oar_error *(*show)(inspector *self);
  bool has_dot, has_json;  // Whether the stage can be shown in these formats, besides text.
} inspect_stage;

static const inspect_stage stages[] = {
    {.name = "summary", .show = show_summary, .has_dot = true},
    {.name = "forward", .show = show_forward, .has_dot = true},
    {.name = "backward", .show = show_backward, .has_dot = true},
    {.name = "passes", .show = show_passes},
    {.name = "optimized", .show = show_optimized, .has_dot = true},
    {.name = "plan", .show = show_plan, .has_json = true},
};

static oar_error *show_stage(inspector *self, const inspect_stage *stage) {
  if (self->options.json && !stage->has_json) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "only the plan stage can be given as JSON, not the %s stage", stage->name);
  }
  if (self->options.dot && !stage->has_dot) {
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "only the forward, backward and optimized stages can be drawn");
  }
  return stage->show(self);
}

static oar_error *show_requested_stage(inspector *self) {
  const char *name = self->options.stage ? self->options.stage : "summary";
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < OAR_COUNT(stages); i++) {
    if (strcmp(stages[i].name, name) == 0) return show_stage(self, &stages[i]);
    oar_suggestion_consider(&suggestion, stages[i].name);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown stage \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_program_inspect(const oar_program *program, const oar_inspect_options *options,
                               char **text) {
  inspector self = {.program = program, .options = OAR_INSPECT_OPTIONS_INIT};
  oar_error *error = oar_read_options(&self.options, options, "oar_inspect_options");
  if (!error) error = oar_assume_sizes(&self.arena, program, &self.options, &self.sizes);
  if (!error) error = show_requested_stage(&self);
  if (!error) {
    error = self.options.json ? oar_text_finish(&self.out, text)
                              : oar_text_finish_printable(&self.out, text);
  }
  oar_text_free(&self.out);
  oar_graph_free(self.complete);
  oar_arena_free(&self.arena);
  return error;
}
