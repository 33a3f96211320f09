#include <errno.h>
#include <float.h>
#include <glob.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash_table.h"
#include "base/lock.h"
#include "base/options.h"
#include "base/suggest.h"
#include "tests/base/process.h"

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

TEST(table_finds_what_was_put_last) {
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

TEST(error_gathers_context_and_stays_one_line) {
  oar_error *error = oar_errorf(OAR_ERROR_DATA, "no \"%s\"", "a\nb\033");
  error = oar_error_prefix(error, "file:%d", 3);
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_DATA);
  assert_string_equal(oar_error_message(error), "file:3: no \"a?b?\"");
  oar_error_free(error);
  assert_null(oar_error_prefix(NULL, "context"));
}

TEST(controls_are_replaced_and_other_text_stays) {
  const char *const cases[][2] = {
      {"\t\177 \302\200 \302\2332J \302\237", "?? ? ?2J ?"},
      {"stray \233, cut \342\233, overlong \300\233 \340\202\233",
       "stray ?, cut \342?, overlong \300? ?"},
      {"\342\200\250 \342\200\251 \342\200\256\342\200\254 \342\201\246\342\201\251", "? ? ?? ??"},
      {"\302\240ě€…😀 caf\351", "\302\240ě€…😀 caf\351"},
  };
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    oar_error *error = oar_errorf(OAR_ERROR_DATA, "%s", cases[i][0]);
    assert_string_equal(oar_error_message(error), cases[i][1]);
    oar_error_free(error);
  }
}

TEST(options_of_another_size_are_refused) {
  struct {
    size_t size;
    int64_t first, second;
  } options = {sizeof options, 1, 2}, given = {0, 3, 4};
  const size_t sizes[] = {0, sizeof given - 8, sizeof given + 8};
  for (size_t i = 0; i < OAR_COUNT(sizes); i++) {
    given.size = sizes[i];
    assert_fails(oar_read_options(&options, &given, "options"), "recompile");
    assert_int_equal(options.first, 1);
  }
  given.size = sizeof given;
  assert_ok(oar_read_options(&options, &given, "options"));
  assert_int_equal(options.second, 4);
}

TEST(a_forked_child_finds_a_held_lock_free) {
  static oar_lock lock;
  oar_lock_acquire(&lock);
  pid_t child = fork();
  if (!child) {
    alarm(60);  // Ends a child that hangs.
    oar_lock_acquire(&lock);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  oar_lock_release(&lock);
  oar_lock_acquire(&lock);
}

TEST(numbers_are_short_and_read_back_exactly) {
  assert_string_equal(oar_number(0.1).text, "0.1");
  const double numbers[] = {0.1 + 0.2, 1.0 / 3, DBL_MAX, DBL_MIN, DBL_TRUE_MIN};
  for (size_t i = 0; i < OAR_COUNT(numbers); i++) {
    assert_true(oar_parse_number(oar_number(numbers[i]).text, NULL) == numbers[i]);
  }
}

static const char *nearest(const char *name) {
  const char *candidates[] = {"linear", "relu", "gelu", "dropout"};
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < OAR_COUNT(candidates); i++) {
    oar_suggestion_consider(&suggestion, candidates[i]);
  }
  return suggestion.nearest;
}

TEST(only_a_near_name_is_suggested) {
  assert_string_equal(nearest("lienar"), "linear");
  assert_string_equal(nearest("GELU"), "gelu");
  assert_string_equal(nearest("drop_out"), "dropout");
  assert_null(nearest("softmax"));
  assert_null(nearest(""));
}

static oar_error *fail_halfway(FILE *stream, void *context) {
  fputs("half", stream);
  errno = ENOSPC;
  return oar_system_error(context, "write");
}

TEST(failed_write_leaves_the_earlier_file_and_nothing_else) {
  testing_path path = testing_scratch("kept");
  assert_ok(oar_file_write(path.text, "earlier", 7));
  assert_fails(oar_file_replace(path.text, fail_halfway, path.text), "kept: cannot write");
  oar_text contents = testing_read(path.text);
  assert_string_equal(contents.data, "earlier");
  oar_text_free(&contents);
  glob_t found;
  assert_int_equal(glob(testing_scratch("kept?*").text, 0, NULL, &found), GLOB_NOMATCH);
  globfree(&found);
}

TEST(a_file_is_written_through_a_link) {
  testing_path file = testing_write_text("linked", "earlier"), link = testing_scratch("link");
  assert_int_equal(symlink("linked", link.text), 0);
  assert_ok(oar_file_write(link.text, "later", 5));
  oar_text contents = testing_read(file.text);
  assert_string_equal(contents.data, "later");
  oar_text_free(&contents);
}

TEST(reading_names_the_file_and_the_cause) {
  oar_text contents = {0};
  assert_fails(oar_file_read(testing_scratch("absent").text, 9, &contents), "absent: cannot open");
  assert_fails(oar_file_read(testing_scratch(".").text, 9, &contents), "Is a directory");
  assert_fails(oar_file_read(testing_write_text("long", "0123456789").text, 9, &contents),
               "long: larger than the limit of 9 bytes");
  oar_text_free(&contents);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(arena_memory_is_zeroed_aligned_and_disjoint),
      cmocka_unit_test(arena_remembers_a_size_that_overflows),
      cmocka_unit_test(list_keeps_its_items_as_it_grows),
      cmocka_unit_test(table_finds_what_was_put_last),
      cmocka_unit_test(error_gathers_context_and_stays_one_line),
      cmocka_unit_test(controls_are_replaced_and_other_text_stays),
      cmocka_unit_test(options_of_another_size_are_refused),
      cmocka_unit_test(a_forked_child_finds_a_held_lock_free),
      cmocka_unit_test(numbers_are_short_and_read_back_exactly),
      cmocka_unit_test(only_a_near_name_is_suggested),
      cmocka_unit_test(failed_write_leaves_the_earlier_file_and_nothing_else),
      cmocka_unit_test(a_file_is_written_through_a_link),
      cmocka_unit_test(reading_names_the_file_and_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
