// Compares convolution and pooling of every geometry, and their gradients, with the reference
// kernels.
#include <inttypes.h>
#include <math.h>

#include "framework/ir/builder.h"
#include "tests/sketch/trial.h"

// Each row has the shape of x, and a call that takes one path through the kernels.
static const char *const paths[][2] = {
    // Winograd's method: odd sizes, several bands, several images in a band, and two panels.
    {"2, 17, 5, 7", "conv2d(x, out_channels=18, kernel_size=3, padding=[1, 0, 1, 2])"},
    {"1, 16, 23, 14", "conv2d(x, out_channels=16, kernel_size=3, padding=3)"},
    {"5, 32, 4, 4", "conv_transpose2d(x, out_channels=132, kernel_size=3, groups=2, padding=1)"},
    // Padding and cropping, which fold into the convolution unless its padding would be negative.
    {"2, 3, 40", "conv1d(pad(x, pad_width=[4, 0]), out_channels=4, kernel_size=3, dilation=2)"},
    {"2, 3, 40",
     "slice(conv1d(x, out_channels=4, kernel_size=3, padding=2), starts=0, ends=-2, axes=2)"},
    {"2, 3, 7, 8",
     "h = conv2d(x, out_channels=3, kernel_size=3, stride=[1, 2], padding=3);"
     "c = pad(tanh(pad(h, pad_width=[-2, -1, -1, 0])), pad_width=[1, 2, 0, 1]);"
     "t = conv_transpose2d(c, out_channels=2, kernel_size=3, stride=2, padding=2);"
     "pad(conv2d(pad(t, pad_width=[-1, -3, -2, 0]), out_channels=2, kernel_size=2),"
     "    pad_width=[-1, 0])"},
    // Pooling within the convolution, with rows and columns left over.
    {"2, 16, 7, 9",
     "max_pool2d(conv2d(x, out_channels=20, kernel_size=3, padding=1), kernel_size=[3, 2])"},
    {"3, 1, 29, 30", "max_pool2d(conv2d(x, out_channels=33, kernel_size=2), kernel_size=2)"},
    {"2, 3, 1100", "max_pool1d(conv1d(x, out_channels=9, kernel_size=4, stride=2), kernel_size=3)"},
    // A group for each channel.
    {"2, 70, 6, 5", "conv2d(x, out_channels=70, kernel_size=3, stride=2, padding=1, groups=70)"},
    // Phases that have no kernel elements, and some that have no pixels.
    {"2, 9, 1, 3", "conv_transpose2d(x, out_channels=8, kernel_size=2, stride=[4, 3])"},
    // Sums that are long: over the window, over one band, and over the windows that cover a pixel.
    {"1, 1030, 4", "conv1d(x, out_channels=2, kernel_size=2)"},
    {"1, 2, 1, 2100", "conv2d(x, out_channels=2, kernel_size=[1, 2])"},
    {"1, 3, 25, 24", "max_pool2d(avg_pool2d(x, kernel_size=12, stride=1), kernel_size=2)"},
    // Ops through which the layout pass keeps an image channels-last.
    {"3, 2, 4, 4",
     "h = conv2d(x, out_channels=3, kernel_size=3, padding=1);"
     "u = upsample(concat(h, multiply(h, T<4, 1>), axis=1), size=5, mode=linear);"
     "p = pad(batch_norm(u), pad_width=[1, 0], mode=reflect);"
     "global_max_pool(conv2d(tanh(p), out_channels=2, kernel_size=2))"},
    {"2, 2, 4, 5",
     "h = pad(conv2d(x, out_channels=12, kernel_size=2), pad_width=[1, 0, 0, 2]);"
     "g = transpose(reshape(h, shape=[2, 3, 4, 4, 6]), axes=[0, 2, 1, 3, 4]);"
     "s = slice(reshape(g, shape=[2, 12, 4, 6]), starts=[-1, 1], ends=[0, 9], axes=[-1, 1],"
     "          steps=[-2, 1]);"
     "p = transpose(reshape(tanh(s), shape=[2, 2, 2, 2, 4, 3]), axes=[0, 1, 4, 2, 5, 3]);"
     "f = reshape(conv2d(reshape(p, shape=[2, 2, 8, 6]), out_channels=3, kernel_size=2),"
     "            shape=[2, 3, 35]);"
     "global_avg_pool(conv1d(tanh(f), out_channels=2, kernel_size=2))"},
};

