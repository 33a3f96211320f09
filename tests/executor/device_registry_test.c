// A new kind of device needs only an entry in the registry. This test replaces the registry with
// one that has a made-up accelerator, "toy", whose kernels are the CPU's.
#include "executor/device_registry.h"

#include <stdatomic.h>

#include "executor/cpu/cpu.h"
#include "tests/sketch/trial.h"

enum { TOY_COUNT = 3, TOY_BYTES = 4 << 20 };

static oar_device_kind toy;
static atomic_uint opened;  // A bit for each ordinal that has been opened.

oar_device_entries oar_device_registry(void) {
  static const oar_device_entry entries[] = {{.kind = &oar_cpu},
                                             {.kind = &toy, .is_default = true}};
  return (oar_device_entries){.items = entries, .count = OAR_COUNT(entries)};
}

static void list_toys(oar_text *out) { oar_text_printf(out, "toy      %d of them\n", TOY_COUNT); }

static oar_error *count_toys(int *count) {
  *count = TOY_COUNT;
  return NULL;
}

static oar_error *open_toy(const oar_device_options *options, oar_device **device) {
  opened |= 1u << options->ordinal;
  return oar_cpu.open(options, device);
}

static oar_error *toy_memory(oar_device *device, oar_memory_info *info) {
  (void)device;
  *info = (oar_memory_info){.total = TOY_BYTES, .owner = oar_phrasef("the toy")};
  return NULL;
}

static void define_toy(void) {
  toy = oar_cpu;
  toy.name = "toy";
  toy.plural = "toys";
  toy.uses_host_memory = false;
  toy.list = list_toys;
  toy.count = count_toys;
  toy.open = open_toy;
  toy.memory_info = toy_memory;
}

static oar_error *create(trial *t, const char *devices) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = devices;
  options.threads = 1;
  return oar_executor_create(t->s->program, &options, &t->executor);
}

static void assert_trains_on(const char *devices, int replicas, unsigned ordinals) {
  trial t = {.s = sketch_of("")};
  t.s->batch_letter = 'b';
  SKETCH_SIZE(t.s, 'b') = 4;
  sketch_add(t.s, "w = parameter 1; sgd(mean(multiply(w, <b>[1, 2, 3, 6])), learning_rate=1)");
  opened = 0;
  assert_ok(create(&t, devices));
  assert_int_equal(oar_executor_replica_count(t.executor), replicas);
  assert_int_equal(opened, ordinals);
  assert_ok(trial_try(t, NULL));
  assert_state(t, "w = -2");
  trial_end(t);
}

static void assert_refused(const char *model, const char *devices, const char *message) {
  trial t = {.s = sketch_of(model)};
  assert_fails(create(&t, devices), message);
  sketch_free(t.s);
}

TEST(a_registered_kind_can_be_named_listed_or_used_by_default) {
  assert_trains_on("toy:1", 1, 0x2);
  assert_trains_on("toy:0, toy:2", 2, 0x5);
  assert_trains_on("toy", TOY_COUNT, 0x7);
  assert_trains_on(NULL, TOY_COUNT, 0x7);
  assert_trains_on("cpu,cpu", 2, 0);
}

TEST(messages_and_listings_come_from_the_registry) {
  static const char *const unknown[] = {"cuda:0", "toy:", "toys:0", "toy:1x", "cpu:0", "toy,toy:1"};
  for (size_t i = 0; i < OAR_COUNT(unknown); i++) {
    assert_refused("", unknown[i], "\": use \"cpu\", or \"toy:0\" and so on");
  }
  assert_refused("", "toy:0,cpu", "a run's devices must be all CPUs or all toys");
  assert_refused("", "toy:2,toy:2", "toy:2 is listed twice");

  char *text;
  assert_ok(oar_devices_describe(&text));
  assert_contains(text, "\ntoy      3 of them\n");
  oar_free(text);
}

TEST(a_kind_with_its_own_memory_is_checked_against_that) {
  assert_refused("w = parameter <2048, 1024> 0", "toy:0", "but the toy has 4");
}

int main(void) {
  define_toy();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_registered_kind_can_be_named_listed_or_used_by_default),
      cmocka_unit_test(messages_and_listings_come_from_the_registry),
      cmocka_unit_test(a_kind_with_its_own_memory_is_checked_against_that),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
