// Generates a random program by applying random ops to earlier values.
//
// Inputs and parameters are small multiples of a power of two, so much that is computed from them
// is exact in any order. The generator tracks which values are exact, and gives only those to an op
// that is discontinuous, or whose gradient is, such as a comparison or relu.
#include "tests/executor/random_graph.h"

#include <inttypes.h>
#include <math.h>

#include "framework/ir/op_def.h"

// A value of the program, with what is known of its elements.
typedef struct {
  const char *name;
  oar_type type;
  double bound;  // No element has a larger magnitude.
  double grain;  // Every element is an exact multiple of this. It is 0 if the value is not exact.
} term;

typedef struct {
  random_graph graph;
  sketch *s;
  OAR_LIST(term) terms, sources;  // All values, and those that are inputs or parameters.
  int64_t longest_axis, max_elements;
  // If this is not 0, every axis has this size or 1, and nearly every source is a parameter that is
  // updated. Almost anything can then fuse, and a kernel that confuses rows with columns still
  // runs.
  int64_t side;
} maker;

static int64_t below(maker *m, int64_t bound) { return testing_below(&m->s->random, bound); }
static bool one_in(maker *m, int64_t n) { return below(m, n) == 0; }
static int64_t count_of(term x) { return oar_element_count(&x.type); }

// One of the given strings, at random.
#define CHOICE(m, ...) \
  ((const char *[]){__VA_ARGS__})[below(m, OAR_COUNT(((const char *[]){__VA_ARGS__})))]

// Formats numbers as "2, 3".
static const char *number_list(maker *m, const int64_t *numbers, int count) {
  oar_phrase list = oar_shape_phrase(numbers, count);
  return oar_arena_printf(&m->s->arena, "%.*s", (int)strlen(list.text) - 2, list.text + 1);
}

static const char *shape_of(maker *m, oar_type type) {
  return number_list(m, type.shape, type.rank);
}

// Adds a value to those that later ops can use. A value that may be large is scaled down first.
static term record(maker *m, const oar_value *value, double bound, double grain) {
  bool is_exact = bound < grain * 0x1p24;  // A float32 has 24 significant bits.
  term made = {
      .name = value->name, .type = value->type, .bound = bound, .grain = is_exact ? grain : 0};
  if (bound > 64) {
    double factor = exp2(-ceil(log2(bound / 8)));
    value =
        sketch_add(m->s, "v%zu = scale(%s, factor=%a)", m->s->tensor_count++, made.name, factor);
    made = (term){.name = value->name,
                  .type = value->type,
                  .bound = bound * factor,
                  .grain = made.grain * factor};
  }
  OAR_PUSH(&m->s->arena, m->terms, made);
  return made;
}

// Adds the expression that `format` gives to the program, and records its value.
#define MAKE(m, bound, grain, format, ...) \
  record(m, sketch_add((m)->s, "v%zu = " format, (m)->s->tensor_count++, __VA_ARGS__), bound, grain)

static int64_t random_size(maker *m) {
  if (m->side) return one_in(m, 8) ? 1 : m->side;
  if (one_in(m, 60)) return 0;
  return 1 + below(m, one_in(m, 2) ? 4 : m->longest_axis);
}

// Adds a constant, an input or a parameter.
static term source(maker *m, oar_type type) {
  if (one_in(m, 6)) return MAKE(m, 2, m->s->grain, "constant(value=T<%s>)", shape_of(m, type));
  bool parameter = m->side || one_in(m, 2);
  term made = MAKE(m, 2, m->s->grain, "%sT<%s>", parameter ? "parameter " : "", shape_of(m, type));
  OAR_PUSH(&m->s->arena, m->sources, made);
  if (parameter) OAR_PUSH(&m->s->arena, m->graph.parameters, made.name);
  return made;
}

