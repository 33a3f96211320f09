// Creates executors for sketches, runs them through oarlock.h, and compares tensors.
#include "tests/sketch/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sketch/notation.h"

const setup oracle = {.devices = "cpu", .optimize = false, .threads = 1};

static bool optimizing = true;

int stop_optimizing(void **unused) {
  (void)unused;
  optimizing = false;
  return 0;
}

setup tested_setup(void) {
  const char *devices = getenv("OARLOCK_TEST_DEVICES");
  return (setup){.devices = devices ? devices : "cpu", .optimize = optimizing, .threads = 2};
}

bool testing_cpu(void) { return strcmp(tested_setup().devices, "cpu") == 0; }

setup replicated_setup(int replicas, int micro_batches) {
  static const struct {
    const char *cpus, *gpus;
  } by_count[] = {
      [1] = {"cpu", "cuda:0"},
      [2] = {"cpu,cpu", "cuda:0,cuda:1"},
      [3] = {"cpu,cpu,cpu", "cuda:0,cuda:1,cuda:2"},
      [4] = {"cpu,cpu,cpu,cpu", "cuda:0,cuda:1,cuda:2,cuda:3"},
      [8] = {"cpu,cpu,cpu,cpu,cpu,cpu,cpu,cpu",
             "cuda:0,cuda:1,cuda:2,cuda:3,cuda:4,cuda:5,cuda:6,cuda:7"},
  };
  setup how = {.optimize = optimizing, .threads = 1, .micro_batches = micro_batches};
  if (getenv("OMPI_COMM_WORLD_SIZE")) {
    how.devices = tested_setup().devices;
    how.joins_ranks = true;
    return how;
  }
  how.devices = testing_cpu() ? by_count[replicas].cpus : by_count[replicas].gpus;
  assert_non_null(how.devices);
  return how;
}

setup_list tested_setups(void) {
  if (!testing_cpu()) return (setup_list){.items = {tested_setup()}, .count = 1};
  return (setup_list){
      .items = {{.devices = "cpu", .optimize = true, .threads = 3, .isa = "baseline"},
                {.devices = "cpu", .optimize = true, .threads = 1, .isa = "avx2"},
                {.devices = "cpu", .optimize = true, .threads = 2, .isa = "avx512"}},
      .count = 3};
}

oar_phrase setup_phrase(setup how) {
  return oar_phrasef("%s, %s, %d threads, %s", how.devices,
                     how.optimize ? "optimised" : "unoptimised", how.threads,
                     how.isa ? how.isa : "the best instruction set");
}

int64_t env_int_or(const char *variable, int64_t fallback) {
  const char *text = getenv(variable);
  return text ? strtoll(text, NULL, 10) : fallback;
}

trial trial_start(sketch *s, setup how) {
  setenv("OARLOCK_DEBUG", "1", true);
  unsetenv("OARLOCK_ISA");
  if (how.isa) setenv("OARLOCK_ISA", how.isa, true);
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = how.devices;
  options.optimize = how.optimize;
  options.threads = how.threads;
  options.seed = how.seed;
  options.world_size = how.joins_ranks ? 0 : 1;
  if (how.micro_batches) options.micro_batches = how.micro_batches;
  trial t = {.s = s};
  assert_ok(oar_executor_create(s->program, &options, &t.executor));
  return t;
}

trial trial_of(const char *text) { return trial_start(sketch_of(text), tested_setup()); }

void trial_end(trial t) {
  oar_executor_free(t.executor);
  sketch_free(t.s);
}

static oar_tensor copy_of(sketch *s, const oar_fetch *fetch) {
  oar_tensor tensor = {.type = {.dtype = fetch->dtype, .rank = fetch->rank}};
  memcpy(tensor.type.shape, fetch->shape, sizeof fetch->shape);
  tensor.data = oar_arena_copy(&s->arena, fetch->result, oar_byte_count(&tensor.type), 1);
  if (!tensor.data) abort();
  return tensor;
}

oar_tensor *trial_run(trial t, run_mode mode, const fetch_list *names) {
  oar_fetch *fetches = OAR_NEW(&t.s->arena, oar_fetch, names->count);
  oar_tensor *results = OAR_NEW(&t.s->arena, oar_tensor, names->count);
  for (size_t i = 0; i < names->count; i++) fetches[i].name = names->items[i];
  const oar_feed *feeds = t.s->feeds.items;
  if (mode == TRAINING) {
    assert_ok(oar_executor_step(t.executor, feeds, t.s->feeds.count, fetches, names->count));
  } else {
    assert_ok(oar_executor_infer(t.executor, feeds, t.s->feeds.count, fetches, names->count));
  }
  for (size_t i = 0; i < names->count; i++) results[i] = copy_of(t.s, &fetches[i]);
  return results;
}

oar_tensor trial_fetch(trial t, run_mode mode, const char *name) {
  return *trial_run(t, mode, &(fetch_list){.items = &name, .count = 1});
}

oar_error *trial_try(trial t, const char *name) {
  oar_fetch fetch = {.name = name};
  return oar_executor_step(t.executor, t.s->feeds.items, t.s->feeds.count, &fetch, name ? 1 : 0);
}

