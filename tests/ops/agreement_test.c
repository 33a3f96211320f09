// Compares every op and its gradients, on the devices under test, with the reference kernels.
#include <inttypes.h>
#include <math.h>

#include "tests/ops/cases.h"

// All the cases in one program, so that one plan serves them.
typedef struct {
  sketch *s;
  fetch_list names;
  OAR_LIST(const char *) labels;
  double terms;  // The most terms that any result adds up.
} case_program;

static void fetch(case_program *all, const oar_value *value, const char *call) {
  oar_arena *arena = &all->s->arena;
  OAR_PUSH(arena, all->names, value->name);
  OAR_PUSH(
      arena, all->labels,
      oar_arena_printf(arena, "%s of %s in %s", value->name, call, oar_dtype_name(all->s->dtype)));
}

static void fetch_gradients(case_program *all, const oar_op *op, const char *call) {
  sketch *s = all->s;
  oar_value *y = op->outputs[0], *xs[OAR_MAX_PORTS], *gradients[OAR_MAX_PORTS];
  size_t count = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    if (op->inputs[i] && oar_is_floating(op->inputs[i]->type.dtype)) xs[count++] = op->inputs[i];
  }
  oar_phrase shape = oar_shape_phrase(y->type.shape, y->type.rank);
  oar_value *seed = sketch_add(s, "%s<%.*s>", oar_dtype_name(y->type.dtype),
                               (int)strlen(shape.text) - 2, shape.text + 1);
  oar_gradients(s->b, y, seed, xs, count, NULL, 0, gradients);
  assert_ok(oar_builder_take_error(s->b));
  for (size_t i = 0; i < count; i++) {
    if (gradients[i]) fetch(all, gradients[i], call);
  }
}

static void add_case(case_program *all, const char *call) {
  const oar_op *op = add_call(all->s, call);
  for (size_t i = 0; i < op->output_count; i++) fetch(all, op->outputs[i], call);
  if (op->def->no_gradient || all->s->special) return;
  if (oar_is_floating(op->outputs[0]->type.dtype)) fetch_gradients(all, op, call);
}

// Where the terms of a sum cancel, their rounding errors remain. Each of n additions rounds a
// partial sum of about sqrt(n), and the errors add up as a random walk, so the total is about n
// roundings of 1. Half types are summed in float32. If a whole result is small, as the gradient of
// a mean is, the tolerance shrinks with it.
static double absolute_tolerance(const case_program *all, oar_tensor expected) {
  oar_dtype dtype = expected.type.dtype;
  double summed = (dtype == OAR_FLOAT64 ? 0x1p-53 : 0x1p-24) * all->terms;
  return (tolerance_of(dtype) + summed) * fmin(1, peak_of(expected));
}

static bool agrees_with_oracle(const case_program *all) {
  trial reference = trial_start(all->s, oracle);
  const oar_tensor *expected = trial_run(reference, TRAINING, &all->names);
  snapshot state = trial_snapshot(reference);
  oar_executor_free(reference.executor);

  bool everywhere = true;
  setup_list setups = tested_setups();
  for (const setup *how = setups.items; how < setups.items + setups.count; how++) {
    trial t = trial_start(all->s, *how);
    const oar_tensor *actual = trial_run(t, TRAINING, &all->names);
    bool agrees = same_snapshot(trial_snapshot(t), state);
    for (size_t i = 0; i < all->names.count; i++) {
      oar_dtype dtype = expected[i].type.dtype;
      agrees &= tensors_agree(all->labels.items[i], actual[i], expected[i], tolerance_of(dtype),
                              absolute_tolerance(all, expected[i]));
    }
    if (!agrees) print_error("with %s\n", setup_phrase(*how).text);
    everywhere &= agrees;
    oar_executor_free(t.executor);
  }
  return everywhere;
}

// A GPU tries DERIVED cases only in the THOROUGH round, in float32.
typedef enum { ORDINARY, THOROUGH, SPECIAL, SCALAR } variant;

static const char *with_scalars(sketch *s, const char *call) {
  for (const char *at; (at = strstr(call, "<m, n>"));) {
    call = oar_arena_printf(&s->arena, "%.*s<>%s", (int)(at - call), call, at + strlen("<m, n>"));
  }
  return call;
}

