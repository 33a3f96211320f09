// Derives the formula of metrics by a memoized walk backwards from each metric.
//
// The walk translates values of the complete graph into float64 values of the formula. An op on
// small static values is copied into the formula. A composite that reads the whole batch is
// decomposed. The walk stops at each reduction over the batch, which becomes a statistic.
//
// Two graphs grow at once: `step` builds into the complete graph, and `formula` into the formula's.
// A function that returns a value of the formula returns NULL if there is no translation, and the
// metric then falls back on the mean of its batches.
#include "passes/metrics/formula.h"

#include "framework/ir/emit.h"
#include "ops/primitive/map.h"
#include "ops/primitive/reduction.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/graph/constants.h"
#include "passes/graph/match.h"
#include "passes/graph/views.h"
#include "passes/metrics/batch_analysis.h"
#include "passes/metrics/polynomial.h"

enum {
  MAX_FORMULA_ELEMENTS = 4096,  // The size of the largest value that the formula may hold.
  MAX_WALK_DEPTH = 256,
  MAX_POLYNOMIAL_DEPTH = 16,  // How deeply nested an expression may be, to be expanded.
};

typedef struct {
  oar_builder step;
  oar_builder formula;
  oar_formula *result;
  oar_arena *scratch;
  oar_batch_analysis analysis;
  oar_hash_table translations;  // From a value of the step to its value in the formula.
  int depth;                    // How deeply translate() is nested.
} translator;

static oar_value *translate(translator *t, oar_value *value);

static bool is_small(const oar_value *value) {
  return oar_type_is_static(&value->type) &&
         oar_element_count(&value->type) <= MAX_FORMULA_ELEMENTS;
}

static bool has_one_element(const oar_value *value) {
  return is_small(value) && oar_element_count(&value->type) == 1;
}

static bool all_inputs(const oar_op *op, bool (*test)(const oar_value *)) {
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && !test(op->inputs[i])) return false;
  }
  return true;
}

// Returns whether a copy of the op would give the same results, and do nothing else.
static bool is_pure(const oar_op *op) {
  return !op->is_random && !op->reads_mode && !op->updates_state && !op->holds_blocks &&
         op->def->kind != OAR_KIND_HOST;
}

static bool mixes_samples(translator *t, const oar_value *value) {
  return oar_batch_traits_of(&t->analysis, value).mixes_samples;
}

// Casts a floating value to float64, and returns any other value, or NULL, as it is.
static oar_value *to_float64(oar_builder *b, oar_value *x) {
  return x && oar_is_floating(x->type.dtype) ? oar_cast(b, x, OAR_FLOAT64) : x;
}

// ---- Statistics ----

// Makes a value of the step a statistic, and returns the formula's float64 input for its total.
static oar_value *add_statistic(translator *t, oar_value *value,
                                oar_statistic_reduction reduction) {
  if (!value || !is_small(value)) return NULL;
  oar_graph *graph = t->formula.graph;
  const oar_formula_input input = {
      .value = value,
      .reduction = reduction,
      .name = oar_arena_printf(graph->persistent, "total %zu", graph->value_count)};
  if (!input.name || !OAR_PUSH(t->scratch, t->result->inputs, input)) return NULL;
  oar_type type = value->type;
  type.dtype = OAR_FLOAT64;
  oar_value *total = oar_emit_input(&t->formula, input.name, &type);
  if (total) oar_graph_name(graph, input.name, total);
  return total;
}

// Works as add_statistic() does, but casts the total of an integer or a bool back to that type,
// which the value's readers expect.
static oar_value *add_typed_statistic(translator *t, oar_value *value,
                                      oar_statistic_reduction reduction) {
  oar_value *total = add_statistic(t, value, reduction);
  if (!total || oar_is_floating(value->type.dtype)) return total;
  return oar_cast(&t->formula, total, value->type.dtype);
}

// ---- Sums whose terms depend on other statistics ----
//
// Such a sum's input is expanded into a polynomial (polynomial.h), which is summed term by term. A
// function that expands a value returns false if the value is no polynomial.

