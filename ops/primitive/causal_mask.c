// Abstract interpretation of the ops that compute a mask. No mask is built: each value is described
// as a function of the query and the key at which the scores read it.
#include "ops/primitive/causal_mask.h"

#include <math.h>
#include <string.h>

#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/view.h"

enum { MAX_VISITS = 64 };  // Keeps an attempt cheap.

// per_query * query + per_key * key + (key <= query ? lower : upper). If it has a slope, `lower`
// and `upper` are equal.
typedef struct {
  double per_query, per_key, lower, upper;
} pattern;

// The ops through which the scores read a value, from the nearest on.
typedef struct readers {
  const oar_op *op;
  const struct readers *next;
} readers;

typedef struct {
  const oar_type *scores;
  int visits;
} interpreter;

static bool has_slope(const pattern *p) { return p->per_query != 0 || p->per_key != 0; }

static double element_of(const pattern *p, int64_t query, int64_t key) {
  return p->per_query * (double)query + p->per_key * (double)key +
         (key <= query ? p->lower : p->upper);
}

// ---- Sources ------------------------------------------------------------------------------------

// Finds which element of a value each score reads.
static bool view_from_scores(const interpreter *self, const oar_value *value, const readers *path,
                             oar_view *view) {
  *view = oar_view_dense(&value->type);
  for (; path; path = path->next) {
    if (!path->op->def->is_view) {
      *view = oar_view_broadcast(view, &path->op->outputs[0]->type);
    } else if (!oar_view_through(path->op, view)) {
      return false;
    }
  }
  *view = oar_view_broadcast(view, self->scores);
  return true;
}

static bool read_arange(const oar_op *op, const oar_view *view, pattern *p) {
  for (int axis = 0; axis < view->rank - 2; axis++) {
    if (view->strides[axis]) return false;
  }
  double step = (double)oar_int_attribute(op, "step");
  double start = oar_op_attribute(op, "stop") ? (double)oar_int_attribute(op, "start") : 0;
  *p = (pattern){.per_query = step * (double)view->strides[view->rank - 2],
                 .per_key = step * (double)view->strides[view->rank - 1],
                 .lower = start + step * (double)view->offset};
  p->upper = p->lower;
  return true;
}

// Whether a constant's row follows the pattern, for some keys on one side of the diagonal.
static bool matches_run(const oar_value *value, int64_t row, int64_t stride, const pattern *p,
                        int64_t query, int64_t first, int64_t end) {
  const char *data = oar_known_data(value);
  oar_dtype dtype = value->type.dtype;
  if (stride == 1 && p->per_key == 0 && end - first > 1) {  // Then the first stands for them all.
    int64_t size = (int64_t)oar_dtype_size(dtype);
    const char *run = data + (row + first) * size;
    if (memcmp(run, run + size, (size_t)((end - first - 1) * size)) != 0) return false;
    end = first + 1;
  }
  for (int64_t key = first; key < end; key++) {
    if (oar_load_float(dtype, data, row + key * stride) != element_of(p, query, key)) return false;
  }
  return true;
}

// Guesses the pattern from the first elements, and checks it against all that the scores read.
static bool read_constant(const oar_value *value, oar_view view, pattern *p) {
  const void *data = oar_known_data(value);
  oar_dtype dtype = value->type.dtype;
  int rows = view.rank - 2, columns = view.rank - 1;
  int64_t per_query = view.strides[rows], per_key = view.strides[columns];
  for (int axis = 0; axis < view.rank; axis++) {
    if (!view.strides[axis]) view.shape[axis] = 1;
  }
  double first = oar_load_float(dtype, data, view.offset);
  double next_key = oar_load_float(dtype, data, view.offset + (view.shape[columns] > 1) * per_key);
  double next_query = oar_load_float(dtype, data, view.offset + (view.shape[rows] > 1) * per_query);
  *p = (pattern){.lower = first, .upper = first};
  if (per_query && per_key && next_query == first) {
    p->upper = next_key;
  } else if (isfinite(first)) {
    p->per_query = next_query - first;
    p->per_key = next_key - first;
  }
  int64_t keys = view.shape[columns], count = oar_product(view.shape, view.rank);
  for (int64_t row = 0; row * keys < count; row++) {
    int64_t start = oar_view_locate(&view, row * keys), query = row % view.shape[rows];
    int64_t seen = oar_min(query + 1, keys);
    if (!matches_run(value, start, per_key, p, query, 0, seen)) return false;
    if (!matches_run(value, start, per_key, p, query, seen, keys)) return false;
  }
  return true;
}

// ---- Elementwise ops ----------------------------------------------------------------------------

