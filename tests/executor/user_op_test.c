// Users' own ops run among the built-in ones.
#include <pthread.h>

#include "tests/sketch/trial.h"

static pthread_t stepping_thread;

static const char *cube(const oar_op *op, const oar_feed *inputs, const oar_fetch *outputs,
                        void *user) {
  (void)op, (void)user;
  if (!pthread_equal(pthread_self(), stepping_thread)) return "called on another thread";
  const float *x = inputs[0].data;
  for (int64_t i = 0; i < oar_product(inputs[0].shape, inputs[0].rank); i++) {
    if (x[i] > 100) return "too large to cube";
    ((float *)outputs[0].data)[i] = x[i] * x[i] * x[i];
  }
  return NULL;
}

static void cube_vjp(oar_builder *b, const oar_vjp_args *args, oar_value **grads, void *user) {
  (void)user;
  oar_value *square = OAR_OP(b, "multiply", OAR_INPUTS(args->inputs[0], args->inputs[0]));
  oar_value *derivative =
      OAR_OP(b, "scale", OAR_INPUTS(square), OAR_ATTRIBUTES(OAR_INT("factor", 3)));
  grads[0] = OAR_OP(b, "multiply", OAR_INPUTS(args->output_grads[0], derivative));
}

// Computes dropout(x) + 4 * dropout(x). Where x is 1, the result shows what both masks were.
static void two_dropouts(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  oar_value *first = OAR_OP(b, "dropout", OAR_INPUTS(oar_op_input(op, 0)));
  oar_value *second = OAR_OP(b, "dropout", OAR_INPUTS(oar_op_input(op, 0)));
  second = OAR_OP(b, "scale", OAR_INPUTS(second), OAR_ATTRIBUTES(OAR_INT("factor", 4)));
  outputs[0] = OAR_OP(b, "add", OAR_INPUTS(first, second));
}

static void drop_gradient(oar_builder *b, const oar_vjp_args *args, oar_value **grads, void *user) {
  (void)user;
  grads[0] = OAR_OP(b, "dropout", OAR_INPUTS(args->output_grads[0]));
}

static void at_most(oar_builder *b, const oar_op *op, oar_value **outputs, void *user) {
  (void)user;
  outputs[0] = OAR_OP(b, "less_equal", OAR_INPUTS(oar_op_input(op, 0), oar_op_input(op, 1)));
}

static oar_op_def *unary_def(const char *type) {
  oar_op_def *def = oar_op_def_create(type, "A test.", NULL);
  oar_op_def_add_input(def, "x", false);
  oar_op_def_add_output(def, "y");
  return def;
}

static void register_ops(void) {
  stepping_thread = pthread_self();
  oar_op_def *def = unary_def("cube");
  oar_op_def_set_kernel(def, cube, NULL);
  oar_op_def_set_vjp(def, cube_vjp);
  assert_ok(oar_op_def_register(def));
  def = unary_def("two_dropouts");
  oar_op_def_set_decomposition(def, two_dropouts);
  assert_ok(oar_op_def_register(def));
  def = unary_def("noisy_cube");
  oar_op_def_set_kernel(def, cube, NULL);
  oar_op_def_set_vjp(def, drop_gradient);
  assert_ok(oar_op_def_register(def));
  def = unary_def("mark_iteration");
  oar_op_def_set_kernel(def, cube, NULL);
  oar_op_def_set_vjp(def, cube_vjp);
  assert_ok(oar_op_def_register(def));
  def = unary_def("less");
  oar_op_def_add_input(def, "limit", false);
  oar_op_def_set_decomposition(def, at_most);
  assert_ok(oar_op_def_register(def));
}

