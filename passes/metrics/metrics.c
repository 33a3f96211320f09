// The split walks back from each metric. Ops on small static values are copied into the formula, in
// float64. Composites that take the batch in are decomposed, until a reduction over it is reached.
#include "passes/metrics/metrics.h"

#include <math.h>

#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "passes/graph/rewrite.h"
#include "passes/metrics/batch_analysis.h"
#include "passes/pipeline.h"

enum { MOST_ELEMENTS = 4096, MOST_DEPTH = 256, MOST_TERMS = 16 };

typedef struct {
  oar_value *value;
  oar_statistic_reduction reduction;
  const char *input;
} found_statistic;

typedef struct {
  oar_builder step;     // Of the complete graph.
  oar_builder formula;  // A function that returns a value of this one returns NULL to give up.
  oar_arena scratch;
  oar_batch_analysis flow;
  oar_hash_table images;  // From a value of the step to its value in the formula.
  OAR_LIST(found_statistic) found;
  int depth;
} splitter;

static oar_value *image_of(splitter *s, oar_value *value);

static bool is_small(const oar_value *value) {
  return oar_type_is_static(&value->type) && oar_element_count(&value->type) <= MOST_ELEMENTS;
}

static bool is_scalar(const oar_value *value) {
  return is_small(value) && oar_element_count(&value->type) == 1;
}

static bool all_inputs(const oar_op *op, bool (*test)(const oar_value *)) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && !test(op->inputs[i])) return false;
  }
  return true;
}

static bool is_pure(const oar_op *op) {
  return !op->is_random && !op->reads_mode && !op->updates_state && !op->holds_blocks &&
         op->def->kind != OAR_KIND_HOST;
}

static bool mixes_samples(splitter *s, const oar_value *value) {
  return oar_batch_traits_of(&s->flow, value).mixes_samples;
}

// ---- Statistics ---------------------------------------------------------------------------------

static oar_value *widened(oar_builder *b, oar_value *x) {
  return x && oar_is_floating(x->type.dtype) ? oar_cast(b, x, OAR_FLOAT64) : x;
}

static oar_value *statistic(splitter *s, oar_value *value, oar_statistic_reduction reduction) {
  if (!value || !is_small(value)) return NULL;
  oar_graph *formula = s->formula.graph;
  const char *name = oar_arena_printf(formula->persistent, "total %zu", formula->value_count);
  if (!name || !OAR_PUSH(&s->scratch, s->found, (found_statistic){value, reduction, name}))
    return NULL;
  oar_type type = value->type;
  type.dtype = OAR_FLOAT64;
  oar_value *total = oar_emit_input(&s->formula, name, &type);
  if (total) oar_graph_name(formula, name, total);
  return total;
}

// The same, in the type that the value's readers expect.
static oar_value *typed_statistic(splitter *s, oar_value *value,
                                  oar_statistic_reduction reduction) {
  oar_value *total = statistic(s, value, reduction);
  if (!total || oar_is_floating(value->type.dtype)) return total;
  return oar_cast(&s->formula, total, value->type.dtype);
}

// ---- Sums whose terms hold statistics -----------------------------------------------------------
//
// The terms of a variance, (x - mean)^2, cannot be summed before the mean is known. Multiplied out,
// they are x^2 - 2 mean x + mean^2, where each part's coefficient can be taken out of its sum.

typedef struct {
  int count;
  struct {
    oar_value *coefficient;  // In the formula.
    oar_value *samples;      // In the step. Each element depends on one sample.
  } terms[MOST_TERMS];
} polynomial;

static bool append(polynomial *p, oar_value *coefficient, oar_value *samples) {
  if (p->count == MOST_TERMS || !coefficient || !samples) return false;
  p->terms[p->count].coefficient = coefficient;
  p->terms[p->count++].samples = samples;
  return true;
}

static bool multiply(splitter *s, const polynomial *x, const polynomial *y, polynomial *product) {
  for (int i = 0; i < x->count; i++) {
    for (int j = 0; j < y->count; j++) {
      if (!append(product, oar_mul(&s->formula, x->terms[i].coefficient, y->terms[j].coefficient),
                  oar_mul(&s->step, x->terms[i].samples, y->terms[j].samples))) {
        return false;
      }
    }
  }
  return true;
}

static oar_value *one(oar_builder *b) { return oar_scalar(b, OAR_FLOAT64, 1); }

static bool is_of_type(const oar_op *op, const char *type) {
  return op->def == op->outputs[0]->graph->registry->find_built_in(type);
}

static bool multiply_out(splitter *s, oar_value *value, int depth, polynomial *p);

