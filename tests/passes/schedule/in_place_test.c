// Checks that scatters and gathers move only their rows. tests/executor checks the results.
#include <stdlib.h>

#include "passes/print/cost.h"
#include "tests/passes/planned_sketch.h"

enum { TABLE_BYTES = sizeof(float) * 4096 * 16 };

// Plans a step that can read the state s, the indices i, the rows u and the bool c.
static planned_sketch plan(const char *text) {
  oar_text whole = {0};
  oar_text_printf(&whole, "s = buffer <4096, 16> 0; i = int64[1, 2]; u = <2, 16>; c = bool 1; %s",
                  text);
  planned_sketch planned = plan_sketch(whole.data, TRAINING, fusing_target);
  oar_text_free(&whole);
  return planned;
}

// Asserts how many whole tables a step reads or writes, and how many its arena holds.
static void assert_tables(const char *text, int moved, int held) {
  planned_sketch planned = plan(text);
  const oar_schedule *schedule = &planned.plan->schedule;
  int actually_moved = (int)(oar_cost_of_waves(&schedule->waves).bytes / TABLE_BYTES);
  int actually_held = (int)(schedule->arena_bytes / TABLE_BYTES);
  if (actually_moved != moved || actually_held != held) {
    fail_msg("%s: moves %d tables and holds %d", text, actually_moved, actually_held);
  }
  planned_sketch_free(planned);
}

TEST(a_chain_of_scatters_uses_one_buffer) {
  oar_text text = {0};
  oar_text_printf(&text, "x0 = sin(s);");
  for (int k = 0; k < 200; k++) {
    // The old value is also read after the scatter into it.
    oar_text_printf(&text, "x%d = scatter(x%d, i, u); u%d = gather(x%d, i);", k + 1, k, k, k);
  }
  oar_text_printf(&text, "y = add_n(gather(x200, i), u0, u99, u199)");
  assert_tables(text.data, 2, 1);
  oar_text_free(&text);
}

TEST(a_carried_value_is_written_in_place_through_loops_and_branches) {
  static const char *const bodies[] = {
      "dynamic_update_slice(x, gather(x, i), at)",
      "scan(x, int64<9>~0:9, body={z, k -> dynamic_update_slice(z, gather(z, i), add(at, k))})",
      "if(greater(at, 3), then_branch={-> scatter(x, i, u)}, else_branch={-> x})",
      ("if(greater(at, 3), then_branch={-> dynamic_update_slice(x, u, at)},"
       "   else_branch={-> scatter_add(x, i, u)})"),
  };
  for (size_t k = 0; k < OAR_COUNT(bodies); k++) {
    oar_text text = {0};
    oar_text_printf(&text, "y = gather(scan(sin(s), int64<20>~0:9, body={x, at -> %s}), i)",
                    bodies[k]);
    assert_tables(text.data, 2, 1);
    oar_text_free(&text);
  }
}

TEST(a_state_is_written_in_place) {
  static const char *const steps[] = {
      "update(s, scatter_add(scatter(s, i, u), i, u)); y = gather(s, i)",
      "update(s, reshape(scatter(reshape(s, shape=[-1]), i, <2>), shape=[-1, 16])); y = sum(u)",
      ("h = buffer bfloat16<8192, 16> 0; new = scatter_add(h, i, bfloat16<2, 16>);"
       "update(h, new); y = gather(new, i)"),
      "new = scatter(s, i, u); update(s, new); y = add(gather(new, i), gather(s, i))",
      "new = scatter_add(s, i, u); update(s, where(c, new, s)); y = gather(new, i)",
      "update(s, if(c, then_branch={-> scatter(s, i, sin(u))}, else_branch={-> s})); y = sum(u)",
      ("update(s, if(c, then_branch={-> scatter(s, i, u)}, else_branch={-> scatter_add(s, i, u)}));"
       "y = sum(u)"),
  };
  for (size_t k = 0; k < OAR_COUNT(steps); k++) assert_tables(steps[k], 0, 0);
}

TEST(only_a_write_that_the_step_reads_needs_an_undo) {
  planned_sketch late = plan("update(s, scatter(s, i, u)); y = gather(s, i)");
  planned_sketch early = plan("new = scatter(s, i, u); update(s, new); y = gather(new, i)");
  assert_int_equal(late.plan->schedule.early_writes.count, 0);
  assert_int_equal(early.plan->schedule.early_writes.count, 1);
  planned_sketch_free(late);
  planned_sketch_free(early);
}

TEST(a_loop_that_only_writes_a_state_copies_nothing) {
  assert_tables(
      "update(s, scan(s, int64<20>~0:9, body={x, at -> dynamic_update_slice(x, u, at)}));"
      "y = sum(u)",
      0, 0);
}

TEST(a_state_that_a_loop_reads_and_writes_is_copied_once_each_way) {
  assert_tables(
      "update(s, scan(s, int64<20>~0:9,"
      "  body={x, at -> dynamic_update_slice(x, add(u, gather(x, i)), at)}));"
      "y = sum(u)",
      4, 1);
}

TEST(a_gather_does_not_copy_a_view) {
  assert_tables("y = gather(transpose(s), i, axis=1)", 0, 0);
  assert_tables("y = dynamic_slice(slice(s, starts=1, ends=16, axes=1), int64 7, size=2)", 0, 0);
  assert_tables(
      "t = flip(s); y = scan(i, <20>, body={at, x -> cast(sum(gather(t, at), axis=1), "
      "dtype=int64)})",
      0, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_chain_of_scatters_uses_one_buffer),
      cmocka_unit_test(a_carried_value_is_written_in_place_through_loops_and_branches),
      cmocka_unit_test(a_state_is_written_in_place),
      cmocka_unit_test(only_a_write_that_the_step_reads_needs_an_undo),
      cmocka_unit_test(a_loop_that_only_writes_a_state_copies_nothing),
      cmocka_unit_test(a_state_that_a_loop_reads_and_writes_is_copied_once_each_way),
      cmocka_unit_test(a_gather_does_not_copy_a_view),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
