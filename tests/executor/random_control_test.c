// Random programs of loops, branches and indexing give what they give when they are unrolled and
// dense, on every device, and when their batch is sharded.
#include "tests/executor/random_control.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "tests/executor/sharding.h"

// These programs are larger than those of random_graph_test.c, so there are fewer.
enum { GRAPHS_PER_PROGRAM = 5, STEPS = 2 };

static const char *fetched[] = {"loss", "h", "g", "k"};
static const char *const states[] = {"w", "u", "bias", "table", "memory"};

typedef struct {
  oar_tensor fetches[STEPS][OAR_COUNT(fetched)], states[STEPS][OAR_COUNT(states)];
} history;

// Each step starts the counter elsewhere, and so takes other paths through the same plan.
static history history_of(sketch *s, setup how) {
  history seen;
  trial t = trial_start(s, how);
  const fetch_list names = {.items = fetched, .count = OAR_COUNT(fetched)};
  for (int step = 0; step < STEPS; step++) {
    sketch_feed(s, "k0", oar_phrasef("%d", step).text);
    memcpy(seen.fetches[step], trial_run(t, TRAINING, &names), sizeof seen.fetches[step]);
    for (size_t i = 0; i < OAR_COUNT(states); i++) seen.states[step][i] = trial_state(t, states[i]);
  }
  oar_executor_free(t.executor);
  return seen;
}

// Rounding errors pass through up to a few hundred ops, their gradients, and a step of training.
static bool agrees(const char *name, oar_tensor actual, oar_tensor expected) {
  double slack = 100 * tolerance_of(expected.type.dtype) * fmax(1, peak_of(expected));
  return tensors_agree(name, actual, expected, 0, slack);
}

static bool histories_agree(const history *actual, const history *expected) {
  for (int step = 0; step < STEPS; step++) {
    for (size_t i = 0; i < OAR_COUNT(fetched); i++) {
      if (!agrees(fetched[i], actual->fetches[step][i], expected->fetches[step][i])) return false;
    }
    for (size_t i = 0; i < OAR_COUNT(states); i++) {
      if (!agrees(states[i], actual->states[step][i], expected->states[step][i])) return false;
    }
  }
  return true;
}

// The setup that a program is tried in besides the plain one.
static setup other_setup(int64_t seed) {
  setup unoptimized = tested_setup();
  unoptimized.optimize = false;
  switch (seed % 4) {
    case 0: return unoptimized;
    case 1: return replicated_setup(1, 3);
    case 2: return replicated_setup(has_replicas(3) ? 3 : 1, 1);
    default: return replicated_setup(has_replicas(2) ? 2 : 1, 2);
  }
}

static bool program_agrees(int64_t seed) {
  sketch *plain = random_control_of((uint64_t)seed, UNROLLED_AND_DENSE);
  sketch *s = random_control_of((uint64_t)seed, WITH_LOOPS_AND_INDICES);
  const history expected = history_of(plain, oracle);
  const setup setups[] = {tested_setup(), other_setup(seed)};
  bool is_right = true;
  for (size_t i = 0; i < OAR_COUNT(setups) && is_right; i++) {
    const history actual = history_of(s, setups[i]);
    is_right = histories_agree(&actual, &expected);
    if (is_right) continue;
    fprintf(stderr, "with %s. OARLOCK_TEST_SEED=%" PRId64 " makes this program:\n%s\n",
            setup_phrase(setups[i]).text, seed, s->text.data);
  }
  sketch_free(s);
  sketch_free(plain);
  return is_right;
}

TEST(loops_and_indices_change_no_result) {
  int64_t first = env_int_or("OARLOCK_TEST_SEED", 0), failures = 0;
  int64_t count = oar_ceil_div(env_int_or("OARLOCK_TEST_GRAPHS", 1000), GRAPHS_PER_PROGRAM);
  for (int64_t seed = first; seed < first + count && failures < 3; seed++) {
    if (!program_agrees(seed)) failures++;
  }
  assert_int_equal(failures, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(loops_and_indices_change_no_result),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
