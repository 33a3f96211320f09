// Plants one bug at a time in a valid schedule, and expects the verifier to name it. Every test of
// the executor runs the verifier too, which shows that it accepts valid schedules.
#include "passes/schedule/verify.h"

#include <stdlib.h>

#include "executor/cpu/cpu.h"
#include "executor/plan.h"
#include "passes/program/complete_graph.h"
#include "tests/sketch/trial.h"

typedef struct {
  sketch *s;
  oar_graph *complete;
  oar_plan *plan;
  oar_schedule *schedule;
} fixture;

// A training step with matmuls, a gather, a check, reductions and updates.
static int plan_a_step(void **state) {
  static fixture f;
  f.s = sketch_of(
      "h = embedding(int64<8>~0:5, num_embeddings=5, embedding_dim=16);"
      "y = cross_entropy(linear(relu(linear(h, units=16)), units=4), int64<8>~0:4); sgd(y)");
  const oar_call call = {.training = true,
                         .feeds = f.s->feeds.items,
                         .feed_count = f.s->feeds.count,
                         .fetches = &(oar_fetch){.name = "y"},
                         .fetch_count = 1,
                         .all_updates = true};
  const oar_target target = oar_cpu.target(true);
  assert_ok(oar_complete_graph(f.s->program, &f.s->arena, &f.complete));
  assert_ok(oar_plan_create(f.complete, &call, &target, true, &f.plan));
  f.schedule = &f.plan->schedule;
  *state = &f;
  return 0;
}

static int free_the_plan(void **state) {
  fixture *f = *state;
  oar_plan_free(f->plan);
  oar_graph_free(f->complete);
  sketch_free(f->s);
  return 0;
}

static void assert_refused(const fixture *f, const char *problem) {
  assert_fails(oar_verify_schedule(f->schedule), problem);
}

static oar_kernel *first_kernel(const fixture *f, oar_kernel_kind kind) {
  OAR_EACH (wave, f->schedule->waves) {
    for (size_t i = 0; i < wave->count; i++) {
      if (wave->kernels[i].kind == kind) return &wave->kernels[i];
    }
  }
  abort();
}

static oar_instruction *epilogue_instruction(const fixture *f, oar_opcode opcode) {
  OAR_EACH (instruction, first_kernel(f, OAR_KERNEL_MATMUL)->matmul.epilogue.code) {
    if (instruction->opcode == opcode) return instruction;
  }
  abort();
}

static oar_kernel *first_update(const fixture *f) {
  OAR_EACH (wave, f->schedule->waves) {
    if (oar_kernel_commits(wave->kernels)) return wave->kernels;
  }
  abort();
}

static oar_kernel *last_kernel(const fixture *f) {
  const oar_wave *wave = &f->schedule->waves.items[f->schedule->waves.count - 1];
  return &wave->kernels[wave->count - 1];
}

static oar_buffer *state_written_by(const oar_kernel *kernel) {
  OAR_EACH (output, kernel->outputs) {
    if ((*output)->role == OAR_BUFFER_STATE) return *output;
  }
  abort();
}

static void a_temporary_that_nothing_writes(void **state) {
  first_kernel(*state, OAR_KERNEL_GATHER)->outputs.count = 0;
  assert_refused(*state, "read before it is written");
}

static void a_live_range_that_ends_early(void **state) {
  oar_buffer *rows = first_kernel(*state, OAR_KERNEL_GATHER)->indexing.result;
  rows->last_wave = rows->first_wave;
  assert_refused(*state, "outside its live range");
}

static void two_live_buffers_in_one_place(void **state) {
  const oar_kernel *matmul = first_kernel(*state, OAR_KERNEL_MATMUL);
  matmul->outputs.items[0]->offset = matmul->matmul.left.buffer->offset;
  assert_refused(*state, "overlap while both are live");
}

static void an_arena_that_is_too_small(void **state) {
  const fixture *f = *state;
  f->schedule->arena_bytes -= OAR_BUFFER_ALIGNMENT;
  assert_refused(f, "outside the arena");
}

static void a_load_past_the_end(void **state) {
  epilogue_instruction(*state, OAR_DO_LOAD)->operand.view.offset++;
  assert_refused(*state, "reaches outside its buffer");
}

static void an_argument_from_a_later_instruction(void **state) {
  epilogue_instruction(*state, OAR_DO_MAP)->arguments[0] = 99;
  assert_refused(*state, "not an earlier instruction");
}

static void a_matmul_whose_shapes_disagree(void **state) {
  first_kernel(*state, OAR_KERNEL_MATMUL)->matmul.epilogue.rows--;
  assert_refused(*state, "differ in shape");
}

static void an_epilogue_that_the_target_lacks(void **state) {
  const fixture *f = *state;
  f->schedule->target.fusion.matmul_epilogues = false;
  assert_refused(f, "which the target cannot run");
}

static void an_update_that_is_not_marked(void **state) {
  ((oar_fused_body *)oar_kernel_body(first_update(*state)))->commits = false;
  assert_refused(*state, "not marked");
}

static void a_read_of_a_state_after_its_update(void **state) {
  const fixture *f = *state;
  oar_buffer *updated = state_written_by(first_update(f));
  updated->last_wave = f->schedule->waves.count;
  last_kernel(f)->inputs.items[0] = updated;
  assert_refused(f, "read after its update");
}

static void a_check_after_an_update(void **state) {
  const fixture *f = *state;
  oar_wave *last = &f->schedule->waves.items[f->schedule->waves.count - 1];
  *last = (oar_wave){.kernels = first_kernel(f, OAR_KERNEL_GATHER), .count = 1};
  assert_refused(*state, "can fail after state has been written");
}

#define PLANTED(bug) cmocka_unit_test_setup_teardown(bug, plan_a_step, free_the_plan)

int main(void) {
  const struct CMUnitTest tests[] = {
      PLANTED(a_temporary_that_nothing_writes),
      PLANTED(a_live_range_that_ends_early),
      PLANTED(two_live_buffers_in_one_place),
      PLANTED(an_arena_that_is_too_small),
      PLANTED(a_load_past_the_end),
      PLANTED(an_argument_from_a_later_instruction),
      PLANTED(a_matmul_whose_shapes_disagree),
      PLANTED(an_epilogue_that_the_target_lacks),
      PLANTED(an_update_that_is_not_marked),
      PLANTED(a_read_of_a_state_after_its_update),
      PLANTED(a_check_after_an_update),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