static term any_source(maker *m) {
  oar_type type;
  do {
    type.rank = (int)(m->side || one_in(m, 2) ? 2 : below(m, 5));
    for (int axis = 0; axis < type.rank; axis++) type.shape[axis] = random_size(m);
  } while (oar_element_count(&type) > m->max_elements);
  return source(m, type);
}

// Picks an earlier value. It is usually a recent one, which makes chains, and otherwise any, which
// makes fan-out.
static term pick(maker *m) {
  int64_t count = (int64_t)m->terms.count;
  return m->terms.items[count - 1 - below(m, one_in(m, 3) ? count : oar_min(count, 2))];
}

// The number of elements that x and y broadcast to, or -1 if they do not. If the result is empty,
// its empty axes count as 1, since a reduction over them would have that many elements.
static int64_t joint_count(const oar_type *x, const oar_type *y) {
  int64_t count = 1, bulk = 1;
  for (int back = 1; back <= x->rank || back <= y->rank; back++) {
    int64_t a = back <= x->rank ? x->shape[x->rank - back] : 1;
    int64_t b = back <= y->rank ? y->shape[y->rank - back] : 1;
    if (a != b && a != 1 && b != 1) return -1;
    count *= a == 1 ? b : a;
    bulk *= oar_max(oar_max(a, b), 1);
  }
  return count ? count : bulk;
}

// Finds or adds a value that broadcasts with x.
static term broadcast_partner(maker *m, term x) {
  for (int attempt = 0; attempt < 4; attempt++) {
    term y = m->terms.items[below(m, (int64_t)m->terms.count)];
    int64_t count = joint_count(&x.type, &y.type);
    if (count >= 0 && count <= m->max_elements) return y;
  }
  oar_type type = {.rank = (int)below(m, x.type.rank + 1)};
  for (int back = 1; back <= type.rank; back++) {
    type.shape[type.rank - back] = one_in(m, 3) ? 1 : x.type.shape[x.type.rank - back];
  }
  return source(m, type);
}

static void smooth_map(maker *m, term x) {
  switch (below(m, 7)) {
    case 0: MAKE(m, x.bound, x.grain, "%s(%s)", CHOICE(m, "negative", "identity"), x.name); break;
    case 1: MAKE(m, x.bound, x.grain, "stop_gradient(%s)", x.name); break;
    case 2:
      MAKE(m, 2 * x.bound + 1, fmin(x.grain / 2, 1), "scale(%s, factor=%s, bias=%s)", x.name,
           CHOICE(m, "1", "-1", "2", "0.5", "0"), CHOICE(m, "0", "1"));
      break;
    case 3: MAKE(m, 3, 0, "exp(tanh(%s))", x.name); break;
    case 4:
      MAKE(m, x.bound + 1, 0, "%s(add(multiply(%s, %s), 1))", CHOICE(m, "sqrt", "log"), x.name,
           x.name);
      break;
    default: MAKE(m, 1, 0, "%s(%s)", CHOICE(m, "tanh", "erf", "sin", "cos"), x.name);
  }
}

static void discontinuous_map(maker *m, term x) {
  if (!x.grain) return;
  switch (below(m, 6)) {
    case 0: MAKE(m, x.bound + 1, 1, "%s(%s)", CHOICE(m, "floor", "sign"), x.name); break;
    case 1:
      MAKE(m, x.bound * 1.01, x.grain, "cast(%s(cast(stop_gradient(%s), dtype=%s)), dtype=T)",
           CHOICE(m, "abs", "identity"), x.name,
           CHOICE(m, "float16", "bfloat16", "float32", "float64"));
      break;
    case 2:
      MAKE(m, 3, 1, "cast(remainder(cast(%s, dtype=%s), 3), dtype=T)", x.name,
           CHOICE(m, "int32", "int64", "uint8"));
      break;
    default: MAKE(m, x.bound, x.grain, "%s(%s)", CHOICE(m, "relu", "relu", "abs"), x.name);
  }
}

