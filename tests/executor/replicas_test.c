// Replicas and micro-batches give the run that one device would.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/executor/sharding.h"
#include "tests/sketch/plan_json.h"

static const int counts[] = {2, 3, 4, 8};

static sketch *classifier(oar_dtype dtype, const char *optimizer) {
  sketch *s = batch_sketch(dtype, 13);
  sketch_add(s,
             "label = int64<b>~0:5; fc = linear(T<b, 9>, units=11);"
             "h = dropout(relu(fc), p=0.25);"
             "loss = cross_entropy(linear(h, units=5), label, ignore_index=4); %s",
             optimizer);
  return s;
}

static void assert_trains_alike(oar_dtype dtype, const char *optimizer, double tolerance) {
  sketch *s = classifier(dtype, optimizer);
  const char *names[] = {"loss", "h", "fc.weight@grad"};
  const fetch_list fetches = {names, 3};
  for (size_t i = 0; i < OAR_COUNT(counts) && has_replicas(counts[i]); i++) {
    assert_true(sharded_run_agrees(s, &fetches, replicated_setup(counts[i], 1), 20, tolerance));
  }
  assert_true(sharded_run_agrees(s, &fetches, replicated_setup(1, 4), 20, tolerance));
  assert_true(sharded_run_agrees(s, &fetches, replicated_setup(2, 3), 20, tolerance));
  sketch_free(s);
}

TEST(twenty_adam_steps_agree_in_float64) {
  assert_trains_alike(OAR_FLOAT64, "adam(loss, learning_rate=0.01)", 1e-9);
}

TEST(gradients_and_twenty_sgd_steps_agree_in_float32) {
  assert_trains_alike(OAR_FLOAT32, "sgd(loss, learning_rate=0.1, momentum=0.9)", 1e-5);
}

TEST(clipping_applies_to_the_global_gradient) {
  sketch *s = batch_sketch(OAR_FLOAT32, 2);
  sketch_add(s,
             "x = <b>0; w = parameter 0; sgd(mean(multiply(x, w)), learning_rate=1, clip_norm=1)");
  sketch_feed(s, "x", "[5, -1]");
  trial t = trial_start(s, replicated_setup(2, 1));
  assert_step(t, "w@grad = 2");
  assert_state(t, "w = -0.9999995");
  trial_end(t);
}

TEST(sharded_dropout_masks_equal_one_devices_and_differ_between_shards) {
  sketch *s = batch_sketch(OAR_FLOAT32, 8192);
  sketch_add(s, "y = dropout(<b>1)");
  const char *name = "y";
  for (size_t i = 0; i < OAR_COUNT(counts) && has_replicas(counts[i]); i++) {
    assert_true(
        sharded_run_agrees(s, &(fetch_list){&name, 1}, replicated_setup(counts[i], 1), 1, 0));
  }
  trial t = trial_start(s, replicated_setup(2, 1));
  const float *y = trial_fetch(t, TRAINING, "y").data;
  assert_memory_not_equal(y, y + 4096, 4096 * sizeof *y);
  trial_end(t);
}

TEST(each_replica_has_its_own_generator) {
  sketch *s = batch_sketch(OAR_FLOAT32, 512);
  sketch_add(s, "y = dropout(<b>1)");
  trial plain = trial_start(s, oracle), t = trial_start(s, replicated_setup(2, 1));
  assert_int_equal(oar_executor_replica_count(t.executor), 2);
  oar_generator generator = {7};
  assert_ok(oar_executor_set_generator(t.executor, 1, NULL, &generator));
  const float *y = trial_fetch(t, TRAINING, "y").data;
  const float *expected = trial_fetch(plain, TRAINING, "y").data;
  assert_memory_equal(y, expected, 256 * sizeof *y);
  assert_memory_not_equal(y + 256, expected + 256, 256 * sizeof *y);
  for (int replica = 0; replica < 2; replica++) {
    assert_ok(oar_executor_get_generator(t.executor, replica, NULL, &generator));
    assert_int_equal(generator.seed, 7 * replica);
    assert_int_equal(generator.offset, 1);
  }
  assert_fails(oar_executor_get_generator(t.executor, 2, NULL, &generator), "no replica 2");
  oar_executor_free(plain.executor);
  trial_end(t);
}

TEST(a_mean_is_over_the_global_batch) {
  sketch *s = batch_sketch(OAR_FLOAT32, 5);
  sketch_add(s, "x = <b>[1, 2, 3, 4, 10]; w = parameter 1; gradients(mean(multiply(w, x)), w)");
  trial t = trial_start(s, replicated_setup(2, 1));
  assert_step(t, "w@grad = 4");
  sketch_feed(s, "x", "[6]");
  assert_step(t, "w@grad = 6");
  trial_end(t);
}

