// Checks that the graph verifier refuses a broken graph.
#include "passes/graph/verify.h"

#include "framework/ir/builder.h"
#include "tests/sketch/trial.h"

TEST(the_verifier_notices_a_value_that_is_read_too_early) {
  sketch *s = sketch_of("x = <3>; a = exp(x); b = exp(a)");
  oar_graph *graph = s->b->graph;
  assert_ok(oar_verify_graph(graph));
  graph->ops.items[1]->inputs[0] = graph->ops.items[2]->outputs[0];
  assert_fails(oar_verify_graph(graph), "op 1, exp, reads a value before it is assigned");
  sketch_free(s);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_verifier_notices_a_value_that_is_read_too_early),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