static void combine(maker *m, term x) {
  term y = broadcast_partner(m, x);
  if (one_in(m, 2)) {
    term first = y;
    y = x;
    x = first;
  }
  double sum = x.bound + y.bound, finer = fmin(x.grain, y.grain);
  switch (below(m, finer ? 7 : 5)) {  // Cases 5 and 6 compare, so they need exact operands.
    case 0: MAKE(m, x.bound, 0, "divide(%s, add(cos(%s), 2))", x.name, y.name); break;
    case 1:
    case 2:
      MAKE(m, x.bound * y.bound, x.grain * y.grain, "multiply(%s, %s)", x.name, y.name);
      break;
    case 5:
      MAKE(m, sum, finer, "%s(%s, %s)", CHOICE(m, "maximum", "minimum"), x.name, y.name);
      break;
    case 6:
      MAKE(m, sum, finer, "where(%s(%s, %s), %s, %s)", CHOICE(m, "greater", "equal", "less_equal"),
           x.name, y.name, x.name, one_in(m, 2) ? "0" : y.name);
      break;
    default: MAKE(m, sum, finer, "%s(%s, %s)", CHOICE(m, "add", "subtract"), x.name, y.name);
  }
}

// Returns a random subset of the axes, and stores the number of elements that they span.
static const char *some_axes(maker *m, term x, int64_t *span) {
  int64_t axes[OAR_MAX_RANK] = {0};
  int count = 0;
  *span = 1;
  for (int axis = 0; axis < x.type.rank; axis++) {
    if (one_in(m, 2)) continue;
    axes[count++] = axis;
    *span *= x.type.shape[axis];
  }
  return number_list(m, axes, count);
}

static void reduce(maker *m, term x) {
  int64_t span;
  const char *axes = some_axes(m, x, &span);
  const char *type = NULL;  // NULL stands for a sum.
  if (span && one_in(m, 2)) type = x.grain ? CHOICE(m, "max", "min") : "mean";
  bool centre = one_in(m, 3);
  term total =
      MAKE(m, x.bound * (type ? 1 : (double)span), x.grain, "%s(%s, axis=[%s], keepdims=%s%s%s)",
           type ? type : "sum", x.name, axes, centre || one_in(m, 2) ? "true" : "false",
           type ? "" : ", dtype=", type ? "" : oar_dtype_name(x.type.dtype));
  if (!centre) return;
  MAKE(m, x.bound + total.bound, fmin(x.grain, total.grain), "subtract(%s, %s)", x.name,
       total.name);
}

static void normalize(maker *m, term x) {
  if (!x.type.rank || !count_of(x)) return;
  oar_type rows = x.type;
  int64_t classes = rows.shape[--rows.rank];
  int64_t axis = one_in(m, 2) ? -1 : below(m, x.type.rank);
  switch (below(m, 3)) {
    case 0: MAKE(m, 1, 0, "softmax(%s, axis=%" PRId64 ")", x.name, axis); break;
    case 1: MAKE(m, 2 * x.bound + 9, 0, "log_softmax(%s, axis=%" PRId64 ")", x.name, axis); break;
    default:
      MAKE(m, 2 * x.bound + 9, 0,
           "cross_entropy(%s, int64<%s>~-1:%" PRId64 ", ignore_index=-1, reduction=%s)", x.name,
           shape_of(m, rows), classes, CHOICE(m, "mean", "none"));
  }
}

static void transpose(maker *m, term x) {
  int64_t order[OAR_MAX_RANK] = {0};
  for (int i = 0; i < x.type.rank; i++) {
    int64_t j = below(m, i + 1);
    order[i] = order[j];
    order[j] = i;
  }
  MAKE(m, x.bound, x.grain, "transpose(%s, axes=[%s])", x.name, number_list(m, order, x.type.rank));
}