static oar_value *one(oar_builder *b) { return oar_scalar(b, OAR_FLOAT64, 1); }

static bool expand(translator *t, oar_value *value, int depth, oar_polynomial *result);

// Expands a square, a sum, a difference, a product or a quotient.
static bool expand_arithmetic(translator *t, const oar_op *op, int depth, oar_polynomial *result) {
  const oar_polynomial_builders builders = {.step = &t->step, .formula = &t->formula};
  oar_polynomial x = {0}, y = {0};
  if (oar_is_built_in(op, "power")) {
    double exponent;
    if (!oar_is_uniform_constant(op->inputs[1], &exponent) || exponent != 2) return false;
    return expand(t, op->inputs[0], depth, &x) && oar_polynomial_multiply(builders, &x, &x, result);
  }
  bool adds = oar_is_built_in(op, "add");
  bool subtracts = oar_is_built_in(op, "subtract");
  bool multiplies = oar_is_built_in(op, "multiply");
  bool divides = oar_is_built_in(op, "divide");
  if (!adds && !subtracts && !multiplies && !divides) return false;
  if (!expand(t, op->inputs[0], depth, &x) || !expand(t, op->inputs[1], depth, &y)) return false;
  if (multiplies) return oar_polynomial_multiply(builders, &x, &y, result);
  if (divides) return oar_polynomial_divide(builders, &x, &y, result);
  return oar_polynomial_add(builders, &x, &y, subtracts, result);
}

// Writes a value of the step as a polynomial. `result` starts empty.
static bool expand(translator *t, oar_value *value, int depth, oar_polynomial *result) {
  if (!value || !oar_is_floating(value->type.dtype) || depth == MAX_POLYNOMIAL_DEPTH) return false;
  if (!mixes_samples(t, value)) {
    return oar_polynomial_append(result, one(&t->formula), to_float64(&t->step, value));
  }
  if (is_small(value)) {
    oar_value *coefficient = translate(t, value);
    if (coefficient && has_one_element(value)) {
      coefficient = oar_reshape_to(&t->formula, coefficient, 0, NULL);
    }
    return oar_polynomial_append(result, coefficient, one(&t->step));
  }
  const oar_op *op = value->op;
  if (op->def->kind == OAR_KIND_CAST) return expand(t, op->inputs[0], depth + 1, result);
  if (!oar_is_composite(op->def)) return expand_arithmetic(t, op, depth + 1, result);
  if (!is_pure(op) || op->output_count != 1) return false;
  oar_value *decomposed = NULL;
  oar_emit_decomposition(&t->step, op, &decomposed);
  return expand(t, decomposed, depth + 1, result);
}

// Sums `x` along the axes of the op `sum`. Returns NULL if a second input, and not the op's
// attributes, decides those axes.
static oar_value *sum_along_axes_of(oar_builder *b, const oar_op *sum, oar_value *x) {
  bool has_second_input = sum->input_count >= 2 && sum->inputs[1];
  if (!x || has_second_input) return NULL;
  oar_value *inputs[OAR_MAX_PORTS] = {x};
  return to_float64(b, oar_emit_like(b, sum, inputs));
}

// Returns the formula's value for the op `sum`, applied to one term of its input.
static oar_value *sum_term(translator *t, const oar_op *sum, const oar_polynomial_term *term) {
  oar_value *per_sample = oar_broadcast_like(&t->step, term->per_sample, sum->inputs[0]);
  if (!per_sample) return NULL;
  if (!term->coefficient->type.rank) {
    oar_value *total =
        add_statistic(t, sum_along_axes_of(&t->step, sum, per_sample), OAR_STATISTIC_SUM);
    return total ? oar_mul(&t->formula, term->coefficient, total) : NULL;
  }
  // The coefficient differs from column to column, and must be applied before the columns are added
  // up. So the step sums over the batch alone, and the formula sums over the other axes.
  const oar_type *type = &per_sample->type;
  int batch_axis = 0;
  while (batch_axis < type->rank && !oar_batch_degree(&t->analysis, type->shape[batch_axis])) {
    batch_axis++;
  }
  oar_value *column_sums = oar_reduce(&t->step, "sum", per_sample, batch_axis);
  oar_value *total = add_statistic(t, column_sums, OAR_STATISTIC_SUM);
  if (!total) return NULL;
  return sum_along_axes_of(&t->formula, sum, oar_mul(&t->formula, term->coefficient, total));
}

