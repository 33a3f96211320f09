// Sharding rules: a batch can be sharded through every primitive, forward and backward, wherever
// its axis goes.
#include <inttypes.h>

#include "tests/executor/sharding.h"

// Each case computes y from x, which has shape [batch, 4, 6].
static const char *const shardable[] = {
    "y = transpose(x, axes=[2, 0, 1])",
    "y = dropout(reshape(transpose(x, axes=[1, 0, 2]), shape=[-1, 6]))",
    "y = dropout(reshape(x, shape=[-1, 3]), p=0.25)",
    "y = dropout(transpose(x, axes=[2, 1, 0]), axis=[0, 2])",
    "y = add(x, dropout(T<4, 6>))",
    "y = sum(x, axis=0)",
    "y = sum(x, axis=[1], keepdims=true)",
    "y = mean(transpose(x), axis=[0, 2])",
    "y = max(x, axis=0)",
    "y = min(x)",
    "y = softmax(x, axis=0)",
    "d = subtract(x, mean(x, axis=0)); y = divide(d, sqrt(add(mean(multiply(d, d), axis=0), 1)))",
    "y = cast(argmax(x, axis=0), dtype=float64)",
    "y = matmul(x, T<6, 2>)",
    "y = matmul(T<3, 4>, x)",
    "y = matmul(x, transpose(x, axes=[0, 2, 1]))",
    "y = matmul(transpose(flatten(x)), flatten(x))",
    "y = matmul(T<b>, flatten(x))",
    "y = matmul(flatten(x), T<24>)",
    "y = matmul(T<24>, transpose(flatten(x)))",
    "y = multiply(x, T<b, 1, 6>)",
    "y = add(transpose(x, axes=[1, 0, 2]), T<4, b, 1>)",
    "y = broadcast_to(sum(x, axis=1, keepdims=true), shape(x))",
    "y = slice(x, starts=[1, 5], ends=[3, 0], axes=[1, 2], steps=[1, -2])",
    "y = concat(x, tanh(x), axis=1)",
    "y = concat(x, tanh(x), broadcast_to(T<6>, shape(x)))",
    "y = split(concat(x, tanh(x)), sections=2)",
    "y = gather(x, int64[5, 0, 0], axis=2)",
    "y = multiply(gather(parameter T<7, 6>, int32<b, 4>~0:7), x)",
    "y = scatter_add(T<7, 4, 6>, int64<b>~0:7, x)",
    "y = scatter_add(x, int64[3, 3], slice(x, starts=[0], ends=[2], axes=[1]), axis=1)",
    "y = scatter(T<3, 4, 6>, int64<b>~0:3, x)",
    "y = scatter(x, int64[3, 3], slice(x, starts=[0], ends=[2], axes=[1]), axis=1)",
    "y = dynamic_update_slice(T<9, 4, 6>, x, int64 1)",
    ("y = dynamic_update_slice(T<b, 7, 6>, dynamic_slice(x, int64 1, size=2, axis=1), int64 -3, "
     "axis=1)"),
    "y = cumsum(cumprod(transpose(x), axis=0), axis=-2, reverse=true)",
    "y = prod(x, axis=[1, 2])",
    "y = add(x, reshape(cast(arange(size(x, axis=0)), dtype=float64), shape=[-1, 1, 1]))",
    "y = add(negative(sum(x, axis=0)), scale(sum(tanh(x), axis=0), factor=3))",
    "y = add(sum(x, axis=0), T<6>)",
    "y = cross_entropy(x, int64<b, 4>~0:6, ignore_index=2)",
    "y = self_attention(layer_norm(x), _, bool<b, 4>, num_heads=2, is_causal=true, dropout=0.25)",
    ("h = reshape(transpose(x, axes=[1, 0, 2]), shape=[4, 1, -1, 6]);"
     "y = packed_attention(concat(h, tanh(h), sin(h), axis=1), T<b, 1, 4>)"),
    "y = cross_entropy(x, softmax(x), T<6>~0:1, label_smoothing=0.1)",
    "y = multiply(accuracy(x, int64<b, 4>~0:6), sum(x))",
    "y = where(max(greater(x, 0.9), axis=0), x, 0)",
    "y = slice(x, starts=[0], ends=[0], axes=[1])",
    "y = max_pool1d(conv1d(x, out_channels=2, kernel_size=3, bias=false), kernel_size=2)",
    "y = conv_transpose1d(avg_pool1d(x, kernel_size=2), out_channels=2, kernel_size=2, groups=2)",
    "y = upsample(pad(group_norm(batch_norm(x), num_groups=2), pad_width=[1, 2]), scale_factor=2)",
    "y = if(greater(sum(x), 0), then_branch={-> dropout(x)}, else_branch={-> sin(x)})",
    ("y = while(x, condition={x -> less(max(abs(x)), 1)}, max_iterations=5,"
     "          body={x -> add(abs(dropout(x, p=0.1)), 0.3)})"),
    "y = scan(x, carried=0, axis=1, body={row -> dropout(row)})",
    "y = gru(x, _, int64<b>~0:5, hidden_size=2, batch_first=true, reverse=true)",
    "y = recompute(dropout(tanh(x)), x)",
};

