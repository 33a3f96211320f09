// Loops across replicas and micro-batches, and micro-batches as a loop. replicas_test.c has the few
// such cases that every device runs.
#include <inttypes.h>
#include <string.h>

#include "tests/executor/sharding.h"
#include "tests/sketch/plan_json.h"

// A nest costs far more than a graph of random_graph_test.c, so there are fewer.
enum { GRAPHS_PER_NEST = 10 };

// x has the shape [batch, 4, 6], and h0 is zeros in the shape of one of its rows along axis 1.
static sketch *with_input(int64_t batch) {
  sketch *s = batch_sketch(OAR_FLOAT64, batch);
  sketch_add(s,
             "w = parameter T<4, 6>; u = parameter T<6, 6>; x = multiply(T<b, 4, 6>, w);"
             "first = sum(x, axis=1); h0 = broadcast_to(constant(value=T 0), shape(first));"
             "start = constant(value=int64 0); n = int64 3");
  return s;
}

static void add_training(sketch *s) {
  sketch_add(s, "loss = add(sum(sin(y)), add(mean(w), mean(u))); sgd(loss, learning_rate=0.01)");
}

static const char *const loops[] = {
    // Carried values that become sharded or partial, at once or through one another.
    "y = scan(h0, x, axis=1, body={h, r -> dropout(tanh(add(matmul(h, u), r)))})",
    "y = scan(h0, h0, x, carried=2, axis=1, body={p, q, r -> add(p, sin(q)), multiply(r, r)})",
    "y = scan(T 2, x, axis=1, body={total, r -> add(scale(total, factor=0.5), sum(sin(r)))})",
    "y = scan(sum(x), x, axis=1, body={total, r -> add(cos(total), add(sum(r), mean(u)))})",
    "y = scan(T -9, x, axis=1, body={peak, r -> maximum(peak, max(r))})",
    "y = scan(first, x, axis=1, body={h, r -> broadcast_to(tanh(mean(h, axis=0)), shape(h))})",
    // Stacked values.
    "y = scan(x, carried=0, axis=1, body={r -> sum(matmul(r, u), axis=0, keepdims=true)})",
    "y = scan(x, carried=0, axis=1, body={r -> min(r, axis=0, keepdims=true)})",
    "y = scan(transpose(x, axes=[1, 2, 0]), carried=0, reverse=true, body={r -> dropout(r)})",
    ("z = scan(x, carried=0, axis=1, body={r -> m = dropout(add(h0, 1)); multiply(r, m), m});"
     "y = add(z, sum(slice(z:1, starts=[0], ends=[1]), axis=0))"),
    // Indexing by sharded and by replicated indices.
    "y = scan(h0, int64<b, 4>~0:6, axis=1, body={h, i -> tanh(add(h, gather(u, i)))})",
    "y = scan(first, int64[5, 0, 5], body={h, i -> tanh(multiply(h, gather(u, i)))})",
    // Loops that communicate, and what comes before and after them.
    "y = scan(h0, x, axis=1, body={h, r -> batch_norm(add(matmul(h, u), r))})",
    "y = dropout(scan(h0, dropout(x), axis=1, body={h, r -> softmax(add(h, r), axis=0)}))",
    ("y = while(first, condition={h -> less(mean(abs(h)), 4)}, max_iterations=1000000000,"
     "          body={h -> add(add(abs(h), abs(dropout(tanh(matmul(h, u))))), 0.5)})"),
    "y = if(greater(sum(x), -99), then_branch={-> batch_norm(first)}, else_branch={-> first})",
    // Loops whose count no sample decides.
    ("y = while(first, start, condition={h, i -> less(i, n)}, max_iterations=9,"
     "          body={h, i -> dropout(tanh(matmul(h, u))), add(i, 1)})"),
    ("z = while(first, start, condition={h, i -> less(i, n)}, max_iterations=9,"
     "          body={h, i -> tanh(matmul(h, u)), add(i, 1)}); y = softmax(z, axis=0)"),
    "y = if(less(n, 5), then_branch={-> sum(sin(x))}, else_branch={-> sum(u)})",
    "y = if(less(n, 0), then_branch={-> sum(sin(x))}, else_branch={-> sum(u)})",
    // Nested loops.
    ("y = scan(h0, x, axis=1, body={h, r -> scan(h, u, body={g, v ->"
     "      dropout(tanh(add(multiply(g, v), r)), p=0.2)})})"),
    ("y = scan(h0, x, axis=1, body={h, r -> if(greater(sum(r), 0),"
     "      then_branch={-> dropout(tanh(matmul(add(h, r), u)))},"
     "      else_branch={-> softmax(h, axis=0)})})"),
    // Loops that cannot be sharded.
    "y = scan(T<6>, x, body={h, sample -> dropout(tanh(add(h, sum(sample, axis=0))))})",
    "y = scan(h0, x, axis=1, body={h, r -> tanh(matmul(matmul(r, transpose(h)), add(r, h)))})",
    ("y = scan(h0, x, axis=1, body={h, r -> add(h, scan(r, carried=0, body={v -> sin(v)}))})"),
    // The optimizer moves the ops that mix samples out of these.
    ("y = scan(first, x, axis=1, body={h, r ->"
     "      tanh(add(h, sum(matmul(r, transpose(r)), axis=1, keepdims=true)))})"),
    "y = scan(first, x, axis=1, body={h, r -> tanh(multiply(add(h, r), cumsum(first, axis=0)))})",
    // A gradient of a gradient.
    ("z = scan(h0, x, axis=1, body={h, r -> dropout(tanh(add(matmul(h, u), r)))});"
     "gradients(sum(sin(z)), x); y = sin(x@grad)"),
};