static void reshape(maker *m, term x) {
  oar_type type = {.rank = 1 + (int)below(m, 4), .shape = {1, 1, 1, 1}};
  int64_t rest = count_of(x);
  for (int64_t factor = 2; factor <= rest; factor++) {
    for (; rest % factor == 0; rest /= factor) type.shape[below(m, type.rank)] *= factor;
  }
  type.shape[0] *= rest;
  MAKE(m, x.bound, x.grain, "reshape(%s, shape=[%s])", x.name, shape_of(m, type));
}

static void broadcast(maker *m, term x) {
  if (x.type.rank > 3 || 3 * count_of(x) > m->max_elements) return;
  int64_t at = below(m, x.type.rank + 1);
  term y = MAKE(m, x.bound, x.grain, "expand_dims(%s, axis=%" PRId64 ")", x.name, at);
  y.type.shape[at] = 1 + below(m, 3);
  MAKE(m, x.bound, x.grain, "broadcast_to(%s, shape=[%s])", y.name, shape_of(m, y.type));
}

static void slice_or_concat(maker *m, term x) {
  if (!x.type.rank) return;
  int axis = (int)below(m, x.type.rank);
  int64_t size = x.type.shape[axis], margin = below(m, size / 3 + 1);
  oar_type part = x.type;
  part.shape[axis] = 1 + below(m, size + 1);
  switch (below(m, size && 2 * count_of(x) <= m->max_elements ? 7 : 3)) {
    case 0:
    case 1:
      MAKE(m, x.bound, x.grain, "slice(%s, starts=%" PRId64 ", ends=99999, axes=%d, steps=%s)",
           x.name, margin, axis, CHOICE(m, "1", "1", "2"));
      break;
    case 2:
      MAKE(m, x.bound, x.grain, "slice(%s, starts=%" PRId64 ", ends=-99999, axes=%d, steps=%s)",
           x.name, -1 - margin, axis, CHOICE(m, "-1", "-2"));
      break;
    case 3:
      MAKE(m, x.bound, x.grain, "split(%s, indices=%" PRId64 ", axis=%d)", x.name, size - margin,
           axis);
      break;
    case 4:
      MAKE(m, x.bound, x.grain, "gather(%s, int32<%" PRId64 ">~0:%" PRId64 ", axis=%d)", x.name,
           part.shape[axis], size, axis);
      break;
    case 5: {
      term y = source(m, part);
      MAKE(m, x.bound + y.bound * (double)part.shape[axis], fmin(x.grain, y.grain),
           "scatter_add(%s, int64<%" PRId64 ">~0:%" PRId64 ", %s, axis=%d)", x.name,
           part.shape[axis], size, y.name, axis);
      break;
    }
    default: {
      term y = one_in(m, 3) ? x : source(m, part);
      MAKE(m, fmax(x.bound, y.bound), fmin(x.grain, y.grain), "concat(%s, %s, axis=%d)", x.name,
           y.name, axis);
    }
  }
}

static void matmul_or_linear(maker *m, term x) {
  if (!x.type.rank) return;
  oar_type type = x.type;
  int last = type.rank - 1;
  int64_t k = type.shape[last], rows = oar_max(oar_product(type.shape, last), 1);
  int64_t most = m->max_elements / oar_max(rows, k);
  int64_t units = oar_min(random_size(m), oar_max(most, 1));
  double reach = x.bound * (double)k + 1;
  if (last == 1 && rows * rows <= m->max_elements && one_in(m, 4)) {
    MAKE(m, reach * x.bound, x.grain * x.grain, "matmul(%s, transpose(%s))", x.name, x.name);
  } else if (one_in(m, 2)) {
    term weight = source(m, (oar_type){0, 2, {units, k}});
    term bias = source(m, (oar_type){0, 1, {units}});
    MAKE(m, reach * weight.bound, fmin(x.grain, 1) * weight.grain, "linear(%s, %s, %s)", x.name,
         weight.name, bias.name);
  } else {
    if (last < 2 || one_in(m, 2)) type.rank = one_in(m, 6) ? 1 : 2;
    if (type.rank > 2 && one_in(m, 3)) type.shape[0] = 1;
    type.shape[type.rank - 1] = units;
    type.shape[type.rank > 1 ? type.rank - 2 : 0] = k;
    term y = source(m, type);
    MAKE(m, reach * y.bound, x.grain * y.grain, "matmul(%s, %s)", x.name, y.name);
  }
}