// More rows, for the paths that only the CPU has.
static const char *const cpu_paths[][2] = {
    // Winograd's larger tiles: with slices of the channels, dilated, along one axis, and with 5
    // taps.
    {"2, 70, 16, 15", "conv2d(x, out_channels=50, kernel_size=3, padding=1)"},
    {"3, 16, 15, 22", "conv2d(x, out_channels=5, kernel_size=3, padding=[2, 3], dilation=[2, 3])"},
    {"2, 20, 300", "conv1d(x, out_channels=33, kernel_size=3, padding=[16, 0], dilation=8)"},
    {"2, 32, 5, 23", "conv2d(x, out_channels=32, kernel_size=[1, 3], padding=[0, 1])"},
    {"2, 32, 131", "conv1d(x, out_channels=32, kernel_size=5, padding=2)"},
    {"2, 16, 9, 10", "conv2d(x, out_channels=17, kernel_size=5, padding=2)"},
    // Its subkernels, for a stride of 2 or 4.
    {"3, 20, 12, 17", "conv2d(x, out_channels=40, kernel_size=4, stride=2, padding=1)"},
    {"4, 52, 6, 6", "conv_transpose2d(x, out_channels=50, kernel_size=4, stride=2, padding=1)"},
    {"2, 32, 401", "conv1d(x, out_channels=32, kernel_size=12, stride=4, padding=5)"},
    // Sub-pixel convolutions: a layer, and the gradient of a pooled one.
    {"2, 9, 4, 5",
     "conv_transpose2d(x, out_channels=3, kernel_size=[4, 6], stride=[2, 3], padding=[1, 4],"
     "                 output_padding=1)"},
    {"2, 2, 13, 12",
     "max_pool2d(conv2d(x, out_channels=8, kernel_size=4, stride=2, padding=1), kernel_size=2)"},
    // Padding and joining on several threads: short runs, long ones, and few rows.
    {"3, 5, 40, 41", "pad(slice(x, starts=1, ends=99, axes=3, steps=2), pad_width=[1, 2, 3, 0])"},
    {"1, 2, 9001", "concat(pad(x, pad_width=[700, 1]), x, axis=2)"},
    // Slices of the channels in the direct algorithm, in phases too.
    {"1, 150, 5, 6", "conv2d(x, out_channels=140, kernel_size=3, stride=2, padding=1)"},
    // Matmuls: a 1x1 convolution, and a patch embedding.
    {"2, 3, 8, 12",
     "conv2d(tanh(conv2d(x, out_channels=9, kernel_size=[2, 3], stride=[2, 3])), out_channels=5,"
     "       kernel_size=1)"},
    // Groups that share a panel.
    {"2, 32, 8, 7", "conv2d(x, out_channels=32, kernel_size=3, padding=1, groups=8)"},
    {"2, 6, 5, 7", "conv2d(x, out_channels=18, kernel_size=2, stride=2, groups=6)"},
    // Depthwise runs of 3, 5 and 7 taps, two panels, a long sum, several segments, and phases.
    {"2, 19, 9, 11", "conv2d(x, out_channels=19, kernel_size=3, padding=1, groups=19)"},
    {"1, 260, 3, 4", "conv2d(x, out_channels=260, kernel_size=5, padding=2, groups=260)"},
    {"2, 16, 8, 17", "conv2d(x, out_channels=16, kernel_size=7, padding=[3, 1], groups=16)"},
    {"1, 17, 13, 13", "conv2d(x, out_channels=17, kernel_size=[11, 15], padding=7, groups=17)"},
    {"2, 18, 600", "conv1d(x, out_channels=18, kernel_size=9, padding=[8, 0], groups=18)"},
    {"2, 20, 4, 9",
     "max_pool2d(conv_transpose2d(x, out_channels=20, kernel_size=3, stride=[2, 3], dilation=2,"
     "                            groups=20), kernel_size=2)"},
    // Epilogues: of Winograd's tiles, of phases and panels, and of depthwise segments.
    {"3, 16, 7, 6",
     "h = tanh(conv2d(x, out_channels=20, kernel_size=3, padding=1, bias=false));"
     "d = tanh(conv2d(h, out_channels=20, kernel_size=3, padding=1, groups=20, bias=false));"
     "tanh(conv_transpose2d(add(h, d), out_channels=70, kernel_size=2, stride=2, bias=false))"},
    {"2, 16, 601",
     "h = tanh(conv1d(x, out_channels=16, kernel_size=2, bias=false));"
     "tanh(conv1d(h, out_channels=16, kernel_size=3, stride=2, groups=16))"},
};