// Translates a sum over the batch whose input mixes samples, by summing it term by term.
//
// The terms may cancel beyond what float64 holds, as they do in the variance of a constant. The
// total of the batches' own sums is then nearer the truth, and the formula gives that instead.
static oar_value *translate_expanded_sum(translator *t, const oar_op *sum) {
  // A total below this fraction of its terms' magnitudes is taken to be rounding error.
  const double cancellation_threshold = 0x1p-38;
  oar_builder *f = &t->formula;
  oar_polynomial p = {0};
  if (!expand(t, sum->inputs[0], 0, &p)) return NULL;
  oar_value *total = oar_scalar(f, OAR_FLOAT64, 0);
  oar_value *magnitude = total;
  for (int i = 0; i < p.count; i++) {
    oar_value *term = sum_term(t, sum, &p.terms[i]);
    if (!term) return NULL;
    total = oar_add(f, total, term);
    magnitude = oar_add(f, magnitude, oar_abs(f, term));
  }
  oar_value *absolute_total = oar_abs(f, total);
  oar_value *rounding_error = oar_scaled(f, magnitude, cancellation_threshold);
  oar_value *has_cancelled = oar_greater(f, rounding_error, absolute_total);
  oar_value *total_of_batches = add_statistic(t, sum->outputs[0], OAR_STATISTIC_SUM);
  return oar_where(f, has_cancelled, total_of_batches, total);
}

// ---- Primitives that reduce the batch to a static result ----

// A scatter_add, as for a confusion matrix, counts its base once, and its updates in every batch.
static oar_value *translate_scatter_add(translator *t, const oar_op *op) {
  oar_value *base = op->inputs[0];
  oar_value *indices = op->inputs[1];
  oar_value *updates = op->inputs[2];
  if (mixes_samples(t, indices) || mixes_samples(t, updates)) return NULL;
  oar_value *start = translate(t, base);
  if (!start) return NULL;
  oar_value *inputs[] = {oar_full_like(&t->step, base, 0), indices, updates};
  oar_value *added = add_typed_statistic(t, oar_emit_like(&t->step, op, inputs), OAR_STATISTIC_SUM);
  return added ? oar_add(&t->formula, start, added) : NULL;
}

// A matmul whose K axis is the batch is a sum over the samples.
static oar_value *translate_matmul(translator *t, const oar_op *op) {
  if (oar_value_batch_degree(&t->analysis, op->inputs[0]) != 1) return NULL;
  if (mixes_samples(t, op->inputs[0]) || mixes_samples(t, op->inputs[1])) return NULL;
  return add_typed_statistic(t, op->outputs[0], OAR_STATISTIC_SUM);
}

static oar_value *translate_reduction(translator *t, const oar_op *op) {
  if (oar_value_batch_degree(&t->analysis, op->inputs[0]) != 1) return NULL;
  int map = op->def->map;
  if (mixes_samples(t, op->inputs[0])) {
    return map == OAR_MAP_add ? translate_expanded_sum(t, op) : NULL;
  }
  oar_value *result = op->outputs[0];
  if (map == OAR_MAP_add) return add_typed_statistic(t, result, OAR_STATISTIC_SUM);
  if (map == OAR_MAP_maximum) return add_typed_statistic(t, result, OAR_STATISTIC_MAX);
  if (map == OAR_MAP_minimum) return add_typed_statistic(t, result, OAR_STATISTIC_MIN);
  return NULL;
}

