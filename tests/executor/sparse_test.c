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

// Whether the CPU's plan has a kernel of this kind.
static bool plan_has(sketch *s, const char *kernel) {
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  options.stage = "plan";
  options.json = true;
  char *plan;
  assert_ok(oar_program_inspect(s->program, &options, &plan));
  bool is_found = strstr(plan, kernel) != NULL;
  oar_free(plan);
  return is_found;
}

TEST(the_gradients_of_slices_that_cover_a_tensor_are_concatenated) {
  static const struct {
    const char *first, *second;
    bool is_joined;
  } cuts[] = {
      {"starts=[3], ends=[8]", "starts=[0], ends=[3]", true},
      {"starts=[0], ends=[8], steps=[2]", "starts=[1], ends=[8], steps=[2]", true},
      {"starts=[0], ends=[4]", "starts=[3], ends=[7]", false},
      {"starts=[0], ends=[4]", "starts=[7], ends=[3], steps=[-1]", false},
      {"starts=[0], ends=[8], steps=[2]", "starts=[4], ends=[8]", false},
  };
  for (size_t i = 0; i < OAR_COUNT(cuts); i++) {
    sketch *s = sketch_of("w = parameter <3, 8, 5>");
    sketch_add(s,
               "a = sum(sin(slice(w, axes=[1], %s))); c = sum(tanh(slice(w, axes=[1], %s)));"
               "sgd(add_n(a, c, sum(cos(w))), learning_rate=1)",
               cuts[i].first, cuts[i].second);
    assert_int_equal(plan_has(s, "\"concat\""), cuts[i].is_joined);
    assert_agrees(s, tested_setup());
  }
}

TEST(a_gather_along_the_last_axis_has_the_gradient_of_the_reference) {
  // In the first, no element gets enough terms for a compensated sum.
  static const char *const ids[] = {"int64<150>~-50:50", "int64<150>~0:2"};
  for (size_t i = 0; i < OAR_COUNT(ids); i++) {
    sketch *s = sketch_of("w = parameter <701, 50>");
    s->grain = 1.0 / 16;  // The sums are exact.
    sketch_add(s, "sgd(sum(multiply(gather(w, %s, axis=1), <701, 150>)), learning_rate=1)", ids[i]);
    assert_agrees(s, tested_setup());
  }
}

TEST(an_id_out_of_range_changes_no_row) {
  trial t = trial_start(with_table(two_lookups), tested_setup());
  const snapshot before = trial_snapshot(t);
  sketch_feed(t.s, "other", "int32[0, 1, 2, -1025, 4, 5, 6, 7, 8, 9, 10, 11]");
  assert_fails(trial_try(t, NULL), "index -1025 in row 3 is outside an axis of size 1024");
  assert_true(same_snapshot(before, trial_snapshot(t)));
  trial_end(t);
}

// A graph of 3,000 edges among 90 and 70 nodes, which have 3 heads of `width`. A few targets have
// over a hundred edges, and some have none.
static sketch *with_graph(int width, const char *rest) {
  sketch *s = sketch_of("");
  s->grain = 1.0 / 4;  // The sums are exact.
  sketch_add(
      s,
      "h = parameter <90, 3, %d>; start = parameter <70, 3, %d>; a = parameter <3000, 3, 1>;"
      "sources = int32<3000>~-90:90; targets = concat(int64<2000>~-60:0, int64<1000>~0:7); %s;"
      "sgd(sum(multiply(y, <70, 3, %d>)), learning_rate=1)",
      width, width, rest, width);
  return s;
}

static const char attention_over_edges[] =
    "y = scatter_add(start, targets, multiply(a, gather(h, sources)))";

TEST(message_passing_runs_as_sparse_matmuls) {
  for (int width = 5; width <= 27; width += 22) {
    sketch *s = with_graph(width, attention_over_edges);
    assert_true(plan_has(s, "\"spmm\"") && plan_has(s, "\"sddmm\"") && !plan_has(s, "\"gather\""));
    assert_agrees(s, tested_setup());
    assert_agrees(with_graph(width, "y = scatter_add(start, targets, gather(h, sources))"),
                  tested_setup());
  }
  // These weights differ along a head, and not between the heads.
  assert_agrees(
      with_graph(
          4,
          "y = scatter_add(start, targets, multiply(gather(h, sources), parameter <3000, 1, 4>))"),
      tested_setup());
}

TEST(an_edge_out_of_range_fails_the_step) {
  trial t = trial_start(with_graph(5, attention_over_edges), tested_setup());
  ((int32_t *)sketch_feed_of(t.s, "sources")->data)[1234] = 90;
  assert_fails(trial_try(t, NULL), "index 90 in row 1234 is outside an axis of size 90");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(row_updates_agree_with_dense_ones),
      cmocka_unit_test(replicas_and_micro_batches_that_exchange_rows_agree_with_one_device),
      cmocka_unit_test(a_long_list_of_ids_is_coalesced),
      cmocka_unit_test(the_gradients_of_slices_and_gathers_add_up_in_one_buffer),
      cmocka_unit_test(the_gradients_of_slices_that_cover_a_tensor_are_concatenated),
      cmocka_unit_test(a_gather_along_the_last_axis_has_the_gradient_of_the_reference),
      cmocka_unit_test(an_id_out_of_range_changes_no_row),
      cmocka_unit_test(message_passing_runs_as_sparse_matmuls),
      cmocka_unit_test(an_edge_out_of_range_fails_the_step),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