static bool combine(splitter *s, const oar_op *op, int depth, polynomial *p) {
  polynomial x = {0}, y = {0};
  double exponent;
  if (is_of_type(op, "power")) {
    return oar_is_uniform_constant(op->inputs[1], &exponent) && exponent == 2 &&
           multiply_out(s, op->inputs[0], depth, &x) && multiply(s, &x, &x, p);
  }
  bool subtracts = is_of_type(op, "subtract"), divides = is_of_type(op, "divide");
  bool multiplies = divides || is_of_type(op, "multiply");
  if (!(subtracts || multiplies || is_of_type(op, "add")) ||
      !multiply_out(s, op->inputs[0], depth, &x) || !multiply_out(s, op->inputs[1], depth, &y)) {
    return false;
  }
  if (divides) {
    if (y.count != 1) return false;
    y.terms->coefficient = oar_div(&s->formula, one(&s->formula), y.terms->coefficient);
    y.terms->samples = oar_div(&s->step, one(&s->step), y.terms->samples);
  }
  if (multiplies) return multiply(s, &x, &y, p);
  *p = x;
  for (int i = 0; i < y.count; i++) {
    oar_value *coefficient =
        subtracts ? oar_neg(&s->formula, y.terms[i].coefficient) : y.terms[i].coefficient;
    if (!append(p, coefficient, y.terms[i].samples)) return false;
  }
  return true;
}

static bool multiply_out(splitter *s, oar_value *value, int depth, polynomial *p) {
  if (!value || !oar_is_floating(value->type.dtype) || depth == MOST_TERMS) return false;
  if (!mixes_samples(s, value)) return append(p, one(&s->formula), widened(&s->step, value));
  if (is_small(value)) {
    oar_value *image = image_of(s, value);
    if (image && is_scalar(value)) image = oar_reshape_to(&s->formula, image, 0, NULL);
    return append(p, image, one(&s->step));
  }
  const oar_op *op = value->op;
  if (op->def->kind == OAR_KIND_CAST) return multiply_out(s, op->inputs[0], depth + 1, p);
  if (!oar_is_composite(op->def)) return combine(s, op, depth + 1, p);
  if (!is_pure(op) || op->output_count != 1) return false;
  oar_value *expanded = NULL;
  oar_emit_decomposition(&s->step, op, &expanded);
  return multiply_out(s, expanded, depth + 1, p);
}

static oar_value *sum_alike(oar_builder *b, const oar_op *sum, oar_value *x) {
  oar_value *inputs[OAR_MAX_PORTS] = {x};
  return x && (sum->input_count < 2 || !sum->inputs[1]) ? widened(b, oar_emit_like(b, sum, inputs))
                                                        : NULL;
}

// A coefficient for each column must be applied before the columns are added up.
static oar_value *sum_of_term(splitter *s, const oar_op *sum, oar_value *coefficient,
                              oar_value *samples) {
  oar_value *all = oar_broadcast_like(&s->step, samples, sum->inputs[0]);
  if (!all) return NULL;
  if (!coefficient->type.rank) {
    oar_value *part = statistic(s, sum_alike(&s->step, sum, all), OAR_STATISTIC_SUM);
    return part ? oar_mul(&s->formula, coefficient, part) : NULL;
  }
  int axis = 0;
  while (axis < all->type.rank && !oar_batch_degree(&s->flow, all->type.shape[axis])) axis++;
  oar_value *part = statistic(s, oar_reduce(&s->step, "sum", all, axis), OAR_STATISTIC_SUM);
  return part ? sum_alike(&s->formula, sum, oar_mul(&s->formula, coefficient, part)) : NULL;
}

// Where the parts cancel beyond what float64 holds, as in the variance of a constant, the batches'
// own sums are nearer the truth.
static oar_value *sum_by_parts(splitter *s, const oar_op *sum) {
  oar_builder *f = &s->formula;
  polynomial p = {0};
  if (!multiply_out(s, sum->inputs[0], 0, &p)) return NULL;
  oar_value *total = oar_scalar(f, OAR_FLOAT64, 0), *magnitude = total;
  for (int i = 0; i < p.count; i++) {
    oar_value *term = sum_of_term(s, sum, p.terms[i].coefficient, p.terms[i].samples);
    if (!term) return NULL;
    total = oar_add(f, total, term);
    magnitude = oar_add(f, magnitude, OAR_EMIT(f, "abs", OAR_INPUTS(term)));
  }
  oar_value *is_lost =
      oar_greater(f, oar_scaled(f, magnitude, 0x1p-38), OAR_EMIT(f, "abs", OAR_INPUTS(total)));
  return oar_where(f, is_lost, statistic(s, sum->outputs[0], OAR_STATISTIC_SUM), total);
}

