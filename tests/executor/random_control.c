// A program is a list of statements that reassign four variables. A statement is an assignment, or
// a scan, a while or an if around another list. Each list has a seed of its own, so that unrolling
// can generate it again for every iteration. Only integers decide a path, so rounding cannot.
#include "tests/executor/random_control.h"

#include <inttypes.h>

#include "tests/executor/sharding.h"

enum { TABLE_ROWS = 1024, MEMORY_ROWS = 6, WIDTH = 4, MAX_DEPTH = 3, MAX_WHILE_ITERATIONS = 2 };
static const int scan_lengths[] = {0, 1, 2, 3, 5};

// H and G are [batch, WIDTH], MEMORY is [MEMORY_ROWS, WIDTH], and K is an int64 scalar.
enum { H, G, MEMORY, K, VARIABLES };

// The names of the values that a statement can read.
typedef struct {
  const char *variables[VARIABLES];
  const char *x, *ids;  // A row of the innermost scan: [batch, WIDTH], and [batch] indices.
} scope;

typedef struct {
  sketch *s;
  bool is_unrolled;
  oar_text text;
  size_t name_count;
} writer;

// ---- Text ----

#define FORMAT(w, ...) oar_arena_printf(&(w)->s->arena, __VA_ARGS__)

static const char *new_name(writer *w) { return FORMAT(w, "v%zu", w->name_count++); }

// Writes a statement, and returns the name of its value.
static const char *let(writer *w, const char *expression) {
  const char *name = new_name(w);
  oar_text_printf(&w->text, "%s = %s;\n", name, expression);
  return name;
}
#define LET(w, ...) let(w, FORMAT(w, __VA_ARGS__))

static const char *output_name(writer *w, const char *op, int index) {
  return index ? FORMAT(w, "%s:%d", op, index) : op;
}

static const char *variable_list(writer *w, const scope *in) {
  const char *const *v = in->variables;
  return FORMAT(w, "%s, %s, %s, %s", v[H], v[G], v[MEMORY], v[K]);
}

static scope with_new_names(writer *w, scope in) {
  for (int i = 0; i < VARIABLES; i++) in.variables[i] = new_name(w);
  return in;
}

static void assign_outputs(writer *w, scope *in, const char *op) {
  for (int i = 0; i < VARIABLES; i++) in->variables[i] = output_name(w, op, i);
}

static void assign_where(writer *w, scope *in, const char *condition, const scope *taken) {
  for (int i = 0; i < VARIABLES; i++) {
    in->variables[i] =
        LET(w, "where(%s, %s, %s)", condition, taken->variables[i], in->variables[i]);
  }
}

// ---- Indexing ----

static const char *one_hot(writer *w, const char *indices, int rows) {
  return LET(w, "cast(equal(reshape(%s, shape=[-1, 1]), arange(start=%d)), dtype=%s)", indices,
             rows, oar_dtype_name(w->s->dtype));
}

static const char *rows_of(writer *w, const char *table, int rows, const char *indices) {
  if (!w->is_unrolled) return LET(w, "gather(%s, %s)", table, indices);
  return LET(w, "matmul(%s, %s)", one_hot(w, indices, rows), table);
}

static const char *add_to_rows(writer *w, const char *memory, const char *indices,
                               const char *rows) {
  if (!w->is_unrolled) return LET(w, "scatter_add(%s, %s, %s)", memory, indices, rows);
  return LET(w, "add(%s, matmul(transpose(%s), %s))", memory, one_hot(w, indices, MEMORY_ROWS),
             rows);
}

static const char *read_row(writer *w, const char *memory, const char *index) {
  if (!w->is_unrolled) return LET(w, "dynamic_slice(%s, %s, size=1)", memory, index);
  return rows_of(w, memory, MEMORY_ROWS, index);
}

static const char *write_row(writer *w, const char *memory, const char *index, const char *row) {
  if (!w->is_unrolled) return LET(w, "dynamic_update_slice(%s, %s, %s)", memory, row, index);
  return LET(w, "where(greater(transpose(%s), 0), %s, %s)", one_hot(w, index, MEMORY_ROWS), row,
             memory);
}

// ---- Statements ----

