// Runs sketches, and compares their results.
//
// OARLOCK_TEST_DEVICES names the devices under test, by default "cpu".
#ifndef OARLOCK_TESTS_SKETCH_TRIAL_H_
#define OARLOCK_TESTS_SKETCH_TRIAL_H_

#include "tests/sketch/sketch.h"

typedef struct {
  const char *devices;
  bool optimize;
  int threads;
  const char *isa;  // NULL for the best.
  uint64_t seed;
  int micro_batches;  // 0 for the default.
  bool joins_ranks;   // Those of an mpirun. Otherwise each is on its own.
} setup;

// The CPU's reference kernels.
extern const setup oracle;

// The devices under test, optimised unless RUN_IN_BOTH_MODES() is on its second round.
setup tested_setup(void);
bool testing_cpu(void);
#define RUN_IN_BOTH_MODES(tests)                                 \
  (cmocka_run_group_tests_name("optimised", tests, NULL, NULL) + \
   cmocka_run_group_tests_name("unoptimised", tests, stop_optimizing, NULL))
int stop_optimizing(void **unused);

// So many replicas, on devices of the kind under test. Under mpirun, as many as there are ranks.
setup replicated_setup(int replicas, int micro_batches);

// Every way to run the devices under test that must agree with the oracle.
typedef struct {
  setup items[3];
  size_t count;
} setup_list;
setup_list tested_setups(void);
oar_phrase setup_phrase(setup how);

// A whole number from the environment.
int64_t env_int_or(const char *variable, int64_t fallback);

// A sketch and an executor of it, which verifies its graphs and poisons its memory.
typedef struct {
  sketch *s;
  oar_executor *executor;
} trial;

trial trial_start(sketch *s, setup how);
trial trial_of(const char *text);  // With tested_setup().
void trial_end(trial t);           // Frees the sketch too.

// These pass all the feeds, and return tensors in the sketch's arena.
typedef OAR_LIST(const char *) fetch_list;
typedef enum { TRAINING, INFERENCE } run_mode;
oar_tensor *trial_run(trial t, run_mode which, const fetch_list *names);
oar_tensor trial_fetch(trial t, run_mode which, const char *name);
oar_tensor trial_state(trial t, const char *name);
void trial_set_state(trial t, const char *name, const char *tensor);
// A training step that fetches `name`, unless that is NULL.
oar_error *trial_try(trial t, const char *name);

// The bytes of all state, generators included.
typedef struct {
  char *data;
  size_t size;
} snapshot;
snapshot trial_snapshot(trial t);
bool same_snapshot(snapshot a, snapshot b);

// Two units in the last place for the half types, a little more for the others, and 0 for integers.
double tolerance_of(oar_dtype dtype);

// The largest finite magnitude.
double peak_of(oar_tensor tensor);

// Whether types and shapes are equal, and no element is off by more than `tolerance` times itself
// plus `slack`. Integers, infinities and NaNs must be met. If not, prints the first difference.
bool tensors_agree(const char *what, oar_tensor actual, oar_tensor expected, double tolerance,
                   double slack);

// One run or reading, of the names in a text such as "loss = 42; mask = uint8[0, 1]".
#define assert_step(t, expected) assert_true(trial_gives(t, TRAINING, expected))
#define assert_infer(t, expected) assert_true(trial_gives(t, INFERENCE, expected))
#define assert_state(t, expected) assert_true(trial_holds(t, expected))
bool trial_gives(trial t, run_mode which, const char *expected);
bool trial_holds(trial t, const char *expected);

#endif  // OARLOCK_TESTS_SKETCH_TRIAL_H_
