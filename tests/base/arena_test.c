// Arenas, and the lists that grow in them.
#include "base/arena.h"

#include <stdalign.h>
#include <string.h>

#include "tests/testing.h"

TEST(arena_memory_is_zeroed_aligned_and_disjoint) {
  oar_arena arena = {0};
  unsigned char *blocks[200];
  for (size_t i = 0; i < OAR_COUNT(blocks); i++) {
    blocks[i] = oar_arena_allocate(&arena, i, i);
    assert_non_null(blocks[i]);
    assert_int_equal((uintptr_t)blocks[i] % alignof(max_align_t), 0);
    for (size_t j = 0; j < i * i; j++) assert_int_equal(blocks[i][j], 0);
    memset(blocks[i], (int)i, i * i);
  }
  for (size_t i = 0; i < OAR_COUNT(blocks); i++) {
    for (size_t j = 0; j < i * i; j++) assert_int_equal(blocks[i][j], i);
  }
  oar_arena_free(&arena);
}

TEST(arena_remembers_a_size_that_overflows) {
  oar_arena arena = {0};
  assert_null(oar_arena_allocate(&arena, SIZE_MAX / 2 + 2, 2));
  assert_true(arena.failed);
}

TEST(list_keeps_its_items_as_it_grows) {
  oar_arena arena = {0};
  OAR_LIST(int) list = {0};
  for (int i = 0; i < 1000; i++) assert_true(OAR_PUSH(&arena, list, i));
  int next = 0;
  OAR_EACH (item, list) assert_int_equal(*item, next++);
  assert_int_equal(next, 1000);
  oar_arena_free(&arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(arena_memory_is_zeroed_aligned_and_disjoint),
      cmocka_unit_test(arena_remembers_a_size_that_overflows),
      cmocka_unit_test(list_keeps_its_items_as_it_grows),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