static void assignment(writer *w, uint64_t *random, scope *in) {
  const char **v = in->variables;
  const char *slots = LET(w, "remainder(%s, %d)", in->ids, MEMORY_ROWS);
  const char *slot = LET(w, "remainder(%s, %d)", v[K], MEMORY_ROWS);
  const char *h = v[H];
  switch (testing_below(random, 12)) {
    case 0: v[H] = LET(w, "tanh(add(matmul(%s, w), matmul(%s, u)))", h, in->x); break;
    case 1: v[H] = LET(w, "tanh(linear(%s, w, bias))", v[G]); break;
    case 2:
      v[G] = LET(w, "add(multiply(%s, 0.5), sigmoid(multiply(%s, %s)))", v[G], h, in->x);
      break;
    case 3:
      v[H] = v[G];
      v[G] = h;
      break;
    case 4: v[G] = testing_below(random, 2) ? h : in->x; break;
    case 5: v[H] = LET(w, "sin(add(%s, %s))", h, rows_of(w, "table", TABLE_ROWS, in->ids)); break;
    case 6:
      v[G] = LET(w, "multiply(%s, tanh(%s))", h, rows_of(w, v[MEMORY], MEMORY_ROWS, slots));
      break;
    case 7:
      v[MEMORY] = add_to_rows(w, v[MEMORY], slots, LET(w, "multiply(sin(%s), 0.25)", h));
      break;
    case 8: v[H] = LET(w, "tanh(add(%s, %s))", h, read_row(w, v[MEMORY], slot)); break;
    case 9:
      v[MEMORY] = write_row(w, v[MEMORY], slot, LET(w, "mean(%s, axis=0, keepdims=true)", v[G]));
      v[K] = LET(w, "add(%s, 1)", v[K]);
      break;
    case 10: v[K] = LET(w, "add(%s, 1)", v[K]); break;
    default: v[G] = LET(w, "softmax(add(%s, %s))", v[G], in->x);
  }
}

static void statements(writer *w, uint64_t seed, int depth, scope *in);

// Writes a block's statements, and returns the scope at its end.
static scope after(writer *w, uint64_t seed, int depth, scope in) {
  statements(w, seed, depth + 1, &in);
  return in;
}

// An integer that depends on the variable K, and sometimes on the samples too.
static const char *decider(writer *w, bool reads_samples, const scope *in) {
  const char *k = in->variables[K];
  return reads_samples ? FORMAT(w, "add(%s, sum(%s))", k, in->ids) : k;
}

static void branch(writer *w, uint64_t *random, int depth, scope *in) {
  const char *condition =
      LET(w, "equal(remainder(%s, 2), 0)", decider(w, testing_below(random, 2), in));
  uint64_t then_seed = (uint64_t)testing_below(random, INT32_MAX), else_seed = then_seed + 1;
  if (w->is_unrolled) {
    const scope taken = after(w, then_seed, depth, *in);
    *in = after(w, else_seed, depth, *in);
    assign_where(w, in, condition, &taken);
    return;
  }
  const char *op = new_name(w);
  oar_text_printf(&w->text, "%s = if(%s, then_branch={->\n", op, condition);
  scope end = after(w, then_seed, depth, *in);
  oar_text_printf(&w->text, "%s}, else_branch={->\n", variable_list(w, &end));
  end = after(w, else_seed, depth, *in);
  oar_text_printf(&w->text, "%s});\n", variable_list(w, &end));
  assign_outputs(w, in, op);
}

static void while_loop(writer *w, uint64_t *random, int depth, scope *in) {
  const char *limit = FORMAT(w, "remainder(%s, %d)", decider(w, testing_below(random, 2), in),
                             MAX_WHILE_ITERATIONS + 1);
  // The gradient of a loop with a high limit is checkpointed.
  int64_t max_iterations = testing_below(random, 8) ? MAX_WHILE_ITERATIONS : 10000000;
  uint64_t seed = (uint64_t)testing_below(random, INT32_MAX);
  if (w->is_unrolled) {
    for (int i = 0; i < MAX_WHILE_ITERATIONS; i++) {
      const scope taken = after(w, seed, depth, *in);
      assign_where(w, in, LET(w, "greater(%s, %d)", limit, i), &taken);
    }
    return;
  }
  const scope inside = with_new_names(w, *in);
  const char *op = new_name(w), *i = new_name(w), *arguments = variable_list(w, &inside);
  oar_text_printf(&w->text,
                  "%s = while(%s, constant(value=int64 0), max_iterations=%" PRId64
                  ", condition={%s, %s -> less(%s, %s)}, body={%s, %s ->\n",
                  op, variable_list(w, in), max_iterations, arguments, i, i, limit, arguments, i);
  const scope end = after(w, seed, depth, inside);
  oar_text_printf(&w->text, "%s, add(%s, 1)});\n", variable_list(w, &end), i);
  assign_outputs(w, in, op);
}