static void drop(maker *m, term x) {
  int64_t span;
  const char *axes = one_in(m, 3) ? some_axes(m, x, &span) : NULL;
  MAKE(m, 4 * x.bound, x.grain / 4, "dropout(%s, p=%s%s%s%s%s)", x.name,
       CHOICE(m, "0.5", "0.5", "0.75", "0", "1"),
       CHOICE(m, "", "", ", mode=downscale_in_infer", ", generator=other", ", training=true"),
       axes ? ", axis=[" : "", axes ? axes : "", axes ? "]" : "");
}

static void reduce_one_axis(maker *m, term x) {
  if (!x.type.rank) return;
  MAKE(m, x.bound * (double)m->side, x.grain, "%s(%s, axis=%" PRId64 ", keepdims=%s)",
       x.grain ? CHOICE(m, "sum", "max") : "sum", x.name, below(m, x.type.rank),
       CHOICE(m, "true", "true", "false"));
}

static void square_matmul(maker *m, term x) {
  term y = m->terms.items[below(m, (int64_t)m->terms.count)];
  if (x.type.rank != 2 || y.type.rank != 2 || x.type.shape[1] != y.type.shape[0]) return;
  MAKE(m, x.bound * y.bound * (double)m->side, x.grain * y.grain, "matmul(%s, %s)", x.name, y.name);
}

static void reverse(maker *m, term x) {
  if (!x.type.rank) return;
  MAKE(m, x.bound, x.grain, "slice(%s, starts=-1, ends=-99999, axes=%" PRId64 ", steps=-1)", x.name,
       below(m, x.type.rank));
}

typedef void op_maker(maker *m, term x);

static void add_random_op(maker *m) {
  static op_maker *const any[] = {
      smooth_map,       smooth_map,      discontinuous_map, discontinuous_map,
      combine,          combine,         combine,           combine,
      reduce,           reduce,          normalize,         transpose,
      reshape,          broadcast,       slice_or_concat,   drop,
      matmul_or_linear, matmul_or_linear};
  static op_maker *const square_ops[] = {
      smooth_map,      discontinuous_map, combine,   combine, combine,      combine,
      reduce_one_axis, reduce_one_axis,   transpose, reverse, square_matmul};
  if (one_in(m, m->side ? 6 : 12)) any_source(m);
  op_maker *next =
      m->side ? square_ops[below(m, OAR_COUNT(square_ops))] : any[below(m, OAR_COUNT(any))];
  next(m, pick(m));
}

static void fetch(maker *m, const char *name) { OAR_PUSH(&m->s->arena, m->graph.fetches, name); }

static const char *weighted_sum(maker *m, const oar_value *x) {
  return sketch_add(m->s, "sum(multiply(%s, T<%s>))", x->name, shape_of(m, x->type))->name;
}

static const char *add_loss(maker *m) {
  const char *first = weighted_sum(m, sketch_add(m->s, "%s", pick(m).name));
  const char *second = weighted_sum(m, sketch_add(m->s, "%s", pick(m).name));
  return sketch_add(m->s, "add(%s, %s)", first, second)->name;
}

static void add_gradient(maker *m, const char *loss, int order) {
  if (!m->sources.count) return;
  term x = m->sources.items[below(m, (int64_t)m->sources.count)];
  const oar_value *gradient = sketch_add(m->s, "gradients(%s, %s)", loss, x.name);
  if (!gradient) return;
  fetch(m, gradient->name);
  if (order == 1 && one_in(m, 3)) add_gradient(m, weighted_sum(m, gradient), 2);
}