// Reading state shows only the first replica's copy. Each row of `seen` is the copy on the replica
// that computed that row.
TEST(parameters_stay_bit_identical) {
  sketch *s = classifier(OAR_FLOAT32, "adam(loss, learning_rate=0.01)");
  sketch_add(s, "seen = multiply(<b, 1, 1>1, fc.weight)");
  trial t = trial_start(s, replicated_setup(has_replicas(3) ? 3 : 2, 1));
  for (int step = 0; step < 20; step++) assert_ok(trial_try(t, NULL));
  oar_tensor first = trial_state(t, "fc.weight");
  const char *seen = trial_fetch(t, INFERENCE, "seen").data;
  size_t bytes = oar_byte_count(&first.type);
  for (size_t row = 0; row < 13; row++) assert_memory_equal(seen + row * bytes, first.data, bytes);
  trial_end(t);
}

TEST(a_step_that_fails_on_one_updates_none_and_names_the_global_row) {
  for (int micro_batches = 1; micro_batches <= 2; micro_batches++) {
    trial t =
        trial_start(classifier(OAR_FLOAT32, "adam(loss)"), replicated_setup(2, micro_batches));
    trial clean = trial_start(t.s, replicated_setup(2, micro_batches));
    int64_t *labels = (int64_t *)sketch_feed_of(t.s, "label")->data;
    labels[11] = 5;
    assert_fails(trial_try(t, NULL), "\"loss\": label 5 in row 11 is outside [0, 5)");
    labels[2] = -1;
    assert_fails(trial_try(t, "loss"), "\"loss\": label -1 in row 2 is outside [0, 5)");
    labels[2] = labels[11] = 0;
    for (int step = 0; step < 2; step++) {
      assert_ok(trial_try(t, NULL));
      assert_ok(trial_try(clean, NULL));
    }
    assert_true(same_snapshot(trial_snapshot(t), trial_snapshot(clean)));
    oar_executor_free(clean.executor);
    trial_end(t);
  }
}

// The scan runs within each micro-batch. The `while` exchanges a sum in each iteration.
static sketch *recurrent_model(void) {
  sketch *s = batch_sketch(OAR_FLOAT64, 11);
  sketch_add(s,
             "u = parameter T<5, 5>; index = int64<b, 9>~0:5;"
             "z = scan(T<b, 5>, index, axis=1, body={h, i ->"
             "      dropout(tanh(add(matmul(h, u), gather(add(u, 1), i))))});"
             "y = while(z, condition={h -> less(mean(h), 2)}, max_iterations=50,"
             "          body={h -> add(h, sigmoid(matmul(h, u)))});"
             "loss = mean(sin(y)); sgd(loss, learning_rate=0.1)");
  return s;
}

TEST(loops_run_on_replicas_and_in_micro_batches) {
  sketch *s = recurrent_model();
  const fetch_list fetches = {(const char *[]){"z", "y", "u@grad"}, 3};
  assert_true(sharded_run_agrees(s, &fetches, replicated_setup(2, 3), 2, 1e-9));

  trial t = trial_start(s, replicated_setup(2, 3));
  const snapshot before = trial_snapshot(t);
  int64_t *index = (int64_t *)sketch_feed_of(s, "index")->data;
  index[9 * 9 + 4] = 5;
  assert_fails(trial_try(t, NULL), "index 5 in row 9 is outside");
  index[5 * 9 + 7] = 6;
  assert_fails(trial_try(t, NULL), "index 6 in row 5 is outside");
  assert_true(same_snapshot(before, trial_snapshot(t)));
  trial_end(t);
}

static const char *fail_when_asked(const oar_op *op, const oar_feed *inputs,
                                   const oar_fetch *outputs, void *asked) {
  (void)op;
  memcpy(outputs[0].data, inputs[0].data, outputs[0].capacity);
  return atomic_exchange((atomic_bool *)asked, false) ? "out of luck" : NULL;
}

TEST(a_host_kernel_that_fails_on_one_replica_after_the_last_all_reduce_updates_none) {
  static atomic_bool asked, is_registered;
  if (!atomic_exchange(&is_registered, true)) {
    oar_op_def *def = oar_op_def_create("unlucky", "A test.", &asked);
    oar_op_def_add_input(def, "x", false);
    oar_op_def_add_output(def, "y");
    oar_op_def_set_kernel(def, fail_when_asked, NULL);
    assert_ok(oar_op_def_register(def));
  }
  sketch *s = batch_sketch(OAR_FLOAT32, 2);
  sketch_add(s,
             "x = <b>1; w = buffer 0; update(w, add(w, unlucky(sum(x)))); seen = multiply(x, w)");
  trial t = trial_start(s, replicated_setup(2, 1));
  asked = true;
  assert_fails(trial_try(t, NULL), "out of luck");
  assert_infer(t, "seen = [0, 0]");
  assert_ok(trial_try(t, NULL));
  assert_infer(t, "seen = [2, 2]");
  trial_end(t);
}