oar_tensor trial_state(trial t, const char *name) {
  oar_fetch fetch = {.name = name};
  assert_ok(oar_executor_read_state(t.executor, &fetch));
  return copy_of(t.s, &fetch);
}

void trial_set_state(trial t, const char *name, const char *text) {
  oar_tensor tensor = sketch_tensor(t.s, OAR_FLOAT32, text);
  const oar_feed feed = {.name = name,
                         .dtype = tensor.type.dtype,
                         .rank = tensor.type.rank,
                         .shape = tensor.type.shape,
                         .data = tensor.data};
  assert_ok(oar_executor_write_state(t.executor, &feed));
}

snapshot trial_snapshot(trial t) {
  oar_text bytes = {0};
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(t.executor, i, &state); i++) {
    oar_tensor tensor = trial_state(t, state.name);
    oar_text_append(&bytes, tensor.data, oar_byte_count(&tensor.type));
  }
  snapshot result = {.data = oar_arena_copy(&t.s->arena, bytes.data, bytes.size, 1),
                     .size = bytes.size};
  oar_text_free(&bytes);
  return result;
}

bool same_snapshot(snapshot a, snapshot b) {
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

double tolerance_of(oar_dtype dtype) {
  switch (dtype) {
    case OAR_FLOAT32: return 2e-6;
    case OAR_FLOAT64: return 1e-14;
    case OAR_FLOAT16: return 0x1p-9;
    case OAR_BFLOAT16: return 0x1p-6;
    default: return 0;
  }
}

static oar_phrase type_phrase(const oar_type *type) {
  return oar_phrasef("%s%s", oar_dtype_name(type->dtype),
                     oar_shape_phrase(type->shape, type->rank).text);
}

double peak_of(oar_tensor tensor) {
  double peak = 0;
  for (int64_t i = 0, count = oar_element_count(&tensor.type); i < count; i++) {
    double magnitude = fabs(oar_load_float(tensor.type.dtype, tensor.data, i));
    if (magnitude > peak && isfinite(magnitude)) peak = magnitude;
  }
  return peak;
}

static bool is_near(double actual, double expected, double distance) {
  return isfinite(expected) ? fabs(actual - expected) <= distance
                            : testing_near(actual, expected, 0);
}

bool tensors_agree(const char *what, oar_tensor actual, oar_tensor expected, double tolerance,
                   double slack) {
  oar_dtype dtype = expected.type.dtype;
  if (actual.type.dtype != dtype || !oar_same_shape(&actual.type, &expected.type)) {
    print_error("%s is %s, not %s\n", what, type_phrase(&actual.type).text,
                type_phrase(&expected.type).text);
    return false;
  }
  if (memcmp(actual.data, expected.data, oar_byte_count(&expected.type)) == 0) return true;
  size_t size = oar_dtype_size(dtype);
  for (int64_t i = 0, count = oar_element_count(&expected.type); i < count; i++) {
    double got = oar_load_float(dtype, actual.data, i);
    double wanted = oar_load_float(dtype, expected.data, i);
    bool agrees;
    if (oar_is_floating(dtype)) {
      agrees = is_near(got, wanted, tolerance * fabs(wanted) + slack);
    } else {
      // Integers are compared as bytes, because a double cannot hold every int64.
      agrees = memcmp((char *)actual.data + i * size, (char *)expected.data + i * size, size) == 0;
    }
    if (agrees) continue;
    print_error("%s: element %" PRId64 " of %s is %.17g, not %.17g\n", what, i,
                type_phrase(&expected.type).text, got, wanted);
    return false;
  }
  return true;
}

// The parsed form of a text such as "loss = 42; mask = uint8[0, 1]".
typedef struct {
  fetch_list names;
  OAR_LIST(oar_tensor) tensors;
} expectations;

static expectations read_expectations(sketch *s, const char *text) {
  expectations read = {0};
  for (cursor c = {.s = s, .at = text}; *c.at; cursor_takes(&c, ";")) {
    OAR_PUSH(&s->arena, read.names, cursor_word(&c));
    cursor_expect(&c, "=");
    OAR_PUSH(&s->arena, read.tensors, cursor_tensor(&c, OAR_FLOAT32).tensor);
  }
  return read;
}

static bool matches_expected(const expectations *expected, size_t i, oar_tensor actual) {
  return tensors_agree(expected->names.items[i], actual, expected->tensors.items[i],
                       tolerance_of(actual.type.dtype), 0);
}

bool trial_gives(trial t, run_mode mode, const char *text) {
  expectations expected = read_expectations(t.s, text);
  oar_tensor *actual = trial_run(t, mode, &expected.names);
  bool all = true;
  for (size_t i = 0; i < expected.names.count; i++) {
    if (!matches_expected(&expected, i, actual[i])) all = false;
  }
  return all;
}

bool trial_holds(trial t, const char *text) {
  expectations expected = read_expectations(t.s, text);
  bool all = true;
  for (size_t i = 0; i < expected.names.count; i++) {
    if (!matches_expected(&expected, i, trial_state(t, expected.names.items[i]))) all = false;
  }
  return all;
}