TEST(every_kind_of_loop_gives_one_devices_result) {
  // These give uneven shards and micro-batches, empty shards, and a batch of one sample.
  static const struct {
    int replicas, micro_batches, samples;
  } ways[] = {{2, 1, 5}, {1, 5, 12}, {2, 2, 7}, {3, 1, 2}, {3, 2, 2}, {2, 2, 1}};
  int failures = 0;
  for (size_t i = 0; i < OAR_COUNT(loops); i++) {
    for (size_t k = 0; k < OAR_COUNT(ways); k++) {
      if (ways[k].samples == 1 && strstr(loops[i], "batch_norm")) continue;
      sketch *s = with_input(ways[k].samples);
      sketch_add(s, "%s", loops[i]);
      add_training(s);
      const setup how = replicated_setup(ways[k].replicas, ways[k].micro_batches);
      if (!sharded_run_agrees(s, &(fetch_list){(const char *[]){"y", "loss"}, 2}, how, 2, 1e-9)) {
        failures++;
      }
      sketch_free(s);
    }
  }
  assert_int_equal(failures, 0);
}

// ---- Random nests ----

static void append_leaf(sketch *s, const char *v, const char *h, oar_text *text) {
  int axis = (int)testing_below(&s->random, 3);
  switch (testing_below(&s->random, 4)) {
    case 0: oar_text_printf(text, "dropout(sin(%s), p=0.3)", h); break;
    case 1: oar_text_printf(text, "softmax(add(%s, %s), axis=%d)", h, v, axis); break;
    case 2: oar_text_printf(text, "sin(add(%s, mean(u)))", h); break;
    default: oar_text_printf(text, "tanh(multiply(%s, %s))", h, v);
  }
}