// ---- The walk -----------------------------------------------------------------------------------

// The base is counted once, and what is scattered onto it in every batch.
static oar_value *scatter_over_batch(splitter *s, const oar_op *op) {
  oar_value *base = op->inputs[0], *indices = op->inputs[1], *updates = op->inputs[2];
  if (mixes_samples(s, indices) || mixes_samples(s, updates)) return NULL;
  oar_value *start = image_of(s, base);
  if (!start) return NULL;
  oar_value *inputs[] = {oar_full_like(&s->step, base, 0), indices, updates};
  oar_value *added = typed_statistic(s, oar_emit_like(&s->step, op, inputs), OAR_STATISTIC_SUM);
  return added ? oar_add(&s->formula, start, added) : NULL;
}

// For a primitive that takes the batch in, and gives a static result.
static oar_value *fold_over_batch(splitter *s, const oar_op *op) {
  if (op->def->kind == OAR_KIND_SCATTER_ADD) return scatter_over_batch(s, op);
  oar_value *result = op->outputs[0];
  bool reduces = op->def->kind == OAR_KIND_REDUCE;
  if (!reduces && op->def->kind != OAR_KIND_MATMUL) return NULL;
  if (oar_value_batch_degree(&s->flow, op->inputs[0]) != 1) return NULL;
  if (mixes_samples(s, op->inputs[0]) || (!reduces && mixes_samples(s, op->inputs[1]))) {
    return reduces && op->def->map == OAR_MAP_add ? sum_by_parts(s, op) : NULL;
  }
  if (!reduces || op->def->map == OAR_MAP_add) return typed_statistic(s, result, OAR_STATISTIC_SUM);
  if (op->def->map == OAR_MAP_maximum) return typed_statistic(s, result, OAR_STATISTIC_MAX);
  return op->def->map == OAR_MAP_minimum ? typed_statistic(s, result, OAR_STATISTIC_MIN) : NULL;
}

static size_t output_index(const oar_value *value) {
  size_t index = 0;
  while (value->op->outputs[index] != value) index++;
  return index;
}

static oar_value *copy_into_formula(splitter *s, const oar_value *value) {
  const oar_op *op = value->op;
  oar_value **inputs = OAR_NEW(&s->scratch, oar_value *, op->input_count);
  if (!inputs) return NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && !(inputs[i] = image_of(s, op->inputs[i]))) return NULL;
  }
  if (op->def->kind == OAR_KIND_CHECK) return inputs[0];
  if (op->def->kind == OAR_KIND_CAST && oar_is_floating(value->type.dtype)) {
    return oar_cast(&s->formula, inputs[0], OAR_FLOAT64);
  }
  oar_emit_like(&s->formula, op, inputs);
  return widened(&s->formula, oar_builder_output(&s->formula, output_index(value)));
}

static oar_value *look_inside(splitter *s, const oar_value *value) {
  oar_value **outputs = OAR_NEW(&s->scratch, oar_value *, value->op->output_count);
  if (outputs) oar_emit_decomposition(&s->step, value->op, outputs);
  return outputs && oar_builder_ok(&s->step) ? image_of(s, outputs[output_index(value)]) : NULL;
}

static oar_value *find_image(splitter *s, oar_value *value) {
  const oar_op *op = value->op;
  const void *data = oar_known_data(value);
  if (data) return widened(&s->formula, oar_constant(&s->formula, &value->type, data));
  oar_batch_traits traits = oar_batch_traits_of(&s->flow, value);
  bool is_composite = oar_is_composite(op->def) && is_pure(op);
  if (!traits.mixes_samples) {
    // Where the inputs fix the batch size, sums over it are static too. Their means keep its
    // ratios.
    bool is_inner = traits.is_fed && is_scalar(value) && op->input_count && !value->symbolic_data;
    bool counts = op->def->kind == OAR_KIND_CAST && !oar_is_floating(op->inputs[0]->type.dtype);
    if (is_inner && !counts && is_pure(op) && all_inputs(op, is_scalar))
      return copy_into_formula(s, value);
    if (is_inner && is_composite) return look_inside(s, value);
    // The mean of a count is no whole number.
    if (traits.is_fed && !value->symbolic_data && !oar_is_floating(value->type.dtype)) return NULL;
    return typed_statistic(s, value, OAR_STATISTIC_MEAN);
  }
  if (value->symbolic_data && is_scalar(value) &&
      oar_batch_degree(&s->flow, *value->symbolic_data) == 1) {
    return typed_statistic(s, value, OAR_STATISTIC_SUM);
  }
  if (is_pure(op) && all_inputs(op, is_small)) return copy_into_formula(s, value);
  bool is_product = is_of_type(op, "prod");
  if ((is_product || is_of_type(op, "logsumexp")) && !mixes_samples(s, op->inputs[0])) {
    return typed_statistic(s, value, is_product ? OAR_STATISTIC_PRODUCT : OAR_STATISTIC_LOGSUMEXP);
  }
  return is_composite ? look_inside(s, value) : fold_over_batch(s, op);
}