typedef struct {
  sketch *s;
  fetch_list names;
  size_t first_op;  // Index of the first op of the case that is being added.
} cases;

static void fetch_result_and_gradients(cases *all, oar_value *y) {
  sketch *s = all->s;
  oar_value *xs[16], *gradients[16];
  size_t count = 0;
  const oar_graph *graph = s->b->graph;
  for (size_t i = all->first_op; i < graph->ops.count; i++) {
    const oar_op *op = graph->ops.items[i];
    if (op->def->kind == OAR_KIND_INPUT || op->state) xs[count++] = op->outputs[0];
  }
  oar_value *loss = OAR_OP(s->b, "sum", OAR_INPUTS(OAR_OP(s->b, "sin", OAR_INPUTS(y))));
  oar_gradients(s->b, loss, NULL, xs, count, NULL, 0, gradients);
  assert_ok(oar_builder_take_error(s->b));
  OAR_PUSH(&s->arena, all->names, y->name);
  for (size_t i = 0; i < count; i++) {
    if (gradients[i]) OAR_PUSH(&s->arena, all->names, gradients[i]->name);
  }
  all->first_op = graph->ops.count;
}

static bool results_agree(cases *all, double tolerance) {
  trial reference = trial_start(all->s, oracle);
  const oar_tensor *expected = trial_run(reference, TRAINING, &all->names);
  oar_executor_free(reference.executor);
  bool agrees = true;
  setup_list setups = tested_setups();
  for (const setup *how = setups.items; how < setups.items + setups.count; how++) {
    trial t = trial_start(all->s, *how);
    const oar_tensor *actual = trial_run(t, TRAINING, &all->names);
    for (size_t i = 0; i < all->names.count; i++) {
      oar_phrase what = oar_phrasef("%s with %s", all->names.items[i], setup_phrase(*how).text);
      agrees &= tensors_agree(what.text, actual[i], expected[i], 0,
                              tolerance * (1 + peak_of(expected[i])));
    }
    oar_executor_free(t.executor);
  }
  if (!agrees) print_error("in\n%s", all->s->text.data);
  return agrees;
}

// Compares the results, and frees the sketch.
static bool agrees_with_oracle(cases *all, double tolerance) {
  bool agrees = results_agree(all, tolerance);
  sketch_free(all->s);
  return agrees;
}

static cases cases_of(oar_dtype dtype) {
  cases all = {sketch_of("")};
  all.s->dtype = dtype;
  return all;
}

static void assert_paths_agree(const char *const (*rows)[2], size_t count) {
  for (size_t i = 0; i < count; i++) {
    cases all = cases_of(OAR_FLOAT32);
    fetch_result_and_gradients(&all, sketch_add(all.s, "x = T<%s>; %s", rows[i][0], rows[i][1]));
    assert_true(agrees_with_oracle(&all, 1e-5));
  }
}

TEST(each_path_through_the_kernels_agrees) {
  assert_paths_agree(paths, OAR_COUNT(paths));
  if (testing_cpu()) assert_paths_agree(cpu_paths, OAR_COUNT(cpu_paths));
}