// Appends a function of `h` that keeps its shape, and that nests loops and branches `depth` deep.
// Its blocks also read `v`, which has that shape too.
static void append_nest(sketch *s, const char *v, const char *h, int depth, oar_text *text) {
  if (!depth) {
    append_leaf(s, v, h, text);
    return;
  }
  int choice = (int)testing_below(&s->random, 3);
  oar_phrase inner = oar_phrasef("h%d", depth), end = oar_phrasef("})");
  switch (testing_below(&s->random, 3)) {
    case 0:
      oar_text_printf(text, "scan(%s, %s, axis=%d, body={h%d, r%d -> ", h, v, choice, depth, depth);
      inner = oar_phrasef("add(h%d, expand_dims(r%d, axis=%d))", depth, depth, choice);
      break;
    case 1:
      oar_text_printf(text, "while(%s, start, max_iterations=2, body={h%d, i%d -> ", h, depth,
                      depth);
      end = oar_phrasef(", add(i%d, 1)}, condition={h, i -> less(i, int64 %d)})", depth, choice);
      break;
    default:
      oar_text_printf(text, "if(greater(sum(%s), 0.01), else_branch={-> cos(%s)}, then_branch={-> ",
                      choice ? h : "w", h);
      inner = oar_phrasef("%s", h);
  }
  append_nest(s, v, inner.text, depth - 1, text);
  oar_text_printf(text, "%s", end.text);
}

TEST(random_nests_give_one_devices_result) {
  int64_t first = env_int_or("OARLOCK_TEST_SEED", 0), failures = 0;
  int64_t count = oar_ceil_div(env_int_or("OARLOCK_TEST_GRAPHS", 1000), GRAPHS_PER_NEST);
  for (int64_t seed = first; seed < first + count; seed++) {
    uint64_t random = (uint64_t)seed;
    int replicas = 1 + (int)testing_below(&random, 3);
    int micro_batches = (replicas == 1 ? 2 : 1) + (int)testing_below(&random, 3);
    sketch *s = with_input(1 + testing_below(&random, 8));
    s->random = random;
    sketch_add(s, "v0 = transpose(x, axes=[%s])", seed % 2 ? "0, 1, 2" : "1, 0, 2");
    for (int i = 0; i < 2; i++) {
      oar_text nest = {0};
      const oar_phrase v = oar_phrasef("v%d", i);
      append_nest(s, v.text, v.text, 1 + (int)testing_below(&s->random, 3), &nest);
      sketch_add(s, "%s = %s", i ? "y" : "v1", nest.data);
      oar_text_free(&nest);
    }
    add_training(s);
    const fetch_list fetches = {(const char *[]){"y", "loss"}, 2};
    if (!sharded_run_agrees(s, &fetches, replicated_setup(replicas, micro_batches), 1, 1e-9)) {
      print_error("OARLOCK_TEST_SEED=%" PRId64 " makes it.\n", seed);
      failures++;
    }
    sketch_free(s);
  }
  assert_int_equal(failures, 0);
}

// ---- Faults ----

// Each case checks `index` in a loop: in one that does not communicate, before and after an
// all-reduce in the body, in a nested loop, and before a loop that communicates.
static const char *const failing[] = {
    ("y = scan(h0, x, index, scanned=2, axis=1, body={h, r, i ->"
     "      add(multiply(h, r), gather(u, i))})"),
    "y = scan(first, index, axis=1, body={h, i -> softmax(add(h, gather(u, i)), axis=0)})",
    ("y = scan(first, index, axis=1, body={h, i ->"
     "      add(h, gather(add(u, sin(sum(h))), i))})"),
    ("y = scan(first, index, axis=1, body={h, i -> if(greater(sum(h), -999), else_branch={-> h},"
     "      then_branch={-> add(h, gather(u, i))})})"),
    "y = scan(first, gather(u, index), axis=1, body={h, r -> softmax(add(h, r), axis=0)})",
};

TEST(a_fault_in_a_loop_names_the_global_row_and_changes_no_state) {
  const setup setups[] = {replicated_setup(3, 1), replicated_setup(1, 5), replicated_setup(2, 4)};
  for (size_t i = 0; i < OAR_COUNT(failing); i++) {
    for (size_t k = 0; k < OAR_COUNT(setups); k++) {
      sketch *s = with_input(13);
      sketch_add(s, "index = int64<b, 4>~0:6; %s", failing[i]);
      add_training(s);
      trial t = trial_start(s, setups[k]);
      const snapshot before = trial_snapshot(t);
      int64_t *index = (int64_t *)sketch_feed_of(s, "index")->data;
      for (int row = 0; row < 13; row += 3) {
        index[4 * row + 2] = 6;
        assert_fails(trial_try(t, NULL), oar_phrasef("index 6 in row %d is", row).text);
        index[4 * row + 2] = 0;
      }
      assert_true(same_snapshot(before, trial_snapshot(t)));
      assert_ok(trial_try(t, NULL));
      trial_end(t);
    }
  }
}

