// Programs at each stage of their compilation, as text.
#include <inttypes.h>

#include "base/suggest.h"
#include "executor/devices.h"
#include "executor/internal.h"
#include "passes/print.h"

typedef struct {
  const oar_program *program;
  oar_inspect_options options;
  oar_arena arena;
  oar_graph *complete;
  oar_text out;
} inspection;

static void print_row(oar_text *out, int name_width, const oar_op *op, const char *kind,
                      int64_t count) {
  oar_text_printf(out, "%-*s  %-14s", name_width, op->name, kind);
  oar_phrase type = {""};
  if (op->output_count) {
    type = oar_phrasef("%s%s", oar_dtype_name(op->outputs[0]->type.dtype),
                       oar_value_shape(op->outputs[0]).text);
  }
  if (count) {
    oar_text_printf(out, "  %-26s  %10" PRId64 "\n", type.text, count);
  } else {
    oar_text_printf(out, "  %s\n", type.text);
  }
}

static oar_error *show_summary(inspection *self) {
  const oar_graph *graph = self->program->graph;
  int width = (int)strlen("name");
  OAR_EACH (op, graph->ops) {
    if ((*op)->name) width = (int)oar_larger(width, (int64_t)strlen((*op)->name));
  }
  oar_text *out = &self->out;
  if (*self->program->name) oar_text_printf(out, "%s\n\n", self->program->name);
  oar_text_printf(out, "%-*s  %-14s  %-26s  %10s\n", width, "name", "op", "result", "parameters");
  int64_t total = 0, trainable = 0;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    int64_t count = op->state ? oar_element_count(&op->state->type) : 0;
    total += count;
    trainable += op->state && op->state->trainable ? count : 0;
    if (!op->name || op->def->kind == OAR_KIND_CONSTANT) continue;
    print_row(out, width, op, op->state ? "parameter" : op->def->type, count);
  }
  oar_text_printf(out, "\n%" PRId64 " parameters, of which %" PRId64 " are trainable\n", total,
                  trainable);
  return NULL;
}

static oar_error *show_forward(inspection *self) {
  oar_print_graph(self->program->graph, &self->out);
  return NULL;
}

static oar_error *show_backward(inspection *self) {
  OAR_TRY(oar_complete_graph(self->program, &self->arena, &self->complete));
  oar_print_graph(self->complete, &self->out);
  return NULL;
}

static oar_feed typical_feed(inspection *self, const oar_op *input) {
  int64_t open_size = self->options.batch_size;
  if (!open_size) open_size = oar_larger(self->program->training.batch_size, 1);
  const oar_type *type = &input->outputs[0]->type;
  int64_t *shape = OAR_NEW(&self->arena, int64_t, (size_t)type->rank);
  for (int axis = 0; shape && axis < type->rank; axis++) {
    shape[axis] = oar_is_symbol(type->shape[axis]) ? open_size : type->shape[axis];
  }
  return (oar_feed){input->name, type->dtype, type->rank, shape};
}

// A training step fetches the losses and metrics, and inference the outputs, or else the other's.
static oar_error *typical_call(inspection *self, oar_call *call) {
  const oar_program *program = self->program;
  oar_arena *arena = &self->arena;
  OAR_LIST(oar_feed) feeds = {0};
  OAR_EACH (op, program->graph->ops) {
    if ((*op)->def->kind == OAR_KIND_INPUT) OAR_PUSH(arena, feeds, typical_feed(self, *op));
  }
  OAR_LIST(oar_fetch) fetches = {0};
  const oar_graph *graph = program->graph;
  bool training = !self->options.inference;
  if (training || !graph->results.count) {
    OAR_EACH (item, program->minimizations) OAR_PUSH(arena, fetches, (oar_fetch){item->loss});
    for (size_t i = 0; i < program->training.metric_count; i++) {
      OAR_PUSH(arena, fetches, (oar_fetch){program->training.metrics[i]});
    }
  }
  if (!training || !program->minimizations.count) {
    OAR_EACH (output, graph->results) OAR_PUSH(arena, fetches, (oar_fetch){(*output)->name});
  }
  if (!fetches.count && graph->names.count) {
    OAR_PUSH(arena, fetches, (oar_fetch){graph->names.items[graph->names.count - 1].name});
  }
  *call = (oar_call){training, feeds.items, feeds.count, fetches.items, fetches.count, true};
  return arena->failed ? oar_out_of_memory() : NULL;
}

typedef enum { PASSES, GRAPH, KERNELS } plan_view;

static oar_error *show_planned(inspection *self, plan_view view) {
  oar_device_list devices;
  oar_call call;
  oar_plan *plan;
  OAR_TRY(oar_parse_devices(self->options.devices, &devices));
  OAR_TRY(oar_complete_graph(self->program, &self->arena, &self->complete));
  OAR_TRY(typical_call(self, &call));
  OAR_TRY(oar_check_micro_batches(self->options.micro_batches));
  if (devices.count > 1 || self->options.micro_batches > 1) {
    call.share =
        oar_even_share(oar_fed_batch(self->complete, &call), 0, (int)oar_larger(devices.count, 1),
                       (int)self->options.micro_batches);
  }
  const oar_target target = devices.kind->target(true);
  oar_error *error = oar_plan_create(self->complete, &call, &target, true, &plan);
  if (error && self->program->minimizations.count > 1) {
    // Optimizers that share parameters take turns.
    oar_error_free(error);
    call.all_updates = false;
    call.updates = &self->program->minimizations.items[0].settings.name;
    call.update_count = 1;
    error = oar_plan_create(self->complete, &call, &target, true, &plan);
  }
  if (error) return error;
  if (view == PASSES) {
    error = oar_report_passes(self->complete, &call, &target, &self->out);
  } else if (view == GRAPH) {
    oar_print_graph(plan->schedule.graph, &self->out);
  } else {
    error = devices.kind->describe(plan, &self->out);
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
  if (self->options.batch_size < 0) return oar_errorf(OAR_ERROR_ARGUMENT, "batch_size is negative");
  oar_suggestion suggestion = {self->options.stage ? self->options.stage : stages[0].name};
  for (size_t i = 0; i < OAR_COUNT(stages); i++) {
    if (strcmp(stages[i].name, suggestion.name) == 0) return stages[i].show(self);
    oar_suggestion_consider(&suggestion, stages[i].name);
  }
  return oar_errorf(OAR_ERROR_ARGUMENT, "unknown stage \"%s\"%s", suggestion.name,
                    oar_suggestion_phrase(&suggestion).text);
}

oar_error *oar_program_inspect(const oar_program *program, const oar_inspect_options *options,
                               char **text) {
  inspection self = {program, OAR_INSPECT_OPTIONS_INIT};
  oar_error *error = oar_read_options(&self.options, options, "oar_inspect_options");
  if (!error) error = show(&self);
  if (!error) error = oar_text_finish(&self.out, text);
  oar_text_free(&self.out);
  oar_graph_free(self.complete);
  oar_arena_free(&self.arena);
  return error;
}
