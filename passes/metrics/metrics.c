// Compiles the formula of a set of metrics, and evaluates it. The formula is tiny, so it runs on
// the host, op by op, with the reference kernels.
#include "passes/metrics/metrics.h"

#include <math.h>
#include <string.h>

#include "framework/ir/op_def.h"
#include "passes/pipeline.h"

// ---- Preparing ----

// Names the formula's input `index` in the complete graph, so that a step can fetch it, and lists
// it as a statistic. Returns false if memory ran out.
static bool list_statistic(oar_graph *complete, const oar_formula *formula, size_t index,
                           oar_metrics *metrics) {
  const oar_formula_input *input = &formula->inputs.items[index];
  // Processes compare the names that they fetch. With the metrics' own names in those, they notice
  // if they were given different metrics.
  bool is_metric = index < formula->graph->results.count;
  const char *metric_name = is_metric ? metrics->names[index] : "";
  const oar_statistic statistic = {
      .name = oar_arena_printf(complete->persistent, "@statistic %zu %s", complete->names.count,
                               metric_name),
      .reduction = input->reduction,
      .type = input->value->type,
      .input_name = input->name,
  };
  return statistic.name && oar_graph_name(complete, statistic.name, input->value) &&
         OAR_PUSH(&metrics->arena, metrics->statistics, statistic);
}

// Lists either the statistics that are means, or all the others.
static oar_error *list_statistics(oar_graph *complete, const oar_formula *formula, bool means,
                                  oar_metrics *metrics) {
  for (size_t i = 0; i < formula->inputs.count; i++) {
    bool is_mean = formula->inputs.items[i].reduction == OAR_STATISTIC_MEAN;
    if (is_mean != means) continue;
    if (!list_statistic(complete, formula, i, metrics)) return oar_out_of_memory();
  }
  return NULL;
}

// Compiles the formula's graph for a call that feeds every total and fetches every metric.
static oar_error *compile_formula(oar_graph *graph, oar_arena *scratch, oar_metrics *metrics) {
  oar_feed *feeds = OAR_NEW(scratch, oar_feed, metrics->statistics.count);
  oar_fetch *fetches = OAR_NEW(scratch, oar_fetch, graph->results.count);
  if (scratch->failed) return oar_out_of_memory();
  oar_call call = {.feeds = feeds, .fetches = fetches};
  OAR_EACH (statistic, metrics->statistics) {
    feeds[call.feed_count++] = (oar_feed){.name = statistic->input_name,
                                          .dtype = OAR_FLOAT64,
                                          .rank = statistic->type.rank,
                                          .shape = statistic->type.shape};
  }
  OAR_EACH (result, graph->results) {
    const char *name = oar_arena_printf(&metrics->arena, "metric %zu", call.fetch_count);
    if (!name || !oar_graph_name(graph, name, *result)) return oar_out_of_memory();
    fetches[call.fetch_count++].name = name;
  }
  const oar_target reference = {.runs_reference_kernels = true};
  return oar_compile(graph, &call, &reference, false, &metrics->arena, &metrics->formula);
}

static oar_error *allocate_buffers(oar_metrics *metrics) {
  const oar_graph *formula = metrics->formula;
  oar_arena *arena = &metrics->arena;
  metrics->buffers = OAR_NEW(arena, void *, formula->value_count);
  if (!metrics->buffers) return oar_out_of_memory();
  size_t max_operands = 0;
  OAR_EACH (item, formula->ops) {
    const oar_op *op = *item;
    size_t operands = op->input_count + op->output_count;
    if (operands > max_operands) max_operands = operands;
    for (size_t i = 0; i < op->output_count; i++) {
      const oar_value *value = op->outputs[i];
      metrics->buffers[value->id] = oar_arena_allocate(arena, oar_byte_count(&value->type), 1);
    }
  }
  OAR_EACH (statistic, metrics->statistics) {
    const oar_value *input = oar_hash_table_get(&formula->values_by_name, statistic->input_name);
    if (input) statistic->input_buffer = metrics->buffers[input->id];
  }
  metrics->operands = OAR_NEW(arena, void *, max_operands);
  return arena->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_metrics_init(oar_graph *complete, const char *const *names, size_t count,
                            oar_metrics *metrics) {
  metrics->names = OAR_NEW(&metrics->arena, const char *, count);
  for (size_t i = 0; metrics->names && i < count; i++) {
    metrics->names[i] = oar_arena_string(&metrics->arena, names[i]);
  }
  if (metrics->arena.failed) return oar_out_of_memory();

  oar_graph_savepoint start = oar_graph_take_savepoint(complete);
  oar_arena scratch = {0};
  oar_formula formula;
  oar_error *error =
      oar_derive_formula(complete, names, count, &metrics->arena, &scratch, &formula);
  if (!error) error = list_statistics(complete, &formula, true, metrics);
  if (!error) error = list_statistics(complete, &formula, false, metrics);
  if (!error) error = compile_formula(formula.graph, &scratch, metrics);
  if (!error) error = allocate_buffers(metrics);
  if (error) oar_graph_roll_back(complete, start);
  oar_graph_free(formula.graph);
  oar_arena_free(&scratch);
  return error;
}

void oar_metrics_free(oar_metrics *metrics) {
  oar_graph_free(metrics->formula);
  oar_arena_free(&metrics->arena);
}

// ---- Computing ----

static void feed_totals(const oar_metrics *metrics, const double *totals, int64_t samples) {
  OAR_EACH (statistic, metrics->statistics) {
    int64_t count = oar_element_count(&statistic->type);
    bool is_mean = statistic->reduction == OAR_STATISTIC_MEAN;
    for (int64_t i = 0; statistic->input_buffer && i < count; i++) {
      statistic->input_buffer[i] = is_mean ? totals[i] / (double)samples : totals[i];
    }
    totals += count;
  }
}

static void run_op(const oar_metrics *metrics, const oar_op *op, oar_fault *fault) {
  if (op->def->kind == OAR_KIND_INPUT) return;
  void **inputs = metrics->operands;
  void **outputs = inputs + op->input_count;
  for (size_t i = 0; i < op->input_count; i++) {
    inputs[i] = op->inputs[i] ? metrics->buffers[op->inputs[i]->id] : NULL;
  }
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = metrics->buffers[op->outputs[i]->id];
  if (op->def->kind == OAR_KIND_CONSTANT) {
    memcpy(outputs[0], oar_known_data(op->outputs[0]), oar_byte_count(&op->outputs[0]->type));
  } else {
    op->def->reference(op, inputs, outputs, fault);
  }
}

void oar_metrics_compute(const oar_metrics *metrics, const double *totals, int64_t samples,
                         double *values) {
  const oar_graph *formula = metrics->formula;
  feed_totals(metrics, totals, samples);
  oar_fault fault = {0};
  for (size_t i = 0; i < formula->ops.count && !fault.op; i++) {
    run_op(metrics, formula->ops.items[i], &fault);
  }
  for (size_t i = 0; i < formula->results.count; i++) {
    const double *result = metrics->buffers[formula->results.items[i]->id];
    values[i] = fault.op ? NAN : *result;
  }
}
