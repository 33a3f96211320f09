// Checks that a loop is planned once and moves no more memory than it must. tests/executor checks
// the results.
#include <stdlib.h>

#include "passes/print/cost.h"
#include "tests/passes/planned_sketch.h"

static planned_sketch plan(const char *text) { return plan_sketch(text, INFERENCE, fusing_target); }

static const oar_loop_kernel *first_loop(const oar_wave_list *waves) {
  OAR_EACH (wave, *waves) {
    if (wave->kernels->kind == OAR_KERNEL_LOOP) return &wave->kernels->loop;
  }
  abort();
}

static const oar_loop_kernel *loop_of(planned_sketch planned) {
  return first_loop(&planned.plan->schedule.waves);
}

static size_t double_buffers(const oar_loop_kernel *loop) {
  size_t count = 0;
  OAR_EACH (carry, loop->carries) count += carry->spare != NULL;
  return count;
}

TEST(an_rnns_body_is_one_kernel_at_any_length) {
  static const char format[] =
      "w = <16, 16>; h = scan(<4, 16>, <%d, 4, 16>, body={h, x ->"
      "  next = tanh(add(matmul(h, w), x)); next, next, h}); y = add(h:1, h:2)";
  planned_sketch brief = plan(oar_phrasef(format, 100).text);
  planned_sketch lengthy = plan(oar_phrasef(format, 1000).text);
  assert_int_equal(oar_count_kernels(&loop_of(brief)->waves), 1);
  assert_int_equal(oar_count_kernels(&brief.plan->schedule.waves),
                   oar_count_kernels(&lengthy.plan->schedule.waves));
  assert_int_equal(oar_cost_of_waves(&lengthy.plan->schedule.waves).flops, 1000 * 2 * 4 * 16 * 16);
  planned_sketch_free(brief);
  planned_sketch_free(lengthy);
}

TEST(a_carry_is_double_buffered_only_if_it_must_be) {
  static const struct {
    const char *body;
    size_t double_buffers;
  } cases[] = {
      {"add(a, matmul(x, x)), sin(b)", 0},
      {"tanh(matmul(a, x)), sin(b)", 1},
      {"add(transpose(a), x), sin(b)", 1},
      {"tanh(matmul(a, x)), tanh(matmul(b, x))", 2},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    static const char format[] =
        "c = scan(<8, 8>, <8, 8>, <100, 8, 8>, carried=2, body={a, b, x -> %s}); y = add(c, c:1)";
    planned_sketch planned = plan(oar_phrasef(format, cases[i].body).text);
    assert_int_equal(double_buffers(loop_of(planned)), cases[i].double_buffers);
    planned_sketch_free(planned);
  }
}

TEST(a_value_is_carried_through_a_nest_in_one_buffer) {
  planned_sketch planned = plan(
      "x = exp(<256, 256>); y = scan(x, bool<100>, body={outer, take ->"
      "  if(take, then_branch={-> sin(outer)}, else_branch={-> outer})})");
  const oar_schedule *schedule = &planned.plan->schedule;
  size_t matrix_bytes = sizeof(float) * 256 * 256;
  assert_in_range(schedule->arena_bytes, matrix_bytes, matrix_bytes * 9 / 8);
  // An iteration whose branch is not taken runs only kernels on scalars.
  OAR_EACH (wave, loop_of(planned)->waves) {
    const oar_fused_body *body = oar_kernel_body(wave->kernels);
    assert_true(wave->kernels->kind == OAR_KERNEL_LOOP || body->rows * body->columns == 1);
  }
  planned_sketch_free(planned);
}

TEST(the_gradient_of_a_branch_that_is_not_taken_touches_no_weight) {
  planned_sketch planned = plan_sketch(
      "w = parameter <256, 256>; y = sum(scan(<1, 256>, bool<100>, body={h, take ->"
      "  if(take, then_branch={-> tanh(matmul(h, w))}, else_branch={-> h})})); sgd(y)",
      TRAINING, fusing_target);
  size_t reverse_loops = 0;
  OAR_EACH (outer, planned.plan->schedule.waves) {
    if (outer->kernels->kind != OAR_KERNEL_LOOP || !outer->kernels->loop.reverse) continue;
    reverse_loops++;
    OAR_EACH (wave, outer->kernels->loop.waves) {
      for (size_t i = 0; i < wave->count && wave->kernels->kind != OAR_KERNEL_LOOP; i++) {
        assert_true(oar_kernel_cost(&wave->kernels[i]).bytes < 256 * 256);
      }
    }
  }
  assert_int_equal(reverse_loops, 1);
  planned_sketch_free(planned);
}

TEST(an_initial_value_that_is_read_later_is_not_overwritten) {
  planned_sketch planned = plan(
      "x = cumsum(<256, 256>, axis=0); y = add(x, scan(x, <100>, body={h, u -> sin(add(h, u))}))");
  assert_true(planned.plan->schedule.arena_bytes >= 2 * sizeof(float) * 256 * 256);
  planned_sketch_free(planned);
}

TEST(an_inner_loop_stacks_straight_into_the_outer_row) {
  planned_sketch planned = plan(
      "y = scan(<50, 60, 8>, carried=0, body={rows ->"
      "  inner = scan(constant(value=[0, 0, 0, 0, 0, 0, 0, 0.5]), rows,"
      "               body={h, x -> next = sin(add(h, x)); next, next}); inner:1})");
  size_t result_bytes = sizeof(float) * 50 * 60 * 8;
  assert_in_range(planned.plan->schedule.arena_bytes, result_bytes, result_bytes + 1024);
  planned_sketch_free(planned);
}

TEST(a_transposed_weight_is_packed_before_the_loop) {
  planned_sketch planned = plan(
      "w = transpose(<16, 16>); y = scan(<4, 16>, <100>, body={h, u -> add(matmul(h, w), u)})");
  const oar_kernel *matmul = loop_of(planned)->waves.items[0].kernels;
  assert_int_equal(matmul->kind, OAR_KERNEL_MATMUL);
  assert_int_equal(matmul->matmul.right.view.strides[1], 1);
  planned_sketch_free(planned);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_rnns_body_is_one_kernel_at_any_length),
      cmocka_unit_test(a_carry_is_double_buffered_only_if_it_must_be),
      cmocka_unit_test(a_value_is_carried_through_a_nest_in_one_buffer),
      cmocka_unit_test(the_gradient_of_a_branch_that_is_not_taken_touches_no_weight),
      cmocka_unit_test(an_initial_value_that_is_read_later_is_not_overwritten),
      cmocka_unit_test(an_inner_loop_stacks_straight_into_the_outer_row),
      cmocka_unit_test(a_transposed_weight_is_packed_before_the_loop),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
