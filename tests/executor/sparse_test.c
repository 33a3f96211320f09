// Sparse gradients, row updates and lazy embeddings on the device under test, against the dense
// reference kernels. The tables are just large enough for the passes to treat them as sparse.
#include "tests/executor/sharding.h"

static const double tolerance = 2e-6;

// Sixty ids are drawn from 40 rows, so many repeat.
static sketch *with_table(const char *rest) {
  sketch *s = batch_sketch(OAR_FLOAT32, 12);
  sketch_add(s, "w = parameter <1024, 8>; ids = int64<b, 5>~0:40; y = <b, 5, 8>; %s", rest);
  return s;
}

static void assert_agrees(sketch *s, setup how) {
  assert_true(sharded_run_agrees(s, &(fetch_list){0}, how, 2, tolerance));
  sketch_free(s);
}

static const char two_lookups[] =
    "other = int32<b>~-20:20;"
    "loss = add(mse_loss(gather(w, ids), y), mean(tanh(gather(w, other))));"
    "sgd(loss, learning_rate=0.5, clip_norm=0.01)";

static const char lazy_lookup[] =
    "adamw(mse_loss(embedding(ids, w, sparse=true), y), learning_rate=0.001)";

static const char lazy_lookup_in_a_scan[] =
    "last = scan(sum(y, axis=1), ids, axis=1, carried=1, scanned=1,"
    "            body={h, i -> tanh(add(h, embedding(i, w, sparse=true)))});"
    "sgd(sum(last), learning_rate=0.1, momentum=0.5, weight_decay=0.1)";

TEST(row_updates_agree_with_dense_ones) {
  assert_agrees(with_table(two_lookups), tested_setup());
  assert_agrees(with_table(lazy_lookup), tested_setup());
  assert_agrees(with_table(lazy_lookup_in_a_scan), tested_setup());
}

TEST(replicas_and_micro_batches_that_exchange_rows_agree_with_one_device) {
  const setup how = replicated_setup(has_replicas(2) ? 2 : 1, 2);
  assert_agrees(with_table(two_lookups), how);
  assert_agrees(with_table(lazy_lookup), how);
  assert_agrees(with_table("sgd(mse_loss(gather(w, ids), y), learning_rate=1, momentum=0.5)"), how);
}

TEST(a_long_list_of_ids_is_coalesced) {
  sketch *s = sketch_of("");
  s->grain = 1.0 / 16;  // The sums are exact.
  sketch_add(s,
             "w = parameter <16384>; ids = int64<3000>~-1000:1000; y = <3000>;"
             "sgd(sum(multiply(gather(w, ids), y)), learning_rate=1)");
  assert_agrees(s, tested_setup());
}

TEST(the_gradients_of_slices_and_gathers_add_up_in_one_buffer) {
  assert_agrees(with_table("a = sum(tanh(slice(w, starts=[3], ends=[9], steps=[2])));"
                           "c = sum(sin(slice(w, starts=[4, 1], ends=[6, 3])));"
                           "d = sum(cos(gather(transpose(w), ids, axis=1)));"
                           "e = sum(multiply(gather(w, ids), y));"
                           "sgd(add_n(a, c, d, e), learning_rate=0.01)"),
                tested_setup());
}

TEST(an_id_out_of_range_changes_no_row) {
  trial t = trial_start(with_table(two_lookups), tested_setup());
  const snapshot before = trial_snapshot(t);
  sketch_feed(t.s, "other", "int32[0, 1, 2, -1025, 4, 5, 6, 7, 8, 9, 10, 11]");
  assert_fails(trial_try(t, NULL), "index -1025 in row 3 is outside an axis of size 1024");
  assert_true(same_snapshot(before, trial_snapshot(t)));
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(row_updates_agree_with_dense_ones),
      cmocka_unit_test(replicas_and_micro_batches_that_exchange_rows_agree_with_one_device),
      cmocka_unit_test(a_long_list_of_ids_is_coalesced),
      cmocka_unit_test(the_gradients_of_slices_and_gathers_add_up_in_one_buffer),
      cmocka_unit_test(an_id_out_of_range_changes_no_row),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