// A scan stacks H. The stack, weighted by the scanned tensor, may then be added to G.
static void scan(writer *w, uint64_t *random, int depth, scope *in) {
  int length = scan_lengths[testing_below(random, (int64_t)OAR_COUNT(scan_lengths) - depth)];
  int axis = (int)testing_below(random, 2);
  bool reverse = testing_below(random, 3) == 0, reads_stack = testing_below(random, 3) != 0;
  uint64_t seed = (uint64_t)testing_below(random, INT32_MAX);
  const char *xs = FORMAT(w, "xs%d_%d", length, axis), *ids = FORMAT(w, "ids%d_%d", length, axis);
  const char *total = LET(w, "multiply(%s, 0)", in->x);
  scope inside = *in;
  if (w->is_unrolled) {
    for (int i = 0; i < length; i++) {
      int at = reverse ? length - 1 - i : i;
      const char *row = FORMAT(w, "starts=%d, ends=%d, axes=%d), axis=%d", at, at + 1, axis, axis);
      inside.x = LET(w, "squeeze(slice(%s, %s)", xs, row);
      inside.ids = LET(w, "squeeze(slice(%s, %s)", ids, row);
      inside = after(w, seed, depth, inside);
      total = LET(w, "add(%s, multiply(%s, %s))", total, inside.variables[H], inside.x);
    }
    memcpy(in->variables, inside.variables, sizeof in->variables);
  } else {
    inside = with_new_names(w, inside);
    inside.x = new_name(w);
    inside.ids = new_name(w);
    const char *op = new_name(w);
    oar_text_printf(
        &w->text,
        "%s = scan(%s, %s, %s, carried=%d, scanned=2, axis=%d, reverse=%s, body={%s, %s, %s ->\n",
        op, variable_list(w, in), xs, ids, VARIABLES, axis, reverse ? "true" : "false",
        variable_list(w, &inside), inside.x, inside.ids);
    const scope end = after(w, seed, depth, inside);
    oar_text_printf(&w->text, "%s, %s});\n", variable_list(w, &end), end.variables[H]);
    assign_outputs(w, in, op);
    total = LET(w, "sum(multiply(%s, %s), axis=%d)", output_name(w, op, VARIABLES), xs, axis);
  }
  if (reads_stack) in->variables[G] = LET(w, "sin(add(%s, %s))", in->variables[G], total);
}

static void statements(writer *w, uint64_t seed, int depth, scope *in) {
  uint64_t random = seed;
  int64_t count = depth ? testing_below(&random, 5) : 2 + testing_below(&random, 3);
  for (int64_t i = 0; i < count; i++) {
    int64_t kind = depth == MAX_DEPTH ? -1 : testing_below(&random, 5 + 7 * depth);
    if (kind == 0 || kind == 1) {
      scan(w, &random, depth, in);
    } else if (kind == 2) {
      while_loop(w, &random, depth, in);
    } else if (kind == 3) {
      branch(w, &random, depth, in);
    } else {
      assignment(w, &random, in);
    }
  }
}

// ---- The program ----

static void declare_sources(sketch *s) {
  sketch_add(
      s,
      "x = T<b, %1$d>; ids = int64<b>~0:%2$d; k0 = int64<>~0:7; table = parameter T<%2$d, %1$d>;"
      "w = parameter T<%1$d, %1$d>~-0.5:0.5; u = parameter T<%1$d, %1$d>; bias = parameter T<%1$d>;"
      "memory = buffer T<%3$d, %1$d>",
      WIDTH, TABLE_ROWS, MEMORY_ROWS);
  for (size_t i = 0; i < OAR_COUNT(scan_lengths); i++) {
    sketch_add(s,
               "xs%1$d_0 = T<%1$d, b, %2$d>; ids%1$d_0 = int64<%1$d, b>~0:%3$d;"
               "xs%1$d_1 = T<b, %1$d, %2$d>; ids%1$d_1 = int64<b, %1$d>~0:%3$d",
               scan_lengths[i], WIDTH, TABLE_ROWS);
  }
}

sketch *random_control_of(uint64_t seed, spelling how) {
  uint64_t random = seed;
  oar_dtype dtype = testing_below(&random, 2) ? OAR_FLOAT32 : OAR_FLOAT64;
  sketch *s = batch_sketch(dtype, 2 + testing_below(&random, 6));
  s->random = seed;
  declare_sources(s);

  writer w = {.s = s, .is_unrolled = how == UNROLLED_AND_DENSE};
  scope end = {.x = "x", .ids = "ids"};
  // This reads every parameter, and the loss reads it, so that every parameter has a gradient.
  const char *first_h = LET(&w, "tanh(add(linear(matmul(x, u), w, bias), %s))",
                            rows_of(&w, "table", TABLE_ROWS, "ids"));
  end.variables[H] = first_h;
  end.variables[G] = "x";
  end.variables[MEMORY] = "memory";
  end.variables[K] = "k0";
  statements(&w, (uint64_t)testing_below(&random, INT32_MAX), 0, &end);
  assert_ok(sketch_try(s, w.text.data));
  sketch_add(s, "h = identity(%s); g = identity(%s); k = identity(%s); update(memory, %s)",
             end.variables[H], end.variables[G], end.variables[K], end.variables[MEMORY]);
  oar_text_free(&w.text);

  // Some losses have a gradient in them, which takes training to the second order.
  sketch_add(s, "fit = add(mean(multiply(h, add(g, x))), mean(sin(%s)))", end.variables[MEMORY]);
  bool is_second_order = testing_below(&random, 3) == 0;
  if (is_second_order) sketch_add(s, "gradients(fit, x)");
  sketch_add(s, "loss = add_n(fit, mean(sin(%s)), mean(sin(%s))); sgd(loss, learning_rate=0.125)",
             is_second_order ? "x@grad" : "x", first_h);
  return s;
}
