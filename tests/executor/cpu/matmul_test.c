// Runs each way that a matmul reads, packs and splits its operands, at sizes that leave edges.
#include "tests/sketch/trial.h"

typedef struct {
  int m, n, k;
} sizes;

// Elements of the type T, widened. A matmul of two such reads the half type itself.
static oar_phrase operand(int rows, int columns, bool is_transposed) {
  if (!is_transposed) return oar_phrasef("cast(T<%d, %d>~-1:1, dtype=float32)", rows, columns);
  return oar_phrasef("transpose(cast(T<%d, %d>~-1:1, dtype=float32))", columns, rows);
}

// Adds a matmul for each size and each layout of the operands, and lists their results.
static fetch_list add_matmuls(sketch *s, const sizes *cases, size_t count) {
  fetch_list names = {0};
  for (const sizes *c = cases; c < cases + count; c++) {
    for (int layout = 0; layout < 4; layout++) {
      const char *name = oar_arena_printf(&s->arena, "y%zu", names.count);
      sketch_add(s, "%s = matmul(%s, %s)", name, operand(c->m, c->k, layout & 1).text,
                 operand(c->k, c->n, layout & 2).text);
      OAR_PUSH(&s->arena, names, name);
    }
  }
  return names;
}

static const oar_tensor *results_of(sketch *s, const fetch_list *names, setup how) {
  trial t = trial_start(s, how);
  const oar_tensor *results = trial_run(t, TRAINING, names);
  oar_executor_free(t.executor);
  return results;
}

static void assert_same_bits(sketch *s, const fetch_list *names, setup how,
                             const oar_tensor *expected) {
  const oar_tensor *actual = results_of(s, names, how);
  for (size_t i = 0; i < names->count; i++) {
    const oar_phrase label = oar_phrasef("%s on %s", names->items[i], setup_phrase(how).text);
    assert_true(tensors_agree(label.text, actual[i], expected[i], 0, 0));
  }
}

// The elements lie on a grid, so that every order of a sum gives the exact result.
static sketch *exact_sketch(oar_dtype dtype) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  s->grain = 0x1p-3;
  return s;
}

static void assert_exact(sketch *s, const fetch_list *names) {
  const oar_tensor *expected = results_of(s, names, oracle);
  const setup_list setups = tested_setups();
  OAR_EACH (how, setups) assert_same_bits(s, names, *how, expected);
  sketch_free(s);
}

static const oar_dtype dtypes[] = {OAR_FLOAT32, OAR_FLOAT16, OAR_BFLOAT16};

TEST(every_layout_and_type_gives_the_exact_product) {
  static const sizes cases[] = {
      {1, 1, 1},      {1, 67, 33},    {7, 1, 129}, {14, 17, 1},   {13, 81, 31},   {29, 50, 257},
      {128, 144, 35}, {20, 80, 1024}, {301, 9, 3}, {5, 1100, 18}, {1024, 130, 3},
  };
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    sketch *s = exact_sketch(dtypes[i]);
    const fetch_list names = add_matmuls(s, cases, OAR_COUNT(cases));
    assert_exact(s, &names);
  }
}

TEST(a_long_k_is_split_and_joined_before_the_epilogue) {
  static const sizes cases[] = {{9, 70, 2049}, {3, 2, 16411}};
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    sketch *s = exact_sketch(dtypes[i]);
    fetch_list names = add_matmuls(s, cases, OAR_COUNT(cases));
    sketch_add(s, "rows = sum(relu(matmul(%s, %s)), axis=1)", operand(6, 4099, true).text,
               operand(4099, 5, false).text);
    OAR_PUSH(&s->arena, names, "rows");
    assert_exact(s, &names);
  }
}

TEST(a_weight_that_is_packed_before_a_loop_gives_the_exact_product) {
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    sketch *s = exact_sketch(dtypes[i]);
    sketch_add(s,
               "w = T<131, 150>~-1:1; y = scan(T<9, 131>~-1:1, <8>, body={h, x ->"
               "  p = matmul(cast(h, dtype=float32), cast(w, dtype=float32));"
               "  cast(sign(slice(p, starts=[0, 19], ends=[9, 150])), dtype=%s), p})",
               oar_dtype_name(dtypes[i]));
    assert_exact(s, &(fetch_list){(const char *[]){"y", "y:1"}, 2});
  }
}

TEST(half_types_give_the_same_bits_with_avx2_as_with_avx512) {
  static const sizes cases[] = {{13, 81, 301}, {7, 19, 2051}};
  for (size_t i = 0; i < OAR_COUNT(dtypes); i++) {
    sketch *s = sketch_of("");
    s->dtype = dtypes[i];
    const fetch_list names = add_matmuls(s, cases, OAR_COUNT(cases));
    const setup_list setups = tested_setups();
    assert_same_bits(s, &names, setups.items[2], results_of(s, &names, setups.items[1]));
    sketch_free(s);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_layout_and_type_gives_the_exact_product),
      cmocka_unit_test(a_long_k_is_split_and_joined_before_the_epilogue),
      cmocka_unit_test(a_weight_that_is_packed_before_a_loop_gives_the_exact_product),
      cmocka_unit_test(half_types_give_the_same_bits_with_avx2_as_with_avx512),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
