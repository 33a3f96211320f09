// Inserting, replacing and finding keys in a hash table as it grows.
#include "base/hash_table.h"

#include "tests/testing.h"

TEST(hash_table_finds_the_latest_value_of_each_key) {
  oar_arena arena = {0};
  oar_hash_table table = {0};
  assert_null(oar_hash_table_get(&table, "0"));
  char *names[1000];
  for (size_t i = 0; i < OAR_COUNT(names); i++) {
    names[i] = oar_arena_printf(&arena, "%zu", i);
    assert_true(oar_hash_table_put(&arena, &table, names[i], names[i]));
  }
  for (size_t i = 0; i < OAR_COUNT(names); i++) {
    assert_ptr_equal(oar_hash_table_get(&table, oar_phrasef("%zu", i).text), names[i]);
  }
  assert_true(oar_hash_table_put(&arena, &table, "7", names[8]));
  assert_ptr_equal(oar_hash_table_get(&table, "7"), names[8]);
  assert_int_equal(table.count, OAR_COUNT(names));
  assert_null(oar_hash_table_get(&table, "1000"));
  oar_arena_free(&arena);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hash_table_finds_the_latest_value_of_each_key),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