TEST(avx2_on_one_thread_gives_the_bits_of_avx512_on_two) {
  enum { AVX2 = 1, AVX512 = 2 };
  if (!testing_cpu()) skip();
  const setup_list setups = tested_setups();
  for (size_t i = 0; i < OAR_COUNT(cpu_paths); i++) {
    cases all = cases_of(OAR_FLOAT32);
    fetch_result_and_gradients(
        &all, sketch_add(all.s, "x = T<%s>; %s", cpu_paths[i][0], cpu_paths[i][1]));
    trial narrow = trial_start(all.s, setups.items[AVX2]);
    const oar_tensor *expected = trial_run(narrow, TRAINING, &all.names);
    trial wide = trial_start(all.s, setups.items[AVX512]);
    const oar_tensor *actual = trial_run(wide, TRAINING, &all.names);
    for (size_t k = 0; k < all.names.count; k++) {
      assert_true(tensors_agree(cpu_paths[i][1], actual[k], expected[k], 0, 0));
    }
    oar_executor_free(narrow.executor);
    trial_end(wide);
  }
}

// Padding, the gaps of a stride and Winograd's differences must not turn an infinity into NaN.
TEST(an_infinity_reaches_only_the_sums_that_it_is_a_term_of) {
  // The shapes of x, w and y, and the call that gives y.
  static const char *const layers[][4] = {
      {"2, 16, 3, 5", "16, 16, 3, 3", "2, 16, 3, 5", "conv2d(x, w, padding=1)"},
      {"2, 2, 5, 4", "9, 2, 3, 2", "2, 9, 3, 2",
       "conv2d(x, w, stride=2, padding=[2, 1], dilation=2)"},
      {"1, 3, 4, 4", "3, 1, 3, 3", "1, 3, 4, 4", "conv2d(x, w, padding=1, groups=3)"},
      {"2, 2, 3, 3", "2, 8, 3, 3", "2, 8, 7, 7", "conv_transpose2d(x, w, stride=2)"},
      {"1, 16, 4, 4", "16, 16, 3, 3", "1, 16, 2, 2",
       "max_pool2d(conv2d(x, w, padding=1), kernel_size=2)"},
      // The CPU's runs of taps, shared panels, subkernels and slices.
      {"1, 16, 3, 5", "16, 1, 5, 5", "1, 16, 3, 5", "conv2d(x, w, padding=2, groups=16)"},
      {"2, 32, 6, 6", "32, 32, 4, 4", "2, 32, 12, 12",
       "conv_transpose2d(x, w, stride=2, padding=1)"},
      {"2, 16, 4, 4", "16, 4, 3, 3", "2, 16, 4, 4", "conv2d(x, w, padding=1, groups=4)"},
      {"1, 4, 3, 3", "6, 2, 2, 2", "1, 6, 2, 2", "conv2d(x, w, stride=2, padding=1, groups=2)"},
      {"2, 66, 8, 8", "50, 66, 3, 3", "2, 50, 8, 8", "conv2d(x, w, padding=1)"},
  };
  enum { CPU_LAYERS = 5 };  // The last rows, which other devices skip.
  for (size_t i = 0; i < OAR_COUNT(layers) - (testing_cpu() ? 0 : CPU_LAYERS); i++) {
    cases all = cases_of(OAR_FLOAT32);
    sketch_add(all.s, "x = <%s>; w = <%s>; g = <%s>; y = %s; gradients(sum(multiply(y, g)), x, w)",
               layers[i][0], layers[i][1], layers[i][2], layers[i][3]);
    all.names = (fetch_list){(const char *[]){"y", "x@grad", "w@grad"}, 3};
    OAR_EACH (feed, all.s->feeds) {
      float *first = (float *)feed->data, finite = *first;
      *first = INFINITY;
      assert_true(results_agree(&all, 1e-5));
      *first = finite;
    }
    sketch_free(all.s);
  }
}

static int pick(sketch *s, int least, int most) {
  return least + (int)testing_below(&s->random, most - least + 1);
}

static int pick_channels(sketch *s) {
  static const int counts[] = {1, 1, 2, 3, 9, 16, 17};
  return counts[testing_below(&s->random, OAR_COUNT(counts))];
}

// Arguments are drawn one at a time, since C leaves their order open.
static oar_phrase pick_list(sketch *s, int count, int least, int most) {
  oar_phrase list = oar_phrasef("%d", pick(s, least, most));
  while (--count) list = oar_phrasef("%s, %d", list.text, pick(s, least, most));
  return list;
}