// Adds a hand-written update. The new value is often another parameter's old one, or a view of this
// one's.
static void add_update(maker *m, const char *parameter) {
  oar_type type = sketch_add(m->s, "%s", parameter)->type;
  const char *value = parameter;
  OAR_EACH (x, m->terms) {
    if (oar_same_shape(&x->type, &type) && one_in(m, 2)) value = x->name;
  }
  if (type.rank == 2 && type.shape[0] == type.shape[1] && one_in(m, 6)) {
    value = sketch_add(m->s, "transpose(%s)", value)->name;
  } else if (type.rank && one_in(m, 6)) {
    value = sketch_add(m->s, "slice(%s, starts=-1, ends=-99999, steps=-1)", value)->name;
  }
  if (one_in(m, 2)) value = sketch_add(m->s, "subtract(%s, %s)", parameter, value)->name;
  sketch_add(m->s, "update(%s, %s)", parameter, value);
  if (one_in(m, 4)) fetch(m, sketch_add(m->s, "add(%s, %s)", value, parameter)->name);
}

// Gives each parameter a hand-written update, no update, or one of two optimizers. Adam's eps is
// large, because otherwise Adam would scale the rounding error of a gradient that cancels up to 1.
static void add_optimizers(maker *m, const char *loss) {
  const char *chosen[2] = {"", ""};  // Each optimizer's parameters, as ", a, b".
  OAR_EACH (parameter, m->graph.parameters) {
    int64_t choice = below(m, 5);
    if (choice == 0) add_update(m, *parameter);
    const char **names = &chosen[choice == 4 ? 1 : 0];
    if (choice < 2 || strlen(*names) > 40) continue;
    *names = oar_arena_printf(&m->s->arena, "%s, %s", *names, *parameter);
  }
  for (int i = 0; i < 2; i++) {
    if (!*chosen[i]) continue;
    const char *kind = CHOICE(m, "sgd", "adam", "adamw");
    oar_phrase call = oar_phrasef("optimizer%d = %s(%s%s, learning_rate=0.25, weight_decay=%s, %s)",
                                  i, kind, i ? add_loss(m) : loss, chosen[i], CHOICE(m, "0", "0.5"),
                                  *kind == 's' ? CHOICE(m, "momentum=0", "momentum=0.5") : "eps=4");
    oar_error *error = sketch_try(m->s, call.text);
    if (error) assert_fails(error, "has no gradient for any parameter");
  }
}

random_graph random_graph_of(uint64_t seed) {
  maker whole = {.s = sketch_of("")}, *m = &whole;
  m->graph.s = m->s;
  m->s->random = seed;
  m->s->grain = 0.25;
  m->s->dtype = one_in(m, 4) ? OAR_FLOAT64 : OAR_FLOAT32;
  bool large = one_in(m, 12);
  m->longest_axis = 300;
  if (!large) m->longest_axis = one_in(m, 2) ? 40 : 7;
  m->max_elements = large ? 90000 : 3000;
  if (large && one_in(m, 3)) m->longest_axis = 20000;
  if (one_in(m, 2)) {
    m->side = 190;
    if (!large) m->side = one_in(m, 2) ? 67 : 3;
  }
  m->max_elements = oar_max(m->max_elements, m->side * m->side);

  any_source(m);
  for (int64_t ops = 1 + below(m, 20); ops > 0; ops--) add_random_op(m);
  fetch(m, m->terms.items[m->terms.count - 1].name);
  if (m->side) {
    OAR_EACH (parameter, m->graph.parameters) add_update(m, *parameter);
    return m->graph;
  }
  for (int64_t more = below(m, 4); more > 0; more--) {
    fetch(m, m->terms.items[below(m, (int64_t)m->terms.count)].name);
  }
  if (one_in(m, 5)) return m->graph;
  const char *loss = add_loss(m);
  for (int64_t more = below(m, 4); more > 0; more--) add_gradient(m, loss, 1);
  if (!one_in(m, 3)) add_optimizers(m, loss);
  return m->graph;
}