// These cases combine different samples in ways that sharding must refuse.
static const char *const mixing[] = {
    "y = matmul(flatten(x), transpose(flatten(x)))",
    "y = slice(x, starts=[1], ends=[3])",
    "y = slice(x, starts=[5], ends=[-9], steps=[-1])",
    "y = gather(x, int64[0])",
    "y = cumsum(x, axis=0)",
    "y = cumprod(x)",
    "y = max_pool1d(transpose(x), kernel_size=2)",
    "y = self_attention(flatten(x), num_heads=2)",
    "y = concat(x, T<1, 4, 6>)",
    "y = reshape(x, shape=[2, -1])",
    "y = add(sum(x, axis=[1, 2]), reshape(sum(x, axis=[1, 2]), shape=[-1, 1]))",
};

static sketch *with_input(int64_t batch) {
  sketch *s = batch_sketch(OAR_FLOAT64, batch);
  sketch_add(s, "w = parameter T<4, 6>; x = multiply(T<b, 4, 6>, w)");
  return s;
}

static bool trains_alike(sketch *s, setup how) {
  // Some cases have no gradient, so the loss also depends on w directly.
  sketch_add(s, "loss = add(sum(sin(y)), mean(w)); sgd(loss, learning_rate=0.01)");
  const char *names[] = {"y", "loss", "w@grad"};
  bool agrees = sharded_run_agrees(s, &(fetch_list){names, 3}, how, 2, 1e-9);
  sketch_free(s);
  return agrees;
}

TEST(every_primitive_can_be_sharded) {
  // These give uneven shards, empty shards, and a batch of one sample.
  static const struct {
    int replicas, micro_batches, samples;
  } ways[] = {{2, 1, 5}, {3, 2, 4}, {1, 3, 7}, {2, 2, 1}, {3, 1, 2}};
  size_t way_count = testing_cpu() ? OAR_COUNT(ways) : 1;
  int failures = 0;
  for (size_t i = 0; i < OAR_COUNT(shardable); i++) {
    for (size_t k = 0; k < way_count; k++) {
      sketch *s = with_input(ways[k].samples);
      sketch_add(s, "%s", shardable[i]);
      if (!trains_alike(s, replicated_setup(ways[k].replicas, ways[k].micro_batches))) failures++;
    }
  }
  assert_int_equal(failures, 0);
}

// The cases above are in float64, for which attention has no fused kernels.
TEST(fused_attention_can_be_sharded) {
  sketch *s = batch_sketch(OAR_FLOAT32, 3);
  sketch_add(s,
             "y = self_attention(T<b, 5, 6>, _, bool<b, 5>, num_heads=2, dropout=0.25);"
             "sgd(sum(sin(y)), learning_rate=0.01)");
  const char *names[] = {"y", "y.in_proj_weight@grad"};
  assert_true(sharded_run_agrees(s, &(fetch_list){names, 2}, replicated_setup(2, 2), 2, 1e-5));
  sketch_free(s);
}

TEST(a_batch_may_be_empty) {
  sketch *s = with_input(0);
  sketch_add(s, "y = dropout(x)");
  assert_true(trains_alike(s, replicated_setup(2, 2)));
}

TEST(an_op_that_mixes_samples_is_named) {
  for (size_t i = 0; i < OAR_COUNT(mixing); i++) {
    sketch *s = with_input(6);
    sketch_add(s, "%s", mixing[i]);
    trial t = trial_start(s, replicated_setup(2, 1));
    assert_fails(trial_try(t, "y"), "\"y\": mixes samples in a way that cannot be split");
    trial_end(t);
  }
}

