// Recording an optimizer: its errors and warnings, and the values that appending it declares.
// tests/executor checks the numbers that the update rules give.
#include "framework/optimizers/optimizer.h"
#include "tests/framework/programs.h"

TEST(appending_an_optimizer_names_its_gradients_and_state) {
  oar_program *program = NULL;
  assert_ok(oar_program_load("examples/fashion_mlp.pbtxt", &program));
  oar_append_optimizer(&program->builder, &program->optimizers.items[0]);
  assert_ok(oar_builder_take_error(&program->builder));
  assert_type(program, "block1.fc.weight@grad", "float32[512, 784]");
  assert_type(program, "head.bias@grad", "float32[10]");
  assert_type(program, "optimizer.head.weight.exp_avg_sq", "float32[10, 256]");
  assert_type(program, "optimizer.step", "int64[]");
  oar_program_free(program);
}

TEST(what_is_probably_a_mistake_gets_a_warning) {
  oar_program *program = parse(
      "parameter { name: 'used' } parameter { name: 'idle' }\n"
      "initializer { match: '*.wieght' type: NORMAL }\n"
      "op { type: 'exp' input: 'used' output: 'loss' }\n"
      "training { loss: 'loss' optimizer { type: ADAMW } }");
  assert_string_equal(oar_program_warning(program, 0),
                      "\"loss\" does not depend on parameter \"idle\", so \"optimizer\" will not "
                      "change it");
  assert_string_equal(oar_program_warning(program, 1),
                      "initializer \"*.wieght\" matches no parameter");
  assert_null(oar_program_warning(program, 2));
  oar_program_free(program);
}

// clang-format off
#define LOSS "parameter { name: 'w' } op { type: 'exp' input: 'w' output: 'loss' }\n"

TEST(an_optimizers_options_and_loss_are_checked) {
  static const refusal refusals[] = {
      {LOSS "training { optimizer { type: SGD } }",
       "3: optimizer \"optimizer\": there is no loss to minimize: set `loss` in the optimizer or in `training`"},
      {LOSS "training { loss: 'loss' optimizer { } }",
       "3: optimizer \"optimizer\": the optimizer has no type: choose SGD, ADAM, ADAMW or RMSPROP"},
      {LOSS "training { loss: 'loss' optimizer { type: ADAM momentum: 0.9 } }",
       "3: optimizer \"optimizer\": momentum is for SGD and RMSprop; Adam takes betas"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD nesterov: true } }",
       "3: optimizer \"optimizer\": nesterov is for SGD with momentum"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD schedule { type: COSINE } } }",
       "3: optimizer \"optimizer\": the schedule needs steps greater than warmup_steps, because steps includes the warmup"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD schedule { steps: 9 } } }",
       "3: optimizer \"optimizer\": steps and final_factor are for a LINEAR or COSINE schedule"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD group { frozen: true } } }",
       "3: optimizer \"optimizer\": a group has no pattern to match"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD group { match: '*' frozen: true } } }",
       "3: optimizer \"optimizer\": the loss \"loss\" has no gradient for any parameter that is not frozen"},
      {LOSS "training { loss: 'loss' optimizer { type: ADAM betas: [0.9, 1] } }",
       "3: optimizer \"optimizer\": betas[1] is 1, outside [0, 1)"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD learning_rate: -0.5 } }",
       "3: optimizer \"optimizer\": learning_rate is -0.5, outside [0, inf)"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD parameter: 'x' } }",
       "3: optimizer \"optimizer\": \"x\" is not a trainable parameter"},
      {LOSS "training { loss: 'loss' optimizer { type: SGD }\n optimizer { type: ADAM } }",
       "4: optimizer \"optimizer\": m.pbtxt:3 has this name too; give each optimizer its own"},
      {LOSS "training { optimizer { type: SGD loss: 'x' } }",
       "3: optimizer \"optimizer\": the loss \"x\" must be one floating number, but is float32[batch, 4]"},
      {"op { type: 'sum' input: 'x' output: 'loss' }\n training { loss: 'loss' optimizer { type: SGD } }",
       "3: optimizer \"optimizer\": the loss \"loss\" has no gradient for any parameter"},
  };
  assert_refused(refusals, OAR_COUNT(refusals));
}
// clang-format on

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(appending_an_optimizer_names_its_gradients_and_state),
      cmocka_unit_test(what_is_probably_a_mistake_gets_a_warning),
      cmocka_unit_test(an_optimizers_options_and_loss_are_checked),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