static oar_value *image_of(splitter *s, oar_value *value) {
  oar_value *image = oar_hash_table_find(&s->images, &value, sizeof(oar_value *));
  if (image || !is_small(value) || s->depth == MOST_DEPTH) return image;
  oar_scope outer = oar_enter_rule(&s->step, value->op);
  s->depth++;
  image = find_image(s, value);
  s->depth--;
  oar_leave_rule(&s->step, outer);
  const void *key = oar_arena_copy(&s->scratch, &value, 1, sizeof(oar_value *));  // It is borrowed.
  if (image && key) oar_hash_table_insert(&s->scratch, &s->images, key, sizeof(oar_value *), image);
  return image;
}

// An op that does not take float64, as a user's may not, is a reason to give up and no error.
static oar_error *forgive(oar_builder *b, oar_value **result) {
  oar_error *error = oar_builder_take_error(b);
  if (!error || oar_error_get_code(error) == OAR_ERROR_MEMORY) return error;
  oar_error_free(error);
  *result = NULL;
  return NULL;
}

static oar_error *split_all(splitter *s, const char *const *names, size_t count) {
  oar_graph *formula = s->formula.graph, *complete = s->step.graph;
  bool *needed = OAR_NEW(&s->scratch, bool, complete->value_count);
  bool *live = OAR_NEW(&s->scratch, bool, complete->ops.count);
  if (s->scratch.failed) return oar_out_of_memory();
  for (size_t i = 0; i < count; i++) {
    oar_value *metric;
    OAR_TRY(oar_graph_find(complete, names[i], &metric));
    needed[metric->id] = true;
    oar_value *mean = statistic(s, metric, OAR_STATISTIC_MEAN);
    if (!mean || !OAR_PUSH(&formula->arena, formula->results, mean)) return oar_out_of_memory();
  }
  oar_graph_mark_live(complete, needed, live);
  s->flow = (oar_batch_analysis){.graph = complete, .arena = &s->scratch, .is_live = live};
  for (size_t i = 0; i < count; i++) {
    size_t found = s->found.count;
    oar_value *exact = image_of(s, s->found.items[i].value);
    if (exact) exact = oar_cast(&s->formula, exact, OAR_FLOAT64);
    OAR_TRY(forgive(&s->step, &exact));
    OAR_TRY(forgive(&s->formula, &exact));
    if (exact) {
      formula->results.items[i] = exact;
    } else {
      s->found.count = found;
      s->images = (oar_hash_table){0};
    }
  }
  return s->scratch.failed ? oar_out_of_memory() : NULL;
}

// ---- The result ---------------------------------------------------------------------------------

// Processes compare the names that they fetch, so those have the metrics' own in them.
static bool list_statistic(oar_graph *complete, const found_statistic *found, const char *metric,
                           oar_metrics *metrics) {
  oar_statistic entry = {
      .name = oar_arena_printf(complete->persistent, "@statistic %zu %s", complete->names.count,
                               metric),
      .reduction = found->reduction,
      .type = found->value->type,
      .input = found->input,
  };
  return entry.name && oar_graph_name(complete, entry.name, found->value) &&
         OAR_PUSH(&metrics->arena, metrics->statistics, entry);
}

static oar_error *list_statistics(splitter *s, oar_metrics *metrics) {
  for (int means = 1; means >= 0; means--) {
    OAR_EACH (found, s->found) {
      if ((found->reduction == OAR_STATISTIC_MEAN) != means) continue;
      size_t index = (size_t)(found - s->found.items);
      const char *metric = index < s->formula.graph->results.count ? metrics->names[index] : "";
      if (!metric || !list_statistic(s->step.graph, found, metric, metrics))
        return oar_out_of_memory();
    }
  }
  return NULL;
}