// Converts a pattern to an element type. Returns false unless the result is certain.
static bool convert(const interpreter *self, pattern *p, oar_dtype dtype) {
  if (has_slope(p)) {
    const oar_size *end = self->scores->shape + self->scores->rank;
    double bound = fabs(p->per_query) * (double)end[-2] + fabs(p->per_key) * (double)end[-1];
    bool is_whole = p->per_query == trunc(p->per_query) && p->per_key == trunc(p->per_key) &&
                    p->lower == trunc(p->lower);
    return oar_dtype_size(dtype) >= 4 && is_whole && bound + fabs(p->lower) < 0x1p24;
  }
  double *const numbers[] = {&p->lower, &p->upper};
  for (size_t i = 0; i < OAR_COUNT(numbers); i++) {
    double element, exact = dtype == OAR_BOOL ? *numbers[i] != 0 : *numbers[i];
    oar_store_float(dtype, &element, 0, exact);
    *numbers[i] = oar_load_float(dtype, &element, 0);
    if (!oar_is_floating(dtype) && (*numbers[i] != exact || fabs(exact) >= 0x1p24)) return false;
  }
  return true;
}

static bool apply_to_steps(oar_map map, const pattern *x, pattern *result) {
  *result = (pattern){.lower = oar_map_floats(map, x[0].lower, x[1].lower, x[2].lower),
                      .upper = oar_map_floats(map, x[0].upper, x[1].upper, x[2].upper)};
  return map == OAR_MAP_where || map == OAR_MAP_add || map == OAR_MAP_subtract ||
         map == OAR_MAP_multiply || map == OAR_MAP_maximum || map == OAR_MAP_minimum ||
         map == OAR_MAP_equal || map == OAR_MAP_not_equal || map == OAR_MAP_greater ||
         map == OAR_MAP_greater_equal;
}

// An ordered comparison of query - key with a number changes only once. It is a step at the
// diagonal if it changes there.
static bool apply_to_slopes(oar_map map, const pattern *x, pattern *result) {
  if (x[0].lower != x[0].upper || x[1].lower != x[1].upper) return false;
  double sign = map == OAR_MAP_add ? 1 : -1;
  const pattern sum = {.per_query = x[0].per_query + sign * x[1].per_query,
                       .per_key = x[0].per_key + sign * x[1].per_key,
                       .lower = x[0].lower + sign * x[1].lower,
                       .upper = x[0].upper + sign * x[1].upper};
  *result = sum;
  if (map == OAR_MAP_add || map == OAR_MAP_subtract) return true;
  if (map != OAR_MAP_greater && map != OAR_MAP_greater_equal) return false;
  *result = (pattern){.lower = oar_map_floats(map, element_of(&sum, 0, 0), 0, 0),
                      .upper = oar_map_floats(map, element_of(&sum, 0, 1), 0, 0)};
  return sum.per_query == -sum.per_key && result->lower != result->upper;
}

static bool interpret(interpreter *self, const oar_value *value, const readers *path, pattern *p) {
  const oar_op *op = value->op;
  const readers longer = {.op = op, .next = path};
  oar_view view;
  if (self->visits++ >= MAX_VISITS) return false;
  if (op->def->kind == OAR_KIND_CONSTANT || op->def->kind == OAR_KIND_ARANGE) {
    if (!view_from_scores(self, value, path, &view)) return false;
    bool is_read = op->def->kind == OAR_KIND_ARANGE ? read_arange(op, &view, p)
                                                    : read_constant(value, view, p);
    return is_read && convert(self, p, value->type.dtype);
  }
  if (op->def->is_view || op->def->kind == OAR_KIND_CAST) {
    return interpret(self, op->inputs[0], &longer, p) && convert(self, p, value->type.dtype);
  }
  if (op->def->kind != OAR_KIND_MAP) return false;
  pattern operands[3] = {0};
  bool any_slope = false;
  for (size_t i = 0; i < op->input_count; i++) {
    if (!interpret(self, op->inputs[i], &longer, &operands[i])) return false;
    any_slope |= has_slope(&operands[i]);
  }
  oar_map map = (oar_map)op->def->map;
  bool is_known = any_slope ? apply_to_slopes(map, operands, p) : apply_to_steps(map, operands, p);
  return is_known && convert(self, p, value->type.dtype);
}

bool oar_is_triangular_mask(const oar_value *mask, const oar_type *scores, double *later_keys) {
  interpreter self = {.scores = scores};
  pattern p;
  if (!interpret(&self, mask, NULL, &p) || has_slope(&p) || p.lower != 0) return false;
  *later_keys = p.upper;
  return true;
}
