// Plants one bug at a time in a valid schedule, and expects the verifier to name it. Every test of
// the executor runs the verifier too, which shows that it accepts valid schedules.
#include "passes/schedule/verify.h"

#include <stdlib.h>
#include <string.h>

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

enum { BATCH = 8 };

// Plans a training step with matmuls, a gather and its scatter, a check, reductions and updates.
static fixture *plan_training(oar_batch_shard shard) {
  static fixture f;
  f.s = sketch_of("");
  f.s->batch_letter = 'b';
  SKETCH_SIZE(f.s, 'b') = BATCH;
  sketch_add(
      f.s,
      "h = embedding(int64<b>~0:5, num_embeddings=5, embedding_dim=16); labels = int64<b>~0:4;"
      "y = cross_entropy(linear(relu(linear(h, units=16)), units=4), labels); sgd(y)");
  const oar_call call = {.training = true,
                         .feeds = f.s->feeds.items,
                         .feed_count = f.s->feeds.count,
                         .fetches = &(oar_fetch){.name = "y"},
                         .fetch_count = 1,
                         .all_updates = true,
                         .shard = shard};
  const oar_target target = oar_cpu.target(true);
  assert_ok(oar_complete_graph(f.s->program, true, &f.s->arena, &f.complete));
  assert_ok(oar_plan_create(f.complete, &call, &target, true, &f.plan));
  f.schedule = &f.plan->schedule;
  return &f;
}

static int plan_a_step(void **state) {
  *state = plan_training((oar_batch_shard){0});
  return 0;
}