static oar_error *compile_formula(splitter *s, oar_metrics *metrics) {
  oar_graph *draft = s->formula.graph;
  oar_feed *feeds = OAR_NEW(&s->scratch, oar_feed, metrics->statistics.count);
  oar_fetch *fetches = OAR_NEW(&s->scratch, oar_fetch, draft->results.count);
  if (s->scratch.failed) return oar_out_of_memory();
  oar_call call = {.feeds = feeds, .fetches = fetches};
  OAR_EACH (entry, metrics->statistics) {
    feeds[call.feed_count++] =
        (oar_feed){entry->input, OAR_FLOAT64, entry->type.rank, entry->type.shape};
  }
  OAR_EACH (result, draft->results) {
    const char *name = oar_arena_printf(&metrics->arena, "metric %zu", call.fetch_count);
    if (!name || !oar_graph_name(draft, name, *result)) return oar_out_of_memory();
    fetches[call.fetch_count++].name = name;
  }
  OAR_TRY(oar_compile(draft, &call, &(oar_target){.runs_reference_kernels = true}, false,
                      &metrics->arena, &metrics->formula));
  metrics->buffers = OAR_NEW(&metrics->arena, void *, metrics->formula->value_count);
  size_t most_operands = 0;
  OAR_EACH (op, metrics->formula->ops) {
    size_t operands = (*op)->input_count + (*op)->output_count;
    if (operands > most_operands) most_operands = operands;
    for (size_t i = 0; metrics->buffers && i < (*op)->output_count; i++) {
      const oar_value *value = (*op)->outputs[i];
      metrics->buffers[value->id] =
          oar_arena_allocate(&metrics->arena, oar_byte_count(&value->type), 1);
    }
  }
  OAR_EACH (entry, metrics->statistics) {
    const oar_value *input = oar_hash_table_get(&metrics->formula->values_by_name, entry->input);
    if (input && metrics->buffers) entry->buffer = metrics->buffers[input->id];
  }
  metrics->operands = OAR_NEW(&metrics->arena, void *, most_operands);
  return metrics->arena.failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_metrics_init(oar_graph *complete, const char *const *names, size_t count,
                            oar_metrics *metrics) {
  static const oar_source_info source_info = {.type = "metrics", .name = "formula"};
  metrics->names = OAR_NEW(&metrics->arena, const char *, count);
  for (size_t i = 0; metrics->names && i < count; i++) {
    metrics->names[i] = oar_arena_string(&metrics->arena, names[i]);
  }
  splitter s = {
      .step = {.graph = complete},
      .formula = {.graph = oar_graph_create(&metrics->arena, complete->registry),
                  .scope = {.source_info = &source_info, .depth = 1}},
  };
  if (!s.formula.graph) return oar_out_of_memory();
  oar_graph_savepoint start = oar_graph_take_savepoint(complete);
  oar_error *error = split_all(&s, names, count);
  if (!error) error = list_statistics(&s, metrics);
  if (!error) error = compile_formula(&s, metrics);
  if (error) oar_graph_roll_back(complete, start);
  oar_graph_free(s.formula.graph);
  oar_arena_free(&s.scratch);
  return error;
}

void oar_metrics_free(oar_metrics *metrics) {
  oar_graph_free(metrics->formula);
  oar_arena_free(&metrics->arena);
}

// ---- Computing ----------------------------------------------------------------------------------

static void feed_totals(const oar_metrics *metrics, const double *totals, int64_t samples) {
  OAR_EACH (entry, metrics->statistics) {
    int64_t count = oar_element_count(&entry->type);
    for (int64_t i = 0; entry->buffer && i < count; i++) {
      entry->buffer[i] =
          entry->reduction == OAR_STATISTIC_MEAN ? totals[i] / (double)samples : totals[i];
    }
    totals += count;
  }
}

void oar_metrics_compute(const oar_metrics *metrics, const double *totals, int64_t samples,
                         double *values) {
  feed_totals(metrics, totals, samples);
  oar_fault fault = {0};
  OAR_EACH (item, metrics->formula->ops) {
    const oar_op *op = *item;
    void **inputs = metrics->operands, **outputs = inputs + op->input_count;
    for (size_t i = 0; i < op->input_count; i++) {
      inputs[i] = op->inputs[i] ? metrics->buffers[op->inputs[i]->id] : NULL;
    }
    for (size_t i = 0; i < op->output_count; i++) outputs[i] = metrics->buffers[op->outputs[i]->id];
    if (op->def->kind == OAR_KIND_CONSTANT) {
      memcpy(outputs[0], oar_known_data(op->outputs[0]), oar_byte_count(&op->outputs[0]->type));
    } else if (op->def->kind != OAR_KIND_INPUT && !fault.op) {
      op->def->reference(op, inputs, outputs, &fault);
    }
  }
  OAR_EACH (result, metrics->formula->results) {
    *values++ = fault.op ? NAN : *(const double *)metrics->buffers[(*result)->id];
  }
}