static oar_value *translate_primitive(translator *t, const oar_op *op) {
  switch (op->def->kind) {
    case OAR_KIND_SCATTER_ADD: return translate_scatter_add(t, op);
    case OAR_KIND_MATMUL: return translate_matmul(t, op);
    case OAR_KIND_REDUCE: return translate_reduction(t, op);
    default: return NULL;  // Any metric can fall back on the mean of its batches.
  }
}

// ---- The walk ----

static size_t output_index(const oar_value *value) {
  size_t index = 0;
  while (value->op->outputs[index] != value) index++;
  return index;
}

// Copies the op that gives `value` into the formula, on the translations of its inputs.
static oar_value *copy_into_formula(translator *t, const oar_value *value) {
  const oar_op *op = value->op;
  oar_value **inputs = OAR_NEW(t->scratch, oar_value *, op->input_count);
  if (!inputs) return NULL;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    inputs[i] = translate(t, op->inputs[i]);
    if (!inputs[i]) return NULL;
  }
  if (op->def->kind == OAR_KIND_CHECK) return inputs[0];  // Each step has run the check.
  if (op->def->kind == OAR_KIND_CAST && oar_is_floating(value->type.dtype)) {
    return oar_cast(&t->formula, inputs[0], OAR_FLOAT64);
  }
  oar_emit_like(&t->formula, op, inputs);
  return to_float64(&t->formula, oar_builder_output(&t->formula, output_index(value)));
}

static bool can_decompose(const oar_op *op) { return oar_is_composite(op->def) && is_pure(op); }

// Decomposes the composite that gives `value` in the step, and translates the result of that.
static oar_value *translate_decomposition(translator *t, const oar_value *value) {
  oar_value **outputs = OAR_NEW(t->scratch, oar_value *, value->op->output_count);
  if (!outputs) return NULL;
  oar_emit_decomposition(&t->step, value->op, outputs);
  return oar_builder_ok(&t->step) ? translate(t, outputs[output_index(value)]) : NULL;
}

// Translates a value that does not seem to mix samples, such as a weight's norm, as its mean over
// the batches.
//
// If the inputs fix the batch size, no shape shows the batch, and sums over it look like this too.
// So the walk goes on through arithmetic on fed scalars. A ratio of two such sums then becomes the
// ratio of their means, which is still exact.
static oar_value *translate_unmixed(translator *t, oar_value *value, bool is_fed) {
  const oar_op *op = value->op;
  bool depends_on_data = is_fed && !value->symbolic_data;
  if (depends_on_data && has_one_element(value) && op->input_count) {
    // The mean of a count is not a whole number, so it is taken after the cast to a float.
    bool casts_count =
        op->def->kind == OAR_KIND_CAST && !oar_is_floating(op->inputs[0]->type.dtype);
    if (!casts_count && is_pure(op) && all_inputs(op, has_one_element)) {
      return copy_into_formula(t, value);
    }
    if (can_decompose(op)) return translate_decomposition(t, value);
  }
  if (depends_on_data && !oar_is_floating(value->type.dtype)) return NULL;
  return add_typed_statistic(t, value, OAR_STATISTIC_MEAN);
}

static oar_value *translate_mixed(translator *t, oar_value *value) {
  const oar_op *op = value->op;
  bool is_multiple_of_batch_size = value->symbolic_data && has_one_element(value) &&
                                   oar_batch_degree(&t->analysis, value->symbolic_data[0]) == 1;
  if (is_multiple_of_batch_size) return add_typed_statistic(t, value, OAR_STATISTIC_SUM);
  if (is_pure(op) && all_inputs(op, is_small)) return copy_into_formula(t, value);

  // These two composites are reductions that a statistic can accumulate directly.
  if (oar_is_built_in(op, "prod") && !mixes_samples(t, op->inputs[0])) {
    return add_typed_statistic(t, value, OAR_STATISTIC_PRODUCT);
  }
  if (oar_is_built_in(op, "logsumexp") && !mixes_samples(t, op->inputs[0])) {
    return add_typed_statistic(t, value, OAR_STATISTIC_LOGSUMEXP);
  }
  return can_decompose(op) ? translate_decomposition(t, value) : translate_primitive(t, op);
}