// The step of one of two replicas, which has all-reduces too.
static int plan_a_replica(void **state) {
  *state = plan_training(oar_even_batch_shard(BATCH, 0, 2, 1));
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

// The first instruction with an opcode, in any kernel.
static oar_instruction *first_instruction(const fixture *f, oar_opcode opcode) {
  OAR_EACH (wave, f->schedule->waves) {
    for (size_t i = 0; i < wave->count; i++) {
      const oar_fused_body *body = oar_kernel_body(&wave->kernels[i]);
      if (!body) continue;
      OAR_EACH (instruction, body->code) {
        if (instruction->opcode == opcode) return instruction;
      }
    }
  }
  abort();
}

static oar_wave *wave_of(const fixture *f, const oar_kernel *leader) {
  OAR_EACH (wave, f->schedule->waves) {
    if (wave->kernels == leader) return wave;
  }
  abort();
}

static oar_buffer *feed_buffer(const fixture *f, const char *name) {
  OAR_EACH (buffer, f->schedule->buffers) {
    bool is_feed = (*buffer)->role == OAR_BUFFER_FEED;
    if (is_feed && strcmp((*buffer)->value->op->name, name) == 0) return *buffer;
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
  oar_kernel gather = *first_kernel(f, OAR_KERNEL_GATHER);
  gather.inputs.items = (oar_buffer *[]){gather.indexing.x, feed_buffer(f, "labels")};
  *last = (oar_wave){.kernels = &gather, .count = 1};
  assert_refused(*state, "can fail after state has been written");
}

static void a_scatter_of_unchecked_indices_after_an_update(void **state) {
  first_kernel(*state, OAR_KERNEL_SCATTER_ADD)->inputs.items[1] = feed_buffer(*state, "labels");
  assert_refused(*state, "can fail after state has been written");
}

static void an_update_beside_another_reader(void **state) {
  oar_kernel *update = first_update(*state);
  oar_kernel pair[] = {*update, *update};
  pair[0].outputs.count = 0;
  *wave_of(*state, update) = (oar_wave){.kernels = pair, .count = 2};
  assert_refused(*state, "updated while another kernel reads it");
}

static void a_buffer_with_two_writers(void **state) {
  oar_kernel *matmul = first_kernel(*state, OAR_KERNEL_MATMUL);
  matmul->outputs.items[0] = matmul->matmul.left.buffer;
  assert_refused(*state, "written twice");
}

static void a_write_to_a_feed(void **state) {
  const fixture *f = *state;
  oar_buffer *labels = feed_buffer(f, "labels");
  labels->last_wave = f->schedule->waves.count;
  last_kernel(f)->outputs.items[0] = labels;
  assert_refused(f, "a feed or a constant is written");
}

static void a_buffer_that_is_not_listed(void **state) {
  oar_kernel *gather = first_kernel(*state, OAR_KERNEL_GATHER);
  oar_buffer unlisted = *gather->outputs.items[0];
  gather->outputs.items[0] = &unlisted;
  assert_refused(*state, "not in the schedule's list");
}

static void buffers_that_are_listed_out_of_order(void **state) {
  const fixture *f = *state;
  first_kernel(f, OAR_KERNEL_SCATTER_ADD)->indexing.result->first_wave = 0;
  assert_refused(f, "not listed in order of first use");
}

static void a_result_that_is_a_feed(void **state) {
  const fixture *f = *state;
  f->schedule->results.items[0] = feed_buffer(f, "labels");
  assert_refused(f, "result 1: it is not a temporary");
}

static void a_misaligned_buffer(void **state) {
  first_kernel(*state, OAR_KERNEL_GATHER)->indexing.result->offset += sizeof(float);
  assert_refused(*state, "misaligned");
}

static void a_load_of_another_element_type(void **state) {
  epilogue_instruction(*state, OAR_DO_LOAD)->dtype = OAR_INT32;
  assert_refused(*state, "differ in element type");
}

static void an_argument_that_is_a_store(void **state) {
  oar_instruction *load = epilogue_instruction(*state, OAR_DO_LOAD);
  load->opcode = OAR_DO_STORE;
  assert_refused(*state, "an argument has no value");
}

static void a_row_reduction_with_a_value_for_each_element(void **state) {
  first_instruction(*state, OAR_DO_REDUCE_ROW)->per_row = false;
  assert_refused(*state, "mixes per-row and per-element values");
}

static void a_per_row_value_where_no_rows_are_reduced(void **state) {
  epilogue_instruction(*state, OAR_DO_MATMUL)->per_row = true;
  assert_refused(*state, "in a body that reduces no rows");
}

static void a_column_reduction_that_the_body_does_not_declare(void **state) {
  epilogue_instruction(*state, OAR_DO_STORE)->opcode = OAR_DO_REDUCE_COLUMN;
  assert_refused(*state, "does not reduce columns");
}

static void an_epilogue_without_its_matmul(void **state) {
  oar_kernel *kernel = first_kernel(*state, OAR_KERNEL_MATMUL);
  const oar_fused_body epilogue = kernel->matmul.epilogue;
  kernel->kind = OAR_KERNEL_FUSED;
  kernel->fused = epilogue;
  assert_refused(*state, "no matmul's epilogue");
}

static void arithmetic_in_a_half_type(void **state) {
  epilogue_instruction(*state, OAR_DO_MAP)->dtype = OAR_FLOAT16;
  assert_refused(*state, "computes in a half type");
}

static void an_empty_domain(void **state) {
  first_kernel(*state, OAR_KERNEL_FUSED)->fused.rows = 0;
  assert_refused(*state, "its domain is empty");
}

static void a_row_that_is_too_long_for_the_target(void **state) {
  const fixture *f = *state;
  f->schedule->target.fusion.max_reduced_row = 1;
  assert_refused(f, "longer rows than the target can");
}

static void a_matmul_operand_past_the_end(void **state) {
  first_kernel(*state, OAR_KERNEL_MATMUL)->matmul.right.view.offset++;
  assert_refused(*state, "an operand reaches outside its buffer");
}

static void a_gather_that_shares_its_wave(void **state) {
  oar_kernel *gather = first_kernel(*state, OAR_KERNEL_GATHER);
  oar_kernel pair[] = {*gather, *first_kernel(*state, OAR_KERNEL_FUSED)};
  *wave_of(*state, gather) = (oar_wave){.kernels = pair, .count = 2};
  assert_refused(*state, "needs a wave to itself");
}

static void a_sum_away_from_its_input(void **state) {
  first_kernel(*state, OAR_KERNEL_ALL_REDUCE)->outputs.items[0]->offset_in_storage +=
      OAR_BUFFER_ALIGNMENT;
  assert_refused(*state, "not one slice of its bucket");
}

static void two_slices_of_a_bucket_in_one_place(void **state) {
  const fixture *f = *state;
  const oar_kernel *gradients = oar_last_all_reduce(f->schedule);
  size_t first = gradients->outputs.items[0]->offset_in_storage;
  gradients->inputs.items[1]->offset_in_storage = first;
  gradients->outputs.items[1]->offset_in_storage = first;
  assert_refused(f, "the slices of its bucket overlap");
}

static void a_bucket_that_is_too_small(void **state) {
  first_kernel(*state, OAR_KERNEL_ALL_REDUCE)->all_reduce.bucket->bytes -= OAR_BUFFER_ALIGNMENT;
  assert_refused(*state, "has no room");
}

#define PLANTED(bug) cmocka_unit_test_setup_teardown(bug, plan_a_step, free_the_plan)
#define PLANTED_IN_REPLICA(bug) cmocka_unit_test_setup_teardown(bug, plan_a_replica, free_the_plan)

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
      PLANTED(a_scatter_of_unchecked_indices_after_an_update),
      PLANTED(an_update_beside_another_reader),
      PLANTED(a_buffer_with_two_writers),
      PLANTED(a_write_to_a_feed),
      PLANTED(a_buffer_that_is_not_listed),
      PLANTED(buffers_that_are_listed_out_of_order),
      PLANTED(a_result_that_is_a_feed),
      PLANTED(a_misaligned_buffer),
      PLANTED(a_load_of_another_element_type),
      PLANTED(an_argument_that_is_a_store),
      PLANTED(a_row_reduction_with_a_value_for_each_element),
      PLANTED(a_per_row_value_where_no_rows_are_reduced),
      PLANTED(a_column_reduction_that_the_body_does_not_declare),
      PLANTED(an_epilogue_without_its_matmul),
      PLANTED(arithmetic_in_a_half_type),
      PLANTED(an_empty_domain),
      PLANTED(a_row_that_is_too_long_for_the_target),
      PLANTED(a_matmul_operand_past_the_end),
      PLANTED(a_gather_that_shares_its_wave),
      PLANTED_IN_REPLICA(a_sum_away_from_its_input),
      PLANTED_IN_REPLICA(two_slices_of_a_bucket_in_one_place),
      PLANTED_IN_REPLICA(a_bucket_that_is_too_small),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