TEST(a_host_kernel_sees_dense_tensors_and_can_fail_the_step) {
  trial t = trial_of(
      "w = parameter [[1, 2], [3, 4]]; y = cube(transpose(multiply(w, [1, -1])));"
      "sgd(sum(y), learning_rate=8)");
  assert_step(t, "y = [[1, 27], [-8, -64]]; w@grad = [[3, -12], [27, -48]]");
  trial_set_state(t, "w", "<2, 2> 101");
  snapshot before = trial_snapshot(t);
  assert_fails(trial_try(t, NULL), "cube \"y\": too large to cube");
  assert_true(same_snapshot(trial_snapshot(t), before));
  trial_end(t);
}

TEST(a_host_kernel_is_called_only_on_the_path_that_is_taken) {
  trial t = trial_of(
      "x = 101; take = bool 0;"
      "y = if(take, then_branch={-> inner = cube(x); inner}, else_branch={-> x}); gradients(y, x)");
  assert_step(t, "y = 101; x@grad = 1");
  sketch_feed(t.s, "take", "1");
  assert_fails(trial_try(t, "y"), "cube \"inner\": too large to cube");
  sketch_feed(t.s, "x", "2");
  assert_step(t, "y = 8; x@grad = 12");
  trial_end(t);
}

TEST(a_decompositions_draws_differ_from_each_other_but_not_in_backward) {
  trial t = trial_of("x = <200> 1; y = two_dropouts(x); gradients(y, x)");
  oar_tensor *got = trial_run(t, TRAINING, &(fetch_list){(const char *[]){"y", "x@grad"}, 2});
  unsigned seen = 0;
  for (int i = 0; i < 200; i++) seen |= 1u << (int)((float *)got[0].data)[i];
  assert_int_equal(seen, 1 << 0 | 1 << 2 | 1 << 8 | 1 << 10);
  assert_true(tensors_agree("x@grad", got[1], got[0], 0, 0));
  assert_infer(t, "y = <200> 5; x@grad = <200> 5");

  // In a saved program the gradient's ops get names of their own, but must draw the same masks.
  char *text = NULL;
  size_t size = 0;
  assert_ok(oar_program_serialize(t.s->program, OAR_FORMAT_TEXT, &text, &size));
  oar_program_free(t.s->program);
  oar_executor_free(t.executor);
  assert_ok(oar_program_parse(text, size, OAR_FORMAT_TEXT, "saved", &t.s->program));
  oar_free(text);
  t = trial_start(t.s, tested_setup());
  assert_true(tensors_agree("x@grad", trial_fetch(t, TRAINING, "x@grad"), got[0], 0, 0));
  trial_end(t);
}

TEST(a_vjp_that_draws_gets_new_numbers_in_each_iteration) {
  trial t = trial_of(
      "x = <2, 64> 1; y = scan(float32 0, x, body={h, row -> h, noisy_cube(row)});"
      "gradients(y:1, x)");
  const float *rows = trial_fetch(t, TRAINING, "x@grad").data;
  assert_memory_not_equal(rows, rows + 64, 64 * sizeof *rows);
  trial_end(t);
}

TEST(an_op_that_hides_a_built_in_one_keeps_its_own_meaning_in_a_loop) {
  trial t = trial_of(
      "count = while(constant(value=int64 0), condition={i -> less(i, constant(value=int64 3))},"
      "              body={i -> add(i, 1)}, max_iterations=9);"
      "x = 2; y = while(x, condition={v -> less(v, x)}, body={v -> mark_iteration(v)},"
      "                 max_iterations=9); gradients(y, x)");
  assert_step(t, "count = int64 4; y = 8; x@grad = 12");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_host_kernel_sees_dense_tensors_and_can_fail_the_step),
      cmocka_unit_test(a_host_kernel_is_called_only_on_the_path_that_is_taken),
      cmocka_unit_test(a_decompositions_draws_differ_from_each_other_but_not_in_backward),
      cmocka_unit_test(a_vjp_that_draws_gets_new_numbers_in_each_iteration),
      cmocka_unit_test(an_op_that_hides_a_built_in_one_keeps_its_own_meaning_in_a_loop),
  };
  register_ops();
  return RUN_IN_BOTH_MODES(tests);
}
