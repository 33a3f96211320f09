// Plants one bug at a time in a valid schedule with a loop, and expects the verifier to name it.
#include "passes/schedule/verify.h"
#include "tests/passes/planned_sketch.h"

typedef struct {
  planned_sketch planned;
  oar_kernel *kernel;
  oar_loop_kernel *loop;
  oar_carry *double_buffered, *in_place;
} fixture;

static int plan_a_loop(void **state) {
  static fixture f;
  f.planned = plan_sketch(
      "w = exp(<8, 8>); c = scan(<8, 8>, <8, 8>, <100, 8, 8>, carried=2, body={h, s, x ->"
      "  next = tanh(add(matmul(h, w), x)); total = sin(add(s, next)); next, total, cos(total)});"
      "y = add(c:2, add(c, c:1))",
      INFERENCE, fusing_target);
  OAR_EACH (wave, f.planned.plan->schedule.waves) {
    if (wave->kernels->kind == OAR_KERNEL_LOOP) f.kernel = wave->kernels;
  }
  f.loop = &f.kernel->loop;
  OAR_EACH (carry, f.loop->carries) *(carry->spare ? &f.double_buffered : &f.in_place) = carry;
  *state = &f;
  return 0;
}

static int free_the_plan(void **state) {
  planned_sketch_free(((fixture *)*state)->planned);
  return 0;
}

static void assert_refused(const fixture *f, const char *problem) {
  assert_fails(oar_verify_schedule(&f->planned.plan->schedule), problem);
}

static oar_kernel *body_of(const fixture *f) { return f->loop->waves.items[0].kernels; }

static oar_buffer *weight_of(const fixture *f) { return body_of(f)->matmul.right.buffer; }

static void a_row_past_the_end(void **state) {
  const fixture *f = *state;
  f->loop->scanned.items[0]->offset_in_storage += sizeof(float);
  assert_refused(f, "a row reaches outside its buffer");
}

static void stacked_rows_that_overlap(void **state) {
  const fixture *f = *state;
  f->loop->stacked.items[0]->row_stride /= 2;
  assert_refused(f, "stacked rows are not dense");
}

static void a_row_that_the_loop_does_not_move(void **state) {
  const fixture *f = *state;
  f->loop->moving.count = 0;
  assert_refused(f, "no loop moves a buffer");
}

static void a_double_buffer_that_does_not_alternate(void **state) {
  const fixture *f = *state;
  f->double_buffered->next->odd_storage = f->double_buffered->spare;
  assert_refused(f, "not where the next iteration reads it");
}

static void a_carried_output_away_from_its_initial_value(void **state) {
  const fixture *f = *state;
  f->in_place->last->storage = weight_of(f);
  assert_refused(f, "does not lie over its initial value");
}

static void an_invariant_that_a_carry_overwrites(void **state) {
  const fixture *f = *state;
  f->kernel->inputs.items[f->kernel->inputs.count - 1] = f->in_place->last->storage;
  assert_refused(f, "after another has been written over it");
}

static void an_invariant_that_dies_within_the_loop(void **state) {
  const fixture *f = *state;
  weight_of(f)->last_wave = f->loop->last_wave - 1;
  assert_refused(f, "outside its live range");
}

static void a_matmul_operand_that_is_updated_in_place(void **state) {
  const fixture *f = *state;
  body_of(f)->matmul.left.buffer = f->in_place->current;
  assert_refused(f, "stores over an operand of its matmul");
}

static void a_load_in_place_of_other_elements(void **state) {
  const fixture *f = *state;
  OAR_EACH (instruction, oar_kernel_body(body_of(f))->code) {
    if (instruction->operand.buffer == f->in_place->current)
      instruction->operand.view.strides[0] = 0;
  }
  assert_refused(f, "elements that it has yet to load");
}

static void a_next_value_that_nothing_writes(void **state) {
  const fixture *f = *state;
  body_of(f)->outputs.count = 0;
  assert_refused(f, "read before it is written");
}

static void an_update_within_a_loop(void **state) {
  const fixture *f = *state;
  body_of(f)->matmul.epilogue.commits = true;
  assert_refused(f, "writes state within a loop");
}

static void a_loop_that_claims_to_communicate(void **state) {
  const fixture *f = *state;
  f->loop->communicates = true;
  assert_refused(f, "wrong about whether it communicates");
}

#define PLANTED(bug) cmocka_unit_test_setup_teardown(bug, plan_a_loop, free_the_plan)

int main(void) {
  const struct CMUnitTest tests[] = {
      PLANTED(a_row_past_the_end),
      PLANTED(stacked_rows_that_overlap),
      PLANTED(a_row_that_the_loop_does_not_move),
      PLANTED(a_double_buffer_that_does_not_alternate),
      PLANTED(a_carried_output_away_from_its_initial_value),
      PLANTED(an_invariant_that_a_carry_overwrites),
      PLANTED(an_invariant_that_dies_within_the_loop),
      PLANTED(a_matmul_operand_that_is_updated_in_place),
      PLANTED(a_load_in_place_of_other_elements),
      PLANTED(a_next_value_that_nothing_writes),
      PLANTED(an_update_within_a_loop),
      PLANTED(a_loop_that_claims_to_communicate),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
