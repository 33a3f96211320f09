// Runs every fuzz target on its seeds, and on a fixed series of mutations of them. It needs no
// libFuzzer, so it is part of the ordinary tests.
#include <string.h>

#include "tests/fuzz/targets.h"

enum { MUTANTS_PER_SEED = 40 };

// Makes one random change: flips a bit, replaces a byte, copies a few bytes, or deletes a few.
static void mutate(oar_text *input, uint64_t *state) {
  static const char interesting_bytes[] = "\0\1\x7f\x80\xff\n\",;{}-019";
  size_t at = (size_t)testing_below(state, (int64_t)input->size);
  size_t rest = input->size - at;
  size_t from = (size_t)testing_below(state, (int64_t)input->size);
  size_t span = 1 + (size_t)testing_below(state, 8);
  if (span > rest) span = rest;
  switch (testing_below(state, 4)) {
    case 0: input->data[at] = (char)(input->data[at] ^ (1 << testing_below(state, 8))); break;
    case 1:
      input->data[at] = interesting_bytes[testing_below(state, sizeof interesting_bytes - 1)];
      break;
    case 2: memmove(input->data + at, input->data + (from < at ? from : at), span); break;
    default: memmove(input->data + at, input->data + at + span, rest - span); input->size -= span;
  }
}

typedef struct {
  const fuzz_target *target;
  int refused;
} target_run;

static void try_seed(const void *bytes, size_t size, void *user) {
  target_run *t = user;
  assert_true(t->target->run(bytes, size));
  uint64_t state = size;
  for (int i = 0; i < MUTANTS_PER_SEED; i++) {
    oar_text input = {0};
    oar_text_append(&input, bytes, size);
    int mutations = 1 + i % 2;
    for (int j = 0; j < mutations && input.size; j++) mutate(&input, &state);
    if (!t->target->run(input.data, input.size)) t->refused++;
    oar_text_free(&input);
  }
}

TEST(seeds_are_accepted_and_mutations_do_no_harm) {
  for (const fuzz_target *target = fuzz_targets; target->name; target++) {
    print_message("%s\n", target->name);
    target_run t = {.target = target};
    target->prepare(try_seed, &t);
    assert_true(t.refused > 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_accepted_and_mutations_do_no_harm)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
