// The limits on what inlining gives. A model past one is refused before any of it is built.
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/framework/programs.h"

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

// Asserts that the model is refused without much memory being used, and frees it.
static void assert_refused_unbuilt(oar_text *model, const char *message) {
  long before = peak_kib();
  oar_program *program;
  assert_fails(oar_program_parse(model->data, model->size, OAR_FORMAT_TEXT, "m.pbtxt", &program),
               message);
  assert_true(peak_kib() - before < 32 << 10);
  oar_text_free(model);
}

// Starts a model whose function f0 holds one op. `op` gives that op's fields.
static oar_text model_with(const char *op) {
  oar_text model = {0};
  oar_text_printf(&model,
                  "input { name: 'x' } function { name: 'f0' input: 'x' output: 'y' "
                  "attr { name: 'a' i: 0 } op { %s output: 'y' } }",
                  op);
  return model;
}

static const char one_op[] = "type: 'exp' input: 'x'";

static void add_caller(oar_text *model, int level, const char *fields) {
  oar_text_printf(model,
                  "function { name: 'f%d' input: 'x' output: 'y' "
                  "op { type: 'f%d' input: 'x' output: 'y' %s } }",
                  level, level - 1, fields);
}

static void call(oar_text *model, int level, const char *fields) {
  oar_text_printf(model, "\nop { type: 'f%d' input: 'x' output: 'y' %s }", level, fields);
}

TEST(repeats_multiply) {
  const char *const repeats[] = {"repeat: 1000001", "repeat: 2000000000",
                                 "repeat: 500001 recompute: true"};
  for (size_t i = 0; i < OAR_COUNT(repeats); i++) {
    oar_text model = model_with(one_op);
    call(&model, 0, repeats[i]);
    assert_refused_unbuilt(
        &model, "m.pbtxt:2: f0 \"y\": inlining the functions exceeds the limit of 1000000 ops");
  }
  oar_text model = model_with(one_op);
  for (int level = 1; level < 60; level++) add_caller(&model, level, "repeat: 1000");
  call(&model, 59, "");
  assert_refused_unbuilt(&model, "the limit of 1000000 ops");
}

// The op is wrong on purpose: reading then stops at the first iteration, so the test is fast.
TEST(calls_do_not_count_as_ops) {
  oar_text model = model_with("type: 'exp' input: 'absent'");
  add_caller(&model, 1, "");
  call(&model, 1, "repeat: 1000000");
  assert_refused_unbuilt(&model, "exp \"y.0.y.y\": no value is named \"absent\"");
}

TEST(calls_and_blocks_that_double_are_counted) {
  const char *const doublings[] = {
      "op { type: 'f%1$d' input: 'x' output: 'z' } op { type: 'f%1$d' input: 'z' output: 'y' }",
      "op { type: 'if' input: ['c', 'x'] output: 'y' attr { name: 'then_branch' s: 'f%1$d' }"
      "     attr { name: 'else_branch' s: 'f%1$d' } }",
  };
  for (size_t i = 0; i < OAR_COUNT(doublings); i++) {
    oar_text model = model_with(one_op);
    for (int level = 1; level <= 30; level++) {
      oar_text_printf(&model, "function { name: 'f%d' input: 'x' output: 'y' ", level);
      oar_text_printf(&model, doublings[i], level - 1);
      oar_text_printf(&model, "}");
    }
    call(&model, 30, "");
    assert_refused_unbuilt(&model, "inlining the functions exceeds the limit of");
  }
}

TEST(long_names_are_counted_wherever_they_appear) {
  oar_text field = {0}, op = {0};
  oar_text_printf(&field, "name: 'n%04000d' repeat: 100000", 0);
  oar_text model = model_with(one_op);
  call(&model, 0, field.data);
  assert_refused_unbuilt(&model, "inlining the functions exceeds the limit of 256 MiB of names");

  oar_text_printf(&op, "%s name: 'n%04000d'", one_op, 0);
  model = model_with(op.data);
  call(&model, 0, "repeat: 100000");
  assert_refused_unbuilt(&model, "inlining the functions exceeds the limit of 256 MiB of names");
  oar_text_free(&field);
  oar_text_free(&op);
}

TEST(tensors_are_counted_through_refs) {
  oar_text model = model_with("type: 'constant' attr { name: 'value' ref: 'a' }");
  call(&model, 0, "repeat: 300 attr { name: 'a' tensor { shape: [1024, 1024] floats: 1 } }");
  assert_refused_unbuilt(&model, "inlining the functions exceeds the limit of 1 GiB of attributes");
}

TEST(a_file_over_2_gib_is_not_read) {
  const testing_path path = testing_scratch("vast.pbtxt");
  FILE *file = fopen(path.text, "w");
  assert_int_equal(ftruncate(fileno(file), (off_t)1 << 31), 0);
  fclose(file);
  long before = peak_kib();
  oar_program *program;
  assert_fails(oar_program_load(path.text, &program), "vast.pbtxt: larger than the limit of 2");
  assert_true(peak_kib() - before < 32 << 10);
  unlink(path.text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(repeats_multiply),
      cmocka_unit_test(calls_do_not_count_as_ops),
      cmocka_unit_test(calls_and_blocks_that_double_are_counted),
      cmocka_unit_test(long_names_are_counted_wherever_they_appear),
      cmocka_unit_test(tensors_are_counted_through_refs),
      cmocka_unit_test(a_file_over_2_gib_is_not_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