// A random chain of ops on a tensor of rank 3, whose only dynamic size is the batch.
typedef struct {
  sketch *s;
  int64_t shape[3];
  int batch_axis;
  int length;
} chain;

static oar_phrase shape_of(const chain *c, const char *batch) {
  oar_phrase sizes[3];
  for (int i = 0; i < 3; i++) {
    sizes[i] = i == c->batch_axis ? oar_phrasef("%s", batch) : oar_phrasef("%d", (int)c->shape[i]);
  }
  return oar_phrasef("%s, %s, %s", sizes[0].text, sizes[1].text, sizes[2].text);
}

static oar_phrase rotate_axes(chain *c, const char *v) {
  const int64_t first = c->shape[0];
  c->shape[0] = c->shape[1];
  c->shape[1] = c->shape[2];
  c->shape[2] = first;
  c->batch_axis = (c->batch_axis + 2) % 3;
  return oar_phrasef("transpose(%s, axes=[1, 2, 0])", v);
}

// Reshapes so that a neighbouring axis, on either side, becomes part of the batch axis.
static oar_phrase merge_into_batch(chain *c, const char *v) {
  int other = c->batch_axis == 1 ? 2 * (int)testing_below(&c->s->random, 2) : 1;
  c->shape[other] = 1;
  return oar_phrasef("reshape(%s, shape=[%s])", v, shape_of(c, "-1").text);
}

static oar_phrase next_op(chain *c, const char *v) {
  int axis = (int)testing_below(&c->s->random, 3);
  switch (testing_below(&c->s->random, 10)) {
    case 0: return rotate_axes(c, v);
    case 1: return merge_into_batch(c, v);
    case 2: return oar_phrasef("dropout(%s, p=0.3)", v);
    case 3: return oar_phrasef("softmax(%s, axis=%d)", v, axis);
    case 4: return oar_phrasef("subtract(%s, mean(%s, axis=%d, keepdims=true))", v, v, axis);
    case 5: return oar_phrasef("add(tanh(%s), parameter T<%s>)", v, shape_of(c, "1").text);
    case 6: return oar_phrasef("multiply(%s, cos(mean(%s)))", v, v);
    case 7:
      if (axis != c->batch_axis) c->shape[axis] *= 2;
      return oar_phrasef("concat(%s, sin(%s), axis=%d)", v, v, axis);
    default:
      if (c->batch_axis == 2) return rotate_axes(c, v);
      c->shape[2] = 1 + axis;
      return oar_phrasef("linear(%s, units=%d)", v, 1 + axis);
  }
}

TEST(random_graphs_give_one_devices_result) {
  static const int counts[] = {1, 2, 3, 4, 8};
  int64_t first = env_int_or("OARLOCK_TEST_SEED", 0), failures = 0;
  for (int64_t seed = first; seed < first + env_int_or("OARLOCK_TEST_GRAPHS", 100); seed++) {
    uint64_t random = (uint64_t)seed;
    int replicas = counts[testing_below(&random, 5)];
    chain c = {.s = with_input(1 + testing_below(&random, 11)), .shape = {0, 4, 6}};
    c.s->random = random;
    oar_phrase v = oar_phrasef("x");
    for (; c.length < 8; v = oar_phrasef("v%d", c.length++)) {
      sketch_add(c.s, "v%d = %s", c.length, next_op(&c, v.text).text);
    }
    sketch_add(c.s, "y = identity(%s)", v.text);
    int micro_batches = replicas == 1 ? 3 : 1 + (int)testing_below(&random, 2);
    if (trains_alike(c.s, replicated_setup(has_replicas(replicas) ? replicas : 2, micro_batches)))
      continue;
    print_error("OARLOCK_TEST_SEED=%" PRId64 " makes it.\n", seed);
    failures++;
  }
  assert_int_equal(failures, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_primitive_can_be_sharded),
      cmocka_unit_test(fused_attention_can_be_sharded),
      cmocka_unit_test(a_batch_may_be_empty),
      cmocka_unit_test(an_op_that_mixes_samples_is_named),
      cmocka_unit_test(random_graphs_give_one_devices_result),
  };
  return testing_cpu() ? RUN_IN_BOTH_MODES(tests) : cmocka_run_group_tests(tests, NULL, NULL);
}