static oar_phrase random_windows(sketch *s, int axes, int most_padding, bool dilates) {
  oar_phrase kernel_size = pick_list(s, axes, 1, 4), stride = pick_list(s, axes, 1, 3);
  oar_phrase padding = pick_list(s, 2 * axes, 0, most_padding), dilation = pick_list(s, axes, 1, 2);
  oar_phrase text = oar_phrasef("kernel_size=[%s], stride=[%s], padding=[%s]", kernel_size.text,
                                stride.text, padding.text);
  return dilates ? oar_phrasef("%s, dilation=[%s]", text.text, dilation.text) : text;
}

static const char *random_layers(sketch *s) {
  int axes = pick(s, 0, 3) ? 2 : 1, groups = pick(s, 0, 2) ? 1 : pick(s, 2, 3);
  int images = pick(s, 1, 3), inputs = groups * pick_channels(s),
      outputs = groups * pick_channels(s);
  if (!pick(s, 0, 5)) inputs = outputs = groups = 1 + pick_channels(s);  // Depthwise.
  oar_phrase sizes = pick_list(s, axes, 1, axes == 1 ? 300 : 11);
  oar_phrase x = oar_phrasef("T<%d, %d, %s>", images, inputs, sizes.text);
  if (!pick(s, 0, 3)) {
    // The pooling makes x channels-last, which lets the padding fold into the convolution.
    x = oar_phrasef("pad(avg_pool%dd(%s, kernel_size=1), pad_width=[%s])", axes, x.text,
                    pick_list(s, 2 * axes, 0, 2).text);
  }
  oar_phrase windows = random_windows(s, axes, 3, true);
  if (!pick(s, 0, 2))
    windows = oar_phrasef("kernel_size=3, padding=[%s]", pick_list(s, 2 * axes, 0, 3).text);
  const char *text = oar_arena_printf(&s->arena, "conv%s%dd(%s, out_channels=%d, groups=%d, %s)",
                                      pick(s, 0, 2) ? "" : "_transpose", axes, x.text, outputs,
                                      groups, windows.text);
  if (!pick(s, 0, 3)) {
    const oar_phrase crop = pick_list(s, 2 * axes, -1, 0);
    text = oar_arena_printf(&s->arena, "pad(%s, pad_width=[%s])", text, crop.text);
  }
  if (!pick(s, 0, 2)) text = oar_arena_printf(&s->arena, "tanh(%s)", text);
  int pooling = pick(s, 0, 4);
  if (pooling < 2) return text;
  windows = pooling == 2 ? oar_phrasef("kernel_size=[%s]", pick_list(s, axes, 1, 3).text)
                         : random_windows(s, axes, 1, pooling == 3);
  return oar_arena_printf(&s->arena, "%s_pool%dd(%s, %s, ceil_mode=%s)",
                          pooling == 4 ? "avg" : "max", axes, text, windows.text,
                          pick(s, 0, 2) ? "false" : "true");
}

TEST(random_geometries_agree) {
  int64_t first = env_int_or("OARLOCK_TEST_SEED", 0), failures = 0, tried = 0;
  int64_t count = env_int_or("OARLOCK_TEST_GRAPHS", 600) / 4;
  for (int64_t seed = first; seed < first + count; seed++) {
    cases all = cases_of(OAR_FLOAT64);
    all.s->random = (uint64_t)seed;
    oar_error *error =
        sketch_try(all.s, oar_arena_printf(&all.s->arena, "y = %s", random_layers(all.s)));
    if (error) {  // The windows do not fit.
      oar_error_free(error);
      sketch_free(all.s);
      continue;
    }
    oar_value *y;
    assert_ok(oar_program_find(all.s->program, "y", &y));
    fetch_result_and_gradients(&all, y);
    tried++;
    if (agrees_with_oracle(&all, 1e-12)) continue;
    print_error("OARLOCK_TEST_SEED=%" PRId64 " reproduces this failure.\n", seed);
    failures++;
  }
  assert_int_equal(failures, 0);
  assert_true(tried >= count / 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_path_through_the_kernels_agrees),
      cmocka_unit_test(avx2_on_one_thread_gives_the_bits_of_avx512_on_two),
      cmocka_unit_test(an_infinity_reaches_only_the_sums_that_it_is_a_term_of),
      cmocka_unit_test(random_geometries_agree),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