TEST(replicas_that_would_take_different_paths_to_an_exchange_fail) {
  sketch *s = with_input(4);
  sketch_add(s,
             "y = if(less(uniform(shape=[]), 0.5), then_branch={-> softmax(first, axis=0)},"
             "       else_branch={-> first})");
  trial t = trial_start(s, replicated_setup(2, 1));
  for (int step = 0; step < 8; step++) assert_ok(trial_try(t, "y"));
  assert_ok(oar_executor_set_generator(t.executor, 1, NULL, &(oar_generator){.seed = 7}));
  oar_error *error = NULL;
  for (int step = 0; step < 64 && !error; step++) error = trial_try(t, "y");
  assert_fails(error, "differs between replicas");
  trial_end(t);
}

// ---- Plans ----

typedef struct {
  int64_t kernels, arena_bytes, bytes_moved;
  int64_t all_reduces_in_loops, largest_bucket;
} plan_summary;

static void add_loop(plan_summary *summary, const json_t *loop) {
  json_t *kernels = kernels_of(loop), *kernel;
  size_t index;
  json_array_foreach(kernels, index, kernel) {
    if (has_kind(kernel, "all_reduce")) summary->all_reduces_in_loops++;
  }
  json_decref(kernels);
}

static plan_summary summarize(const char *model, const char *devices, int64_t batch,
                              int64_t micro_batches) {
  sketch *s = batch_sketch(OAR_FLOAT32, 1);
  sketch_add(s, "%s", model);
  json_t *plan = plan_json(
      s->program, (oar_inspect_options){
                      .devices = devices, .batch_size = batch, .micro_batches = micro_batches});
  plan_summary summary = {.kernels = json_count(plan, "kernels"),
                          .arena_bytes = json_count(plan, "arena_bytes"),
                          .bytes_moved = json_count(plan, "bytes_moved")};
  json_t *kernels = kernels_of(plan), *kernel;
  size_t index;
  json_array_foreach(kernels, index, kernel) {
    if (has_kind(kernel, "loop")) add_loop(&summary, kernel);
    if (!has_kind(kernel, "all_reduce")) continue;
    summary.largest_bucket = oar_max(summary.largest_bucket, json_count(kernel, "bucket_bytes"));
  }
  json_decref(kernels);
  json_decref(plan);
  sketch_free(s);
  return summary;
}

static const char recurrence[] =
    "x = <b, 50, 8>; u = parameter <8, 8>; table = parameter <50, 8>;"
    "h0 = broadcast_to(constant(value=float32 0), shape(sum(x, axis=1)));"
    "y = scan(h0, x, int64<1, 50>~0:50, scanned=2, axis=1, body={h, r, i ->"
    "      dropout(tanh(add(add(matmul(h, u), r), gather(table, i))))}); sgd(mean(y))";

TEST(a_weights_gradient_is_exchanged_after_the_loop) {
  assert_int_equal(summarize(recurrence, "cpu,cpu", 64, 1).all_reduces_in_loops, 0);
  const char *lstm = "sgd(mean(lstm(<b, 50, 8>, hidden_size=8, batch_first=true)))";
  assert_int_equal(summarize(lstm, "cpu,cpu", 64, 1).all_reduces_in_loops, 0);
}

// A mask for the global batch would take memory in proportion to that.
TEST(a_replica_draws_and_stores_only_its_own_masks) {
  const plan_summary two = summarize(recurrence, "cpu,cpu", 128, 1);
  const plan_summary four = summarize(recurrence, "cpu,cpu,cpu,cpu", 256, 1);
  assert_in_range(four.arena_bytes, 1, two.arena_bytes);
  assert_in_range(four.bytes_moved, 1, two.bytes_moved);
}

