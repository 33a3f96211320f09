// Compares each op with answers that are independent of Oarlock: worked by hand, published, or
// taken from NumPy and PyTorch. The rows are in answers/, which mirrors ops/.
#include "ops/registry.h"
#include "tests/ops/cases.h"

typedef struct {
  const char *call;
  const char *outputs[3];
} answer;

#define GRID "[[1, 2, 3], [4, 5, 6]]"
#define LOWEST "-9223372036854775808"

static const answer answers[] = {
#include "tests/ops/all_answers.inc"
};

TEST(ops_give_known_answers) {
  sketch *s = sketch_of("");
  fetch_list names = {0};
  for (const answer *a = answers; a < answers + OAR_COUNT(answers); a++) {
    const oar_op *op = add_call(s, a->call);
    for (size_t i = 0; i < op->output_count; i++) OAR_PUSH(&s->arena, names, op->outputs[i]->name);
  }
  trial t = trial_start(s, tested_setup());
  const oar_tensor *actual = trial_run(t, TRAINING, &names), *end = actual + names.count;
  bool all = true;
  for (const answer *a = answers; a < answers + OAR_COUNT(answers); a++) {
    for (size_t i = 0; i < OAR_COUNT(a->outputs) && a->outputs[i]; i++) {
      oar_tensor expected = sketch_tensor(s, OAR_FLOAT32, a->outputs[i]);
      all &= tensors_agree(a->call, *actual++, expected, tolerance_of(expected.type.dtype), 0);
    }
  }
  assert_true(all && actual == end);
  trial_end(t);
}

TEST(every_op_that_gives_anything_has_a_known_answer) {
  const oar_op_def *def;
  for (size_t index = 0; (def = oar_ops.at(index)); index++) {
    bool known = oar_is_transient(def) || !oar_port_count(def->outputs);
    for (size_t i = 0; i < OAR_COUNT(answers); i++) known |= calls_type(answers[i].call, def->type);
    if (!known) fail_msg("%s has no known answer", def->type);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ops_give_known_answers),
      cmocka_unit_test(every_op_that_gives_anything_has_a_known_answer),
  };
  return RUN_IN_BOTH_MODES(tests);
}
