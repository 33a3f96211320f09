// Every fuzz target, on its seeds and on a fixed series of changes to them.
#include <string.h>

#include "tests/fuzz/targets.h"

enum { CHANGES_OF_A_SEED = 40 };

static void change(oar_text *input, uint64_t *state) {
  static const char telling[] = "\0\1\x7f\x80\xff\n\",;{}-019";
  size_t at = (size_t)testing_below(state, (int64_t)input->size), rest = input->size - at;
  size_t from = (size_t)testing_below(state, (int64_t)input->size);
  size_t span = 1 + (size_t)testing_below(state, 8);
  if (span > rest) span = rest;
  switch (testing_below(state, 4)) {
    case 0: input->data[at] = (char)(input->data[at] ^ 1 << testing_below(state, 8)); break;
    case 1: input->data[at] = telling[testing_below(state, sizeof telling - 1)]; break;
    case 2: memmove(input->data + at, input->data + (from < at ? from : at), span); break;
    default: memmove(input->data + at, input->data + at + span, rest - span); input->size -= span;
  }
}

typedef struct {
  const fuzz_target *target;
  int refused;
} trial;

static void try_seed(const void *bytes, size_t size, void *user) {
  trial *t = user;
  assert_true(t->target->run(bytes, size));
  uint64_t state = size;
  for (int i = 0; i < CHANGES_OF_A_SEED; i++) {
    oar_text input = {0};
    oar_text_append(&input, bytes, size);
    for (int j = 0; j <= i % 2 && input.size; j++) change(&input, &state);
    t->refused += !t->target->run(input.data, input.size);
    oar_text_free(&input);
  }
}

TEST(seeds_are_accepted_and_changes_do_no_harm) {
  for (const fuzz_target *target = fuzz_targets; target->name; target++) {
    print_message("%s\n", target->name);
    trial t = {target};
    target->prepare(try_seed, &t);
    assert_true(t.refused > 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_accepted_and_changes_do_no_harm)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