TEST(a_while_exchanges_and_stores_no_more_than_it_must) {
  const char *model =
      "u = parameter <8, 8>; x = tanh(matmul(<b, 8>, u));"
      "y = while(x, condition={h -> less(sum(h), 9)}, max_iterations=1000,"
      "          body={h -> tanh(add(matmul(h, u), mean(h)))}); sgd(mean(y))";
  const plan_summary plain = summarize(model, "cpu,cpu", 64, 1);
  const plan_summary divided = summarize(model, "cpu,cpu", 64, 4);
  assert_in_range(plain.largest_bucket, 1, 1000);
  assert_in_range(divided.largest_bucket, 1, 1000);
  // A copy of the residuals would need room of its own.
  assert_in_range(divided.arena_bytes, 1, plain.arena_bytes * 101 / 100);
}

static const char mlp[] =
    "h = dropout(relu(linear(dropout(relu(linear(<b, 784>, units=512))), units=256)));"
    "adam(cross_entropy(linear(h, units=10), int64<b>))";

TEST(micro_batches_are_planned_once_and_accumulate_in_place) {
  const plan_summary few = summarize(mlp, "cpu", 64, 4);
  const plan_summary many = summarize(mlp, "cpu", 16000, 1000);
  assert_in_range(many.kernels, 1, few.kernels * 11 / 10);
  assert_in_range(summarize(mlp, "cpu", 16007, 1000).kernels, 1, 2 * many.kernels);
  int64_t gradient_bytes = (int64_t)sizeof(float) * (784 * 512 + 512 * 256 + 256 * 10);
  assert_in_range(few.arena_bytes, gradient_bytes, gradient_bytes * 11 / 10);
}

TEST(only_one_micro_batchs_residuals_are_alive) {
  int64_t whole = summarize(recurrence, "cpu", 4096, 1).arena_bytes;
  assert_in_range(summarize(recurrence, "cpu", 4096, 16).arena_bytes, 1, whole / 10);
}

TEST(a_long_sum_of_float64_micro_batches_keeps_small_terms_and_infinities) {
  sketch *s = batch_sketch(OAR_FLOAT64, 1001);
  sketch_add(s, "x = T<b> 1; y = sum(x)");
  double *x = (double *)sketch_feed_of(s, "x")->data;
  trial t = trial_start(s, replicated_setup(1, 1001));
  x[0] = 0x1p53;  // Adding 1 to this changes nothing.
  assert_true(*(const double *)trial_fetch(t, TRAINING, "y").data == 0x1p53 + 1000);
  x[0] = 1.0 / 0.0;
  assert_step(t, "y = float64 inf");
  trial_end(t);
}

int main(void) {
  const struct CMUnitTest in_both_modes[] = {
      cmocka_unit_test(every_kind_of_loop_gives_one_devices_result),
      cmocka_unit_test(random_nests_give_one_devices_result),
      cmocka_unit_test(a_fault_in_a_loop_names_the_global_row_and_changes_no_state),
      cmocka_unit_test(replicas_that_would_take_different_paths_to_an_exchange_fail),
      cmocka_unit_test(a_long_sum_of_float64_micro_batches_keeps_small_terms_and_infinities),
  };
  const struct CMUnitTest plans[] = {
      cmocka_unit_test(a_weights_gradient_is_exchanged_after_the_loop),
      cmocka_unit_test(a_replica_draws_and_stores_only_its_own_masks),
      cmocka_unit_test(a_while_exchanges_and_stores_no_more_than_it_must),
      cmocka_unit_test(micro_batches_are_planned_once_and_accumulate_in_place),
      cmocka_unit_test(only_one_micro_batchs_residuals_are_alive),
  };
  int failures = cmocka_run_group_tests(plans, NULL, NULL);
  return failures + RUN_IN_BOTH_MODES(in_both_modes);
}