TEST(every_type_is_fetched_whole) {
  sketch *s = batch_sketch(OAR_FLOAT32, 5);
  sketch_add(s,
             "a = float16<b, 3>; c = bfloat16<2, b>; d = bool<b>; e = int32<b>; f = uint8<b>;"
             "g = int64<b>; h = max(a); i = sum(f); j = min(d)");
  const char *names[] = {"a", "c", "d", "e", "f", "g", "h", "i", "j"};
  assert_true(sharded_run_agrees(s, &(fetch_list){names, 9}, replicated_setup(2, 2), 1, 0));
  sketch_free(s);
}

// The plan of a 784-512-256-10 classifier. Use json_decref().
static json_t *mlp_plan(const char *devices, int64_t micro_batches) {
  sketch *s = batch_sketch(OAR_FLOAT32, 1);
  sketch_add(s,
             "h = dropout(relu(linear(dropout(relu(linear(<b, 784>, units=512))), units=256)));"
             "adam(cross_entropy(linear(h, units=10), int64<b>))");
  json_t *plan = plan_json(
      s->program, (oar_inspect_options){
                      .devices = devices, .batch_size = 16384, .micro_batches = micro_batches});
  sketch_free(s);
  return plan;
}

static int64_t arena_bytes(int64_t micro_batches) {
  json_t *plan = mlp_plan("cpu", micro_batches);
  int64_t bytes = json_count(plan, "arena_bytes");
  json_decref(plan);
  return bytes;
}

TEST(sixteen_micro_batches_need_a_tenth_of_the_memory) {
  assert_in_range(arena_bytes(16), 1, arena_bytes(1) / 10);
}

TEST(an_mlp_takes_three_exchanges) {
  json_t *plan = mlp_plan("cpu,cpu", 1), *kernels = kernels_of(plan);
  int count = 0;
  for (size_t i = 0; i < json_array_size(kernels); i++) {
    if (has_kind(json_array_get(kernels, i), "all_reduce")) count++;
  }
  assert_int_equal(count, 3);
  json_decref(kernels);
  json_decref(plan);
}

// Only the last replica's label is bad, and every replica has written the cache by then.
TEST(replicas_share_a_cache_and_undo_its_writes_together) {
  sketch *s = batch_sketch(OAR_FLOAT64, 4);
  sketch_add(s,
             "cache = buffer T<4, 2, 5, 3>; at = buffer int64 0; update(at, add(at, 1));"
             "new = dynamic_update_slice(cache, T<b, 2, 1, 3>, at, axis=2); update(cache, new);"
             "y = multiply(sum(new, axis=[1, 2]), T<b, 3>); label = int64<b>~0:3;"
             "loss = cross_entropy(y, label)");
  const fetch_list names = {(const char *[]){"loss"}, 1};
  assert_true(sharded_run_agrees(s, &names, replicated_setup(2, 1), 3, 1e-12));

  trial t = trial_start(s, replicated_setup(2, 1)), reference = trial_start(s, oracle);
  sketch_feed(s, "label", "[0, 1, 2, 3]");
  assert_fails(trial_try(t, "loss"), "label 3 in row 3");
  sketch_feed(s, "label", "[0, 1, 2, 0]");
  trial_set_state(t, "at", "int64 3");
  trial_set_state(reference, "at", "int64 3");
  assert_true(tensors_agree("loss", trial_fetch(t, TRAINING, "loss"),
                            trial_fetch(reference, TRAINING, "loss"), 0, 1e-12));
  oar_executor_free(reference.executor);
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(twenty_adam_steps_agree_in_float64),
      cmocka_unit_test(gradients_and_twenty_sgd_steps_agree_in_float32),
      cmocka_unit_test(clipping_applies_to_the_global_gradient),
      cmocka_unit_test(sharded_dropout_masks_equal_one_devices_and_differ_between_shards),
      cmocka_unit_test(each_replica_has_its_own_generator),
      cmocka_unit_test(a_mean_is_over_the_global_batch),
      cmocka_unit_test(parameters_stay_bit_identical),
      cmocka_unit_test(a_step_that_fails_on_one_updates_none_and_names_the_global_row),
      cmocka_unit_test(
          a_host_kernel_that_fails_on_one_replica_after_the_last_all_reduce_updates_none),
      cmocka_unit_test(loops_run_on_replicas_and_in_micro_batches),
      cmocka_unit_test(replicas_share_a_cache_and_undo_its_writes_together),
      cmocka_unit_test(every_type_is_fetched_whole),
      cmocka_unit_test(sixteen_micro_batches_need_a_tenth_of_the_memory),
      cmocka_unit_test(an_mlp_takes_three_exchanges),
  };
  return testing_cpu() ? RUN_IN_BOTH_MODES(tests) : cmocka_run_group_tests(tests, NULL, NULL);
}