static void assert_agreement(unsigned dtypes, case_sizes sizes, variant kind) {
  bool agrees = true;
  for (oar_dtype dtype = OAR_FLOAT32; dtype <= OAR_BOOL; dtype++) {
    if (!(dtypes >> dtype & 1)) continue;
    case_program all = {case_sketch(dtype, sizes),
                        .terms = (double)((sizes.m + 1) * (sizes.n + 1))};
    all.s->fixed_sizes = true;
    all.s->special = kind == SPECIAL;
    // Sums are then exact, also where the special values 100 and -100 cancel.
    if (all.s->special) all.s->grain = 0x1p-10;
    for (const op_case *c = op_cases; c < op_cases + op_case_count; c++) {
      if (!(c->dtypes >> dtype & 1) || (kind == SCALAR && !(c->flags & ANY_RANK))) continue;
      if (kind == SPECIAL && c->flags & FINITE) continue;
      if (c->flags & DERIVED && !testing_cpu() && (kind != THOROUGH || dtype != OAR_FLOAT32))
        continue;
      add_case(&all, kind == SCALAR ? with_scalars(all.s, c->call) : c->call);
    }
    agrees &= agrees_with_oracle(&all);
    sketch_free(all.s);
  }
  if (!agrees) fail_msg("m %" PRId64 ", n %" PRId64 ", k %" PRId64, sizes.m, sizes.n, sizes.k);
}

// Where only the memory layout matters, these three element sizes stand for all types.
enum { WIDE_AND_NARROW = 1 << OAR_FLOAT32 | 1 << OAR_INT64 | 1 << OAR_BOOL };

TEST(ops_agree_on_scalars) { assert_agreement(OAR_ANY, (case_sizes){0}, SCALAR); }

TEST(ops_agree_on_empty_tensors) {
  assert_agreement(WIDE_AND_NARROW, (case_sizes){0, 3, 2}, ORDINARY);
  assert_agreement(WIDE_AND_NARROW, (case_sizes){3, 0, 2}, ORDINARY);
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){2, 2, 0}, ORDINARY);
}

TEST(ops_agree_on_sizes_of_one) {
  assert_agreement(WIDE_AND_NARROW, (case_sizes){1, 1, 1}, ORDINARY);
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){1, 5, 3}, ORDINARY);
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){5, 1, 3}, ORDINARY);
}

TEST(ops_agree_on_every_type_at_sizes_just_past_a_vector) {
  assert_agreement(OAR_ANY, (case_sizes){7, 67, 5}, THOROUGH);
}

TEST(ops_agree_on_special_values) {
  assert_agreement(OAR_ANY, (case_sizes){19, 3, 2}, SPECIAL);
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){3, 131, 2}, SPECIAL);
}

TEST(ops_agree_on_sizes_that_take_many_tiles_and_threads) {
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){211, 331, 37}, ORDINARY);
  assert_agreement(1 << OAR_FLOAT64 | 1 << OAR_UINT8, (case_sizes){5, 2503, 3}, ORDINARY);
}

TEST(ops_agree_on_very_long_rows_and_columns) {
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){2, 16411, 3}, ORDINARY);
  assert_agreement(1 << OAR_FLOAT32, (case_sizes){16411, 2, 3}, ORDINARY);
}

// Lengths on both sides of a block of queries, and features that do and do not fill vectors.
TEST(attention_agrees_across_blocks) {
  static const char *const calls[] = {
      "packed_attention(T<2, 70, 3, 2, 16>, _, uint8<2, 2, 70, 70>~0:2, is_causal=true, "
      "dropout_p=0.5)",
      "packed_attention(T<2, 1, 33, 3, 3, 19>, T<2, 1, 1, 1, 33>, uint8<3, 33, 1>~0:2, "
      "dropout_p=0.25)",
      "packed_attention(T<131, 3, 1, 1>, is_causal=true)",
      "packed_attention(T<9, 3, 1, 256>)",
      "packed_attention(T<3, 3, 1, 257>)",
      "packed_attention(T<4, 3, 1, 2>, _, uint8<4, 4>~0:2, T<>~0.1:0.9)",
      "packed_attention(T<4, 3, 2, 2>, _, uint8<4, 4>~0:2, dropout_p=1)",
      "packed_attention(T<2, 3, 1, 4>, [[-inf, 0], [-inf, -inf]])",
  };
  case_program all = {case_sketch(OAR_FLOAT32, (case_sizes){0}), .terms = 256};
  for (size_t i = 0; i < OAR_COUNT(calls); i++) add_case(&all, calls[i]);
  assert_true(agrees_with_oracle(&all));
  sketch_free(all.s);
}

#define SDPA "scaled_dot_product_attention"

