// Loop inversion: the condition is computed once before the loop and again at the end of the body,
// and is carried, with the number of iterations so far.
//
// A gradient needs room for the residuals of `max_iterations` iterations. Where that would be much,
// the loop becomes a nest of shorter loops. An outer loop stores only its carried values, and its
// gradient runs the inner loop again, so this is multi-level checkpointing: n levels need memory
// for n times the n-th root of the limit, and run the forward pass n times.
//
// A `while` that only counts becomes a static loop, which is optimized as a scan is.
#include "passes/loops/lower_while.h"

#include <math.h>

#include "framework/ir/emit.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/sharding.h"
#include "passes/graph/match.h"
#include "passes/loops/number_iterations.h"
#include "passes/loops/trip_count.h"

enum {
  MAX_RESIDUAL_BYTES = 64 << 20,
  MIN_NESTED_LENGTH = 16,  // A level is never made shorter than this to save memory.
};

// The carried values. The op's own follow the last of these.
enum { IS_RUNNING, ITERATIONS, OWN_VALUES };

typedef struct {
  const oar_op *op;
  bool is_differentiated;
  int64_t max_iterations;
  size_t carried;  // Including the two above.
  // A random condition must be a single op in a single body, to keep its count of draws. It then
  // starts each iteration, and guards the rest.
  bool tests_first;
  int levels;      // The levels of the nest that remain to be built.
  int64_t length;  // The length of each level.
} while_loop;

// Inlines one of the op's blocks on the carried values.
static oar_value **inline_on(oar_builder *b, const while_loop *self, const char *block,
                             oar_value *const *own_values) {
  const oar_op *op = self->op;
  oar_value **arguments =
      oar_arena_copy(&b->graph->arena, op->inputs, op->input_count, sizeof(oar_value *));
  if (!oar_builder_ok(b)) return NULL;
  memcpy(arguments, own_values, op->output_count * sizeof(oar_value *));
  return oar_inline_block(b, oar_block_attribute(op, block), arguments);
}

// Returns whether to run another iteration, and fails the step if that would be one too many.
static oar_value *emit_condition(oar_builder *b, const while_loop *self, oar_value *iterations,
                                 oar_value *const *own_values) {
  oar_value **results = inline_on(b, self, "condition", own_values);
  if (!results) return NULL;
  oar_value *limit = oar_int64(b, self->max_iterations);
  oar_value *is_allowed = oar_or(b, oar_not(b, results[0]), oar_greater(b, limit, iterations));
  // A loop that can never end fails at once, rather than after all its iterations.
  const bool *constant =
      oar_known_data(oar_block_attribute(self->op, "condition")->results.items[0]);
  if (constant && *constant) is_allowed = oar_scalar(b, OAR_BOOL, false);
  limit = oar_check(b, limit, is_allowed, "max_iterations",
                    "is reached, and the condition still holds");
  return oar_and(b, results[0], oar_greater(b, limit, iterations));
}

static void output_all(oar_builder *b, oar_value *const *values, size_t count) {
  for (size_t i = 0; values && i < count; i++) oar_output(b, values[i]);
}

static void build_body(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  const while_loop *self = user;
  output_all(b, inline_on(b, self, "body", arguments), self->op->output_count);
}

static void build_iteration(oar_builder *b, while_loop *self, oar_value *const *carried) {
  const oar_value_span own = {.items = carried + OWN_VALUES, .count = self->op->output_count};
  oar_value *iterations = oar_add(b, carried[ITERATIONS], oar_int64(b, 1));
  oar_value *is_running, *const *next;
  if (self->tests_first) {
    is_running = emit_condition(b, self, carried[ITERATIONS], own.items);
    const oar_loop guard = {
        .length = 1, .count = oar_cast(b, is_running, OAR_INT64), .carried = own};
    next = oar_emit_numbered_loop(b, &guard, self->is_differentiated, build_body, self);
  } else {
    next = inline_on(b, self, "body", own.items);
    is_running = next ? emit_condition(b, self, iterations, next) : NULL;
  }
  oar_output(b, is_running);
  oar_output(b, iterations);
  output_all(b, next, own.count);
}

static oar_block_builder build_level;

static oar_value *const *emit_level(oar_builder *b, while_loop self, oar_value *const *carried) {
  const oar_loop loop = {.length = self.length,
                         .stops_early = true,
                         .carried = {.items = carried, .count = self.carried}};
  self.levels--;
  return oar_emit_numbered_loop(b, &loop, self.is_differentiated, build_level, &self);
}

