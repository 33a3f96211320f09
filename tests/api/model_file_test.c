// Saving and loading programs through oarlock.h, as files and in memory.
#include <string.h>

#include "tests/base/process.h"

static const char example[] = "examples/fashion_mlp.pbtxt";

static void assert_serializes_as(const oar_program *program, oar_format format, const char *path) {
  char *data;
  size_t size;
  assert_ok(oar_program_serialize(program, format, &data, &size));
  oar_text file = testing_read(path);
  assert_int_equal(size, file.size);
  assert_memory_equal(data, file.data, size + 1);
  oar_text_free(&file);
  oar_free(data);
}

TEST(file_name_chooses_the_encoding_and_both_read_back) {
  static const struct {
    const char *name;
    oar_format format;
  } files[] = {{"m.pb", OAR_FORMAT_BINARY}, {"m.pbtxt", OAR_FORMAT_TEXT}, {"pb", OAR_FORMAT_TEXT}};
  oar_program *program, *copy;
  assert_ok(oar_program_load(example, &program));
  for (size_t i = 0; i < OAR_COUNT(files); i++) {
    testing_path path = testing_scratch(files[i].name);
    assert_ok(oar_program_save(program, path.text));
    assert_serializes_as(program, files[i].format, path.text);
    assert_ok(oar_program_load(path.text, &copy));
    assert_string_equal(oar_program_name(copy), "fashion_mlp");
    assert_serializes_as(copy, files[i].format, path.text);
    oar_program_free(copy);
  }
  oar_program_free(program);
}

TEST(truncated_model_parses_or_gives_an_error_that_names_its_source) {
  oar_text file = testing_read(example);
  size_t refused = 0;
  for (size_t size = 0; size < file.size; size++) {
    oar_program *program;
    oar_error *error = oar_program_parse(file.data, size, OAR_FORMAT_TEXT, "cut", &program);
    assert_true(!error != !program);
    if (error) {
      refused++;
      assert_fails(error, "cut:");
    }
    oar_program_free(program);
  }
  assert_true(refused > file.size / 2);
  oar_text_free(&file);
}

TEST(system_errors_name_the_file) {
  oar_program *program;
  assert_fails(oar_program_load("absent.pb", &program), "absent.pb: cannot open: No such file");
  assert_fails(oar_program_load("examples", &program), "examples: cannot read: Is a directory");
  assert_null(program);
  assert_ok(oar_program_create(NULL, &program));
  assert_fails(oar_program_save(program, "absent/m.pb"), "absent/m.pb: cannot create");
  oar_program_free(program);
}

TEST(empty_file_is_refused) {
  oar_program *program;
  testing_path path = testing_write_text("empty.pbtxt", "");
  assert_fails(oar_program_load(path.text, &program), "empty.pbtxt: the file is empty");
}

TEST(unknown_format_is_refused) {
  oar_program *program;
  assert_fails(oar_program_parse("", 0, 3, "source", &program), "3 is not a format");
  assert_ok(oar_program_create("empty", &program));
  char *data;
  size_t size;
  assert_fails(oar_program_serialize(program, 0, &data, &size), "0 is not a format");
  oar_program_free(program);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(file_name_chooses_the_encoding_and_both_read_back),
      cmocka_unit_test(truncated_model_parses_or_gives_an_error_that_names_its_source),
      cmocka_unit_test(system_errors_name_the_file),
      cmocka_unit_test(empty_file_is_refused),
      cmocka_unit_test(unknown_format_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