static oar_value *translate_uncached(translator *t, oar_value *value) {
  const void *data = oar_known_data(value);
  if (data) return to_float64(&t->formula, oar_constant(&t->formula, &value->type, data));
  oar_batch_traits traits = oar_batch_traits_of(&t->analysis, value);
  if (traits.mixes_samples) return translate_mixed(t, value);
  return translate_unmixed(t, value, traits.is_fed);
}

// Returns the formula's value for what `value` would be on one batch of all the samples.
static oar_value *translate(translator *t, oar_value *value) {
  const size_t key_size = sizeof(oar_value *);
  oar_value *translation = oar_hash_table_find(&t->translations, &value, key_size);
  if (translation) return translation;
  if (!is_small(value) || t->depth == MAX_WALK_DEPTH) return NULL;

  oar_scope outer = oar_enter_rule(&t->step, value->op);
  t->depth++;
  translation = translate_uncached(t, value);
  t->depth--;
  oar_leave_rule(&t->step, outer);

  const void *key = oar_arena_copy(t->scratch, &value, 1, key_size);  // The table borrows its keys.
  if (translation && key) {
    oar_hash_table_insert(t->scratch, &t->translations, key, key_size, translation);
  }
  return translation;
}

// Takes the builder's error. Unless memory ran out, an error only means that there is no
// translation, as when a user's op does not take float64.
static oar_error *discard_if_failed(oar_builder *b, oar_value **translation) {
  oar_error *error = oar_builder_take_error(b);
  if (!error || oar_error_get_code(error) == OAR_ERROR_MEMORY) return error;
  oar_error_free(error);
  *translation = NULL;
  return NULL;
}

// Replaces the formula's result `index`, which starts as the mean of the metric's batches, by the
// metric's translation if it has one.
static oar_error *translate_metric(translator *t, size_t index) {
  size_t input_count = t->result->inputs.count;
  oar_value *exact = translate(t, t->result->inputs.items[index].value);
  if (exact) exact = oar_cast(&t->formula, exact, OAR_FLOAT64);
  OAR_TRY(discard_if_failed(&t->step, &exact));
  OAR_TRY(discard_if_failed(&t->formula, &exact));
  if (exact) {
    t->formula.graph->results.items[index] = exact;
  } else {
    // Drop the attempt's statistics, and with them every translation that might read one.
    t->result->inputs.count = input_count;
    t->translations = (oar_hash_table){0};
  }
  return NULL;
}

oar_error *oar_derive_formula(oar_graph *complete, const char *const *names, size_t count,
                              oar_arena *persistent, oar_arena *scratch, oar_formula *formula) {
  static const oar_source_info source_info = {.type = "metrics", .name = "formula"};
  oar_graph *graph = oar_graph_create(persistent, complete->registry);
  *formula = (oar_formula){.graph = graph};
  bool *needed = OAR_NEW(scratch, bool, complete->value_count);
  bool *live = OAR_NEW(scratch, bool, complete->ops.count);
  if (!graph || scratch->failed) return oar_out_of_memory();
  translator t = {
      .step = {.graph = complete},
      .formula = {.graph = graph, .scope = {.source_info = &source_info, .depth = 1}},
      .result = formula,
      .scratch = scratch,
      .analysis = {.graph = complete, .arena = scratch, .is_live = live},
  };

  for (size_t i = 0; i < count; i++) {
    oar_value *metric;
    OAR_TRY(oar_graph_find(complete, names[i], &metric));
    needed[metric->id] = true;
    oar_value *mean = add_statistic(&t, metric, OAR_STATISTIC_MEAN);
    if (!mean || !OAR_PUSH(&graph->arena, graph->results, mean)) return oar_out_of_memory();
  }
  oar_graph_mark_live(complete, needed, live);
  for (size_t i = 0; i < count; i++) OAR_TRY(translate_metric(&t, i));
  return scratch->failed ? oar_out_of_memory() : NULL;
}