static void build_level(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  (void)count;
  while_loop *self = user;
  if (self->levels) {
    output_all(b, emit_level(b, *self, arguments), self->carried);
  } else {
    build_iteration(b, self, arguments);
  }
}

// Whether the op only moves or adds elements, so that its gradient reads no floating value.
static bool needs_no_residuals(const oar_op *op) {
  const oar_op_def *def = op->def;
  return def->is_view || def->kind == OAR_KIND_SIZE || def->sharding.linearity == OAR_LINEAR ||
         oar_takes_indices(op) || oar_is_built_in(op, "dynamic_update_slice");
}

// An upper bound on the residuals of one iteration. It leaves out a buffer whose rows the body only
// reads and writes: a single loop stores none of it, where a nest would store it many times.
static double residual_bytes(oar_builder *b, const oar_op *op) {
  const oar_subgraph *body = oar_block_attribute(op, "body");
  bool *is_read = OAR_NEW(&b->graph->arena, bool, body->value_count);
  if (!is_read) return 0;
  double bytes = sizeof(int64_t);
  for (size_t index = body->ops.count; index-- > 0;) {
    const oar_op *part = body->ops.items[index];
    bool reads = !needs_no_residuals(part);
    for (size_t i = 0; i < part->output_count; i++) {
      const oar_value *value = part->outputs[i];
      if (part->def->is_view) {
        reads = is_read[value->id];
      } else if (reads || is_read[value->id]) {
        bytes += (double)oar_byte_count(&value->type);
      }
    }
    for (size_t i = 0; i < part->input_count; i++) {
      const oar_value *input = part->inputs[i];
      if (input && (reads || !oar_is_floating(input->type.dtype))) is_read[input->id] = true;
    }
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_value *carried = body->arguments.items[i];
    if (is_read[carried->id]) bytes += (double)oar_byte_count(&carried->type);
  }
  return bytes;
}

// Adds levels until the residuals fit. Together the levels may allow more than the limit, which the
// condition enforces by itself.
static void choose_levels(oar_builder *b, while_loop *self) {
  const double bytes = residual_bytes(b, self->op), iterations = (double)self->length;
  while (bytes * (double)self->length > MAX_RESIDUAL_BYTES) {
    int64_t length = (int64_t)pow(iterations, 1.0 / (self->levels + 1)) + 1;
    if (length < MIN_NESTED_LENGTH) return;
    self->levels++;
    self->length = length;
  }
}

// Returns false if the count is unknown or over the limit, or if the residuals need a nest.
static bool lower_as_static_loop(oar_builder *b, while_loop self, oar_value **outputs) {
  self.length = oar_trip_count(self.op);
  if (self.length < 0 || self.length > self.max_iterations) return false;
  if (self.is_differentiated) choose_levels(b, &self);
  if (self.levels > 1) return false;
  const oar_loop loop = {.length = self.length,
                         .carried = {.items = self.op->inputs, .count = self.op->output_count}};
  oar_value *const *results =
      loop.length ? oar_emit_numbered_loop(b, &loop, self.is_differentiated, build_body, &self)
                  : loop.carried.items;
  if (results) memcpy(outputs, results, loop.carried.count * sizeof(oar_value *));
  return true;
}

void oar_lower_while(oar_builder *b, const oar_op *op, bool is_differentiated,
                     oar_value **outputs) {
  while_loop self = {.op = op,
                     .is_differentiated = is_differentiated,
                     .max_iterations = oar_int_attribute(op, "max_iterations"),
                     .carried = OWN_VALUES + op->output_count,
                     .levels = 1};
  if (lower_as_static_loop(b, self, outputs)) return;
  OAR_EACH (part, oar_block_attribute(op, "condition")->ops) self.tests_first |= (*part)->is_random;
  self.length = oar_max(1, oar_saturated_size(self.max_iterations) + (self.tests_first ? 1 : 0));
  if (is_differentiated) choose_levels(b, &self);

  const oar_value_span own = {.items = op->inputs, .count = op->output_count};
  oar_value *zero = oar_int64(b, 0);
  oar_value_list carried = {0};
  OAR_PUSH(
      &b->graph->arena, carried,
      self.tests_first ? oar_scalar(b, OAR_BOOL, true) : emit_condition(b, &self, zero, own.items));
  OAR_PUSH(&b->graph->arena, carried, zero);
  oar_append_values(b, &carried, own);
  oar_value *const *results = oar_builder_ok(b) ? emit_level(b, self, carried.items) : NULL;
  if (results) memcpy(outputs, results + OWN_VALUES, own.count * sizeof(oar_value *));
}
