// Checks which work the passes move out of loops, and which they leave there.
// tests/executor/loop_passes_test.c checks that they change no result.
#include <string.h>

#include "ops/primitive/loop.h"
#include "tests/passes/planned_sketch.h"

static bool is_listed(const oar_op *op) {
  oar_op_kind kind = op->def->kind;
  bool is_exp = strcmp(op->def->type, "exp") == 0;
  return is_exp || kind == OAR_KIND_MATMUL || kind == OAR_KIND_GATHER ||
         kind == OAR_KIND_SCATTER_ADD || kind == OAR_KIND_WINDOW || kind == OAR_KIND_LOOP;
}

static void append_outline(oar_op *const *ops, size_t count, oar_text *text) {
  const char *space = "";
  for (size_t i = 0; i < count; i++) {
    if (!is_listed(ops[i])) continue;
    const char *name = ops[i]->def->kind == OAR_KIND_WINDOW ? "window" : ops[i]->def->type;
    oar_text_printf(text, "%s%s", space, oar_is_loop(ops[i]) ? "{" : name);
    space = " ";
    if (!oar_is_loop(ops[i])) continue;
    const oar_subgraph *body = oar_loop_body(ops[i]);
    append_outline(body->ops.items, body->ops.count, text);
    oar_text_printf(text, "}");
  }
}

// Lists a training step's matmuls, gathers, scatters, window ops and exps, with each loop's body in
// braces.
static oar_phrase outline(const char *text) {
  planned_sketch planned = plan_sketch(text, TRAINING, fusing_target);
  const oar_graph *graph = planned.plan->schedule.graph;
  oar_text listing = {0};
  append_outline(graph->ops.items, graph->ops.count, &listing);
  const oar_phrase result = oar_phrasef("%s", listing.size ? listing.data : "");
  oar_text_free(&listing);
  planned_sketch_free(planned);
  return result;
}

#define assert_outline(source, expected) assert_string_equal(outline(source).text, expected)

// Says how many values the step's first loop carries, scans and stacks.
static oar_phrase signature(const char *text) {
  planned_sketch planned = plan_sketch(text, TRAINING, fusing_target);
  oar_phrase result = {"no loop"};
  OAR_EACH (op, planned.plan->schedule.graph->ops) {
    if (!oar_is_loop(*op)) continue;
    const oar_loop loop = oar_loop_of(*op);
    result = oar_phrasef("carries %zu, scans %zu, stacks %zu", loop.carried.count,
                         loop.scanned.count, (*op)->output_count - loop.carried.count);
    break;
  }
  planned_sketch_free(planned);
  return result;
}

TEST(a_loop_copies_nothing_that_is_at_hand) {
  assert_string_equal(
      signature("xs = <9, 4>; c = <4>;"
                "s = scan(<4>, c, xs, xs, broadcast_to(c, shape=[9, 4]), carried=2, scanned=3,"
                "  body={h, k, x, z, r -> n = add(multiply(h, x), multiply(z, add(k, r)));"
                "  n, k, n, n, x, k});"
                "y = add(add(s:2, s:3), add(s:4, s:5))")
          .text,
      "carries 1, scans 1, stacks 1");
}

TEST(a_cheap_residual_is_not_stacked) {
  // The gradient reads h, n and h - n.
  assert_string_equal(signature("w = parameter <4>;"
                                "y = scan(<4>, <9>, body={h, x -> n = tanh(multiply(h, w));"
                                "  multiply(subtract(h, n), n)}); sgd(sum(y))")
                          .text,
                      "carries 1, scans 0, stacks 2");
}

TEST(only_short_elementwise_loops_on_large_tensors_are_unrolled) {
  assert_outline("y = scan(<65536>, <3>, body={h, x -> exp(h)})", "exp exp exp");
  assert_outline("y = scan(<256>, <3>, body={h, x -> exp(h)})", "{exp}");
  assert_outline("y = scan(<65536>, <300>, body={h, x -> exp(h)})", "{exp}");
  assert_outline("w = <256, 256>; y = scan(w, <3>, body={h, x -> matmul(h, w)})", "{matmul}");
}

TEST(a_half_weight_is_widened_and_transposed_once) {
  static const char *const loops[] = {
      "scan(float16<2, 32>, <9>, body={h, x -> matmul(h, transpose(w))})",
      "while(float16<2, 32>, max_iterations=9, condition={h -> less(sum(h), 1)},"
      "      body={h -> matmul(h, transpose(w))})"};
  for (size_t i = 0; i < OAR_COUNT(loops); i++) {
    const oar_phrase text = oar_phrasef("w = float16<32, 32>; y = %s", loops[i]);
    planned_sketch planned = plan_sketch(text.text, INFERENCE, fusing_target);
    size_t loops_seen = 0;
    OAR_EACH (op, planned.plan->schedule.graph->ops) {
      if (!oar_is_loop(*op) || oar_loop_of(*op).length == 1) continue;  // That is the guard.
      loops_seen++;
      OAR_EACH (inner, oar_loop_body(*op)->ops) {
        assert_true(oar_element_count(&(*inner)->outputs[0]->type) <= 2L * 32);
      }
    }
    assert_int_equal(loops_seen, 1);
    planned_sketch_free(planned);
  }
}

TEST(invariants_are_computed_once_and_only_if_the_loop_runs) {
  assert_outline("w = <2000>; y = scan(<2000>, <9>, body={h, x -> multiply(h, exp(w))})", "exp {}");
  assert_outline(
      "w = <2000>; y = while(<2000>, max_iterations=9, condition={h -> less(sum(h), 1)},"
      "                      body={h -> multiply(h, exp(w))})",
      "{exp} {}");
  assert_outline("w = <2000>; y = if(bool 1, then_branch={-> exp(w)}, else_branch={-> w})",
                 "{exp}");
}

