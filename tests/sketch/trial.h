// A *trial* is a sketch with an executor. These helpers run trials and compare their results, and
// each fails the test on an unexpected error.
//
// The environment variable OARLOCK_TEST_DEVICES names the devices under test, by default "cpu", so
// that one test file can serve every kind of device.
#ifndef OARLOCK_TESTS_SKETCH_TRIAL_H_
#define OARLOCK_TESTS_SKETCH_TRIAL_H_

#include "tests/sketch/sketch.h"

// The options with which a trial's executor is created.
typedef struct {
  const char *devices;
  bool optimize;
  int threads;
  const char *isa;  // A value for OARLOCK_ISA, or NULL for the widest instruction set.
  uint64_t seed;
  int micro_batches;  // 0 means the default.
  bool joins_ranks;   // Under mpirun, join the other ranks instead of running alone.
} setup;

// The CPU's reference kernels with no optimisation, against which other setups are checked.
extern const setup oracle;

// Returns the setup for the devices under test. It is optimised, except during the second round of
// RUN_IN_BOTH_MODES().
setup tested_setup(void);

// Returns whether the device under test is the CPU.
bool testing_cpu(void);

// Runs a group of tests twice: with optimisation, and then without. stop_optimizing() is the cmocka
// hook that makes the switch.
#define RUN_IN_BOTH_MODES(tests)                                 \
  (cmocka_run_group_tests_name("optimised", tests, NULL, NULL) + \
   cmocka_run_group_tests_name("unoptimised", tests, stop_optimizing, NULL))
int stop_optimizing(void **unused);

// Returns a setup with 1, 2, 3, 4 or 8 replicas, on the kind of device under test. Under mpirun, it
// has one replica for each rank instead.
setup replicated_setup(int replicas, int micro_batches);

// Every way to run the devices under test that must agree with the oracle.
typedef struct {
  setup items[3];
  size_t count;
} setup_list;

// Returns every setup of the devices under test that must agree with the oracle. For the CPU, there
// is one for each instruction set.
setup_list tested_setups(void);

// Describes a setup for a failure message.
oar_phrase setup_phrase(setup how);

// Returns the integer in an environment variable, or `fallback` if it is not set.
int64_t env_int_or(const char *variable, int64_t fallback);

// A sketch and its executor. The executor runs with OARLOCK_DEBUG, so it verifies its graphs after
// each pass and fills temporaries with NaN before each step.
typedef struct {
  sketch *s;
  oar_executor *executor;
} trial;

// Creates an executor for a sketch.
trial trial_start(sketch *s, setup how);

// Creates a sketch from text, and an executor for it with tested_setup().
trial trial_of(const char *text);

// Frees the executor and the sketch.
void trial_end(trial t);

typedef OAR_LIST(const char *) fetch_list;
typedef enum { TRAINING, INFERENCE } run_mode;

// These run one step on all the sketch's feeds. They return copies of the fetched values, in the
// sketch's arena.
oar_tensor *trial_run(trial t, run_mode mode, const fetch_list *names);
oar_tensor trial_fetch(trial t, run_mode mode, const char *name);

// Returns a copy of a state tensor, in the sketch's arena.
oar_tensor trial_state(trial t, const char *name);

// Overwrites a state tensor with a tensor literal.
void trial_set_state(trial t, const char *name, const char *tensor);

// Runs a training step and returns its error, if any. It fetches `name`, unless that is NULL.
oar_error *trial_try(trial t, const char *name);

// A copy of the bytes of all state, generators included. It lives in the sketch's arena.
typedef struct {
  char *data;
  size_t size;
} snapshot;
snapshot trial_snapshot(trial t);
bool same_snapshot(snapshot a, snapshot b);

// Returns the relative tolerance for an element type: two units in the last place for the half
// types, somewhat more for float32 and float64, and 0 for integers.
double tolerance_of(oar_dtype dtype);

// Returns the largest finite magnitude among a tensor's elements.
double peak_of(oar_tensor tensor);

// Returns whether two tensors have the same type and shape, and each element is within `tolerance *
// |expected| + slack`. Integers, infinities and NaNs must match exactly. On a mismatch it prints
// the first difference, with `what` as the label.
bool tensors_agree(const char *what, oar_tensor actual, oar_tensor expected, double tolerance,
                   double slack);

// These check named values against a text such as "loss = 42; mask = uint8[0, 1]", within
// tolerance_of() their types. The first runs a training step, the second runs inference, and the
// third reads the state.
#define assert_step(t, expected) assert_true(trial_gives(t, TRAINING, expected))
#define assert_infer(t, expected) assert_true(trial_gives(t, INFERENCE, expected))
#define assert_state(t, expected) assert_true(trial_holds(t, expected))
bool trial_gives(trial t, run_mode mode, const char *expected);
bool trial_holds(trial t, const char *expected);

#endif  // OARLOCK_TESTS_SKETCH_TRIAL_H_