// The reference kernels store dropout's mask, so these also compare it with the one that is drawn.
TEST(attention_agrees_for_any_lengths_heads_and_masks) {
  static const char *const calls[] = {
      // More queries than keys, and fewer. Rows of 37 words start anywhere in a Philox block.
      SDPA "(T<2, 2, 45, 8>, T<2, 2, 37, 8>, T<2, 2, 37, 20>, is_causal=true, dropout_p=0.3)",
      SDPA
      "(T<6, 33, 5>, T<2, 68, 5>, T<2, 68, 3>, is_causal=true, dropout_p=0.5, enable_gqa=true)",
      // Steps of decoding, of which one sees no key.
      SDPA
      "(T<2, 4, 1, 16>, T<2, 2, 301, 16>, T<2, 2, 301, 4>, bool<2, 1, 1, 301>, enable_gqa=true)",
      SDPA "(T<2, 1, 1>, T<3, 1>, T<3, 1>, [[[0, -inf, 1]], [[-inf, -inf, -inf]]], scale=-2)",
      SDPA "(T<2, 8, 3>, T<2, 40, 3>, T<2, 40, 3>, T<8, 40>, is_causal=true)",
      SDPA "(float16<2, 2, 8>, float16<1, 19, 8>, float16<1, 19, 4>, enable_gqa=true)",
      SDPA "(bfloat16<1, 3>, bfloat16<5, 3>, bfloat16<5, 2>)",
      // Values with more leading axes than the scores, and so than dropout's mask.
      SDPA "(T<9, 7>, T<11, 7>, T<2, 11, 7>, is_causal=true, dropout_p=0.25)",
      // One key, a mask for each query, and a head that sums the gradients of 35 others.
      SDPA "(T<35, 5, 2>, T<1, 1, 2>, T<1, 1, 2>, bool<5, 1>, dropout_p=0.5, enable_gqa=true)",
      // Views that are read in place, one of them misaligned, and views that must be copied.
      SDPA
      "(transpose(T<9, 2, 4>, axes=[1, 0, 2]), slice(T<2, 7, 8>, starts=1, ends=5, axes=2),"
      " T<2, 7, 4>, broadcast_to(bool<7>, shape=[2, 9, 7]))",
      SDPA
      "(T<10, 4>, transpose(T<4, 7>), slice(T<7, 4>, starts=6, ends=-9, steps=-1),"
      " transpose(T<7, 10>))",
      "self_attention(T<3, 34, 4>, bool<34, 34>, bool<3, 34>, num_heads=2, dropout=0.1)",
  };
  case_program all = {case_sketch(OAR_FLOAT32, (case_sizes){0}), .terms = 256};
  for (size_t i = 0; i < OAR_COUNT(calls); i++) add_case(&all, calls[i]);
  assert_true(agrees_with_oracle(&all));
  sketch_free(all.s);
}

// Tiles that a mask hides are skipped, and a gradient with few heads is computed in parts.
TEST(attention_agrees_on_hidden_tiles_and_in_parts) {
  static const char *const calls[] = {
      "packed_attention(T<261, 3, 1, 3>, is_causal=true)",
      SDPA "(T<2, 131, 2>, T<1, 67, 2>, T<1, 67, 3>, enable_gqa=true, dropout_p=0.25)",
      SDPA "(T<67, 49>, T<131, 49>, T<131, 33>, concat(T<64>~-1e9:-1e8, T<67>))",
      // The lowest float absorbs the scores, so a query that it hides from all keys sees them all.
      SDPA "(T<66, 2>, T<65, 2>, T<65, 2>, concat(T<65, 65>~-3e38:-3e38, T<1, 65>))",
  };
  case_program all = {case_sketch(OAR_FLOAT32, (case_sizes){0}), .terms = 256};
  for (size_t i = 0; i < OAR_COUNT(calls); i++) add_case(&all, calls[i]);
  assert_true(agrees_with_oracle(&all));
  sketch_free(all.s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ops_agree_on_scalars),
      cmocka_unit_test(ops_agree_on_empty_tensors),
      cmocka_unit_test(ops_agree_on_sizes_of_one),
      cmocka_unit_test(ops_agree_on_every_type_at_sizes_just_past_a_vector),
      cmocka_unit_test(ops_agree_on_special_values),
      cmocka_unit_test(ops_agree_on_sizes_that_take_many_tiles_and_threads),
      cmocka_unit_test(ops_agree_on_very_long_rows_and_columns),
      cmocka_unit_test(attention_agrees_across_blocks),
      cmocka_unit_test(attention_agrees_for_any_lengths_heads_and_masks),
      cmocka_unit_test(attention_agrees_on_hidden_tiles_and_in_parts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