TEST(only_the_recurrent_matmuls_stay_in_an_rnn) {
  // Forward, the input's projection. Backward, the gradients of the input and of both weights.
  assert_outline(
      "u = parameter <8, 16>; w = parameter <16, 16>;"
      "y = scan(<4, 16>, parameter <9, 4, 8>, body={h, x -> tanh(add(matmul(x, u), matmul(h, "
      "w)))});"
      "sgd(sum(y))",
      "matmul {matmul} {matmul} matmul matmul matmul");
}

TEST(a_recurrent_layer_runs_forward_once_with_one_matmul_in_each_iteration) {
  assert_outline("y = lstm(<9, 4, 16>, hidden_size=16); sgd(mean(square(y)))",
                 "matmul {matmul exp exp exp} {matmul} matmul matmul");
}

TEST(on_the_cpu_a_small_weight_stays_with_its_many_rows) {
  assert_outline(
      "u = parameter <8, 16>;"
      "y = scan(<256, 16>, <9, 256, 8>, body={h, x -> tanh(add(matmul(x, u), h))}); sgd(sum(y))",
      "{matmul} {matmul}");
}

TEST(an_embedding_is_one_gather_and_its_gradient_one_scatter) {
  assert_outline(
      "e = parameter <1000, 16>;"
      "y = scan(<4, 16>, int64<9, 4> 0, body={h, i -> tanh(add(h, gather(e, i)))});"
      "gradients(sum(y), e); adam(sum(y))",
      "gather {} {} scatter_add");
}

TEST(a_scan_that_saves_memory_keeps_its_work) {
  assert_outline(
      "k = <8, 4096>; v = <4096, 8>;"
      "y = scan(<9, 16, 8>, carried=0, body={q -> matmul(exp(matmul(q, k)), v)})",
      "{matmul exp matmul}");
  // The gradient of a region that is recomputed stacks nothing for its weights' gradients.
  assert_outline(
      "u = parameter <16, 16>;"
      "y = scan(<4, 16>, <9>, body={h, x -> recompute(tanh(matmul(h, u)), h)}); sgd(sum(y))",
      "{matmul} {matmul matmul matmul}");
}

TEST(a_body_fuses_max_pooling_and_carries_its_images_channels_last) {
  planned_sketch planned = plan_sketch(
      "y = scan(<2, 3, 8, 8>, <9>, body={h, x ->"
      "  relu(max_pool2d(conv2d(h, out_channels=3, kernel_size=3, padding=5), kernel_size=2))})",
      INFERENCE, fusing_target);
  size_t windows = 0;
  OAR_EACH (op, planned.plan->schedule.graph->ops) {
    if (!oar_is_loop(*op)) continue;
    OAR_EACH (inner, oar_loop_body(*op)->ops) {
      assert_int_not_equal((*inner)->def->kind, OAR_KIND_TRANSPOSE);
      windows += (*inner)->def->kind == OAR_KIND_WINDOW ? 1 : 0;
    }
  }
  assert_int_equal(windows, 1);
  planned_sketch_free(planned);
}

TEST(a_reverse_loop_reads_the_positions_of_the_maxima) {
  // Each loop has one convolution, which pools or unpools as it goes.
  const oar_phrase listing = outline(
      "y = scan(<8, 4, 4, 4>, <9, 8, 3, 8, 8>, body={h, x -> multiply(h,"
      "  max_pool2d(conv2d(x, out_channels=4, kernel_size=3, padding=1), kernel_size=2))});"
      "sgd(sum(y))");
  assert_string_equal(listing.text, "{window} {window}");
}

// An analysis that started afresh for each sweep of an outer body would never finish.
TEST(a_deep_nest_of_loops_is_planned) {
  enum { DEPTH = 40 };
  oar_text text = {0};
  oar_text_printf(&text, "x = 1; y = ");
  for (int i = 0; i < DEPTH; i++) {
    oar_text_printf(&text, "while(x, max_iterations=3, condition={x -> less(x, 9)}, body={x -> ");
  }
  oar_text_printf(&text, "add(x, x)");
  for (int i = 0; i < DEPTH; i++) oar_text_printf(&text, "})");
  assert_string_equal(signature(text.data).text, "carries 3, scans 0, stacks 0");
  oar_text_free(&text);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_loop_copies_nothing_that_is_at_hand),
      cmocka_unit_test(a_cheap_residual_is_not_stacked),
      cmocka_unit_test(only_short_elementwise_loops_on_large_tensors_are_unrolled),
      cmocka_unit_test(a_half_weight_is_widened_and_transposed_once),
      cmocka_unit_test(invariants_are_computed_once_and_only_if_the_loop_runs),
      cmocka_unit_test(only_the_recurrent_matmuls_stay_in_an_rnn),
      cmocka_unit_test(a_recurrent_layer_runs_forward_once_with_one_matmul_in_each_iteration),
      cmocka_unit_test(on_the_cpu_a_small_weight_stays_with_its_many_rows),
      cmocka_unit_test(an_embedding_is_one_gather_and_its_gradient_one_scatter),
      cmocka_unit_test(a_scan_that_saves_memory_keeps_its_work),
      cmocka_unit_test(a_body_fuses_max_pooling_and_carries_its_images_channels_last),
      cmocka_unit_test(a_reverse_loop_reads_the_positions_of_the_maxima),
      cmocka_unit_test(a_deep_nest_of_loops_is_planned),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
