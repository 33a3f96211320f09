// Random programs give the reference kernels' results and state, however they are optimised and
// run.
#include "tests/executor/random_graph.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Each program runs two training steps, and then inference.
enum { RUNS = 3 };

typedef struct {
  fetch_list names;
  OAR_LIST(oar_tensor) tensors;
} history;

static void append(sketch *s, history *seen, int run, const char *name, oar_tensor tensor) {
  OAR_PUSH(&s->arena, seen->names, oar_arena_printf(&s->arena, "%s after run %d", name, run));
  OAR_PUSH(&s->arena, seen->tensors, tensor);
}

// Records every fetch and all state after each run. The parameters are reset between runs.
static history history_of(const random_graph *graph, setup how) {
  sketch *s = graph->s;
  trial t = trial_start(s, how);
  oar_tensor *initial = OAR_NEW(&s->arena, oar_tensor, graph->parameters.count);
  for (size_t i = 0; i < graph->parameters.count; i++) {
    initial[i] = trial_state(t, graph->parameters.items[i]);
  }
  history seen = {0};
  for (int run = 1; run <= RUNS; run++) {
    const oar_tensor *results = trial_run(t, run < RUNS ? TRAINING : INFERENCE, &graph->fetches);
    OAR_EACH (name, graph->fetches) append(s, &seen, run, *name, *results++);
    oar_feed state;
    for (size_t i = 0; oar_executor_state_at(t.executor, i, &state); i++) {
      append(s, &seen, run, state.name, trial_state(t, state.name));
    }
    for (size_t i = 0; i < graph->parameters.count; i++) {
      const oar_type *type = &initial[i].type;
      state = (oar_feed){graph->parameters.items[i], type->dtype, type->rank, type->shape,
                         initial[i].data};
      assert_ok(oar_executor_write_state(t.executor, &state));
    }
  }
  oar_executor_free(t.executor);
  return seen;
}

// The tolerance is wide, because rounding errors pass through some twenty ops and their gradients,
// and the terms of sums cancel.
static bool histories_agree(const history *actual, const history *expected) {
  for (size_t i = 0; i < expected->names.count; i++) {
    oar_tensor wanted = expected->tensors.items[i];
    double slack = 100 * tolerance_of(wanted.type.dtype) * fmax(1, peak_of(wanted));
    if (!tensors_agree(expected->names.items[i], actual->tensors.items[i], wanted, 0, slack)) {
      return false;
    }
  }
  return true;
}

static void print_graph(const random_graph *graph) {
  for (const char *line = graph->s->text.data; *line; line += strcspn(line, "\n") + 1) {
    int length = (int)strcspn(line, "\n");
    if (memchr(line, '=', length) || memchr(line, '(', length))
      print_error("  %.*s\n", length, line);
  }
  OAR_EACH (name, graph->fetches) print_error("  fetch %s\n", *name);
}

static bool graph_agrees(int64_t seed) {
  random_graph graph = random_graph_of((uint64_t)seed);
  history expected = history_of(&graph, oracle);
  setup_list setups = tested_setups();
  bool agrees = true;
  for (size_t i = 0; i < setups.count && agrees; i++) {
    history actual = history_of(&graph, setups.items[i]);
    agrees = histories_agree(&actual, &expected);
    if (agrees) continue;
    print_error("in %s with %s. OARLOCK_TEST_SEED=%" PRId64 " makes this graph:\n",
                oar_dtype_name(graph.s->dtype), setup_phrase(setups.items[i]).text, seed);
    print_graph(&graph);
  }
  sketch_free(graph.s);
  return agrees;
}

TEST(optimising_changes_no_result) {
  int64_t first = env_int_or("OARLOCK_TEST_SEED", 0), failures = 0;
  int64_t count = env_int_or("OARLOCK_TEST_GRAPHS", 1000);
  for (int64_t seed = first; seed < first + count && failures < 5; seed++) {
    if (!graph_agrees(seed)) failures++;
  }
  assert_int_equal(failures, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(optimising_changes_no_result),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
