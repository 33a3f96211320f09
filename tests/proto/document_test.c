// What the comparison with protoc does not cover: error messages, line numbers, the printer's
// layout, and files as editors save them.
#include "proto/document.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/base/process.h"

static const char model[] =
    "name: \"mod\xc3\xa8le\\n\\302\\233\"\n"
    "format_version: 1\n"
    "\n"
    "input { name: \"x\" shape: [-1, 4] }\n"
    "input { name: \"label\" dtype: INT64 shape: [-1] }\n"
    "\n"
    "parameter { name: \"table\"\n"
    "    value { shape: [12]\n"
    "      floats: [1000000.25, 1000001.25, 1000002.25, 1000003.25, 1000004.25, 1000005.25, "
    "1000006.25,\n"
    "        1000007.25, 1000008.25, 1000009.25, 1000010.25, 1000011.25] } }\n"
    "\n"
    "function {\n"
    "  name: \"block\"\n"
    "  input: \"x\"\n"
    "  op { type: \"relu\" input: \"x\" output: \"y\" }\n"
    "}\n"
    "\n"
    "op { type: \"linear\" name: \"classifier\" input: \"x\" output: \"logits\" "
    "attr { name: \"units\" i: 3 }\n"
    "    attr { name: \"bias\" b: false } }\n"
    "op { type: \"cross_entropy\" input: [\"logits\", \"label\"] output: \"loss\" }\n"
    "\n"
    "training {\n"
    "  loss: \"loss\"\n"
    "  optimizer { type: ADAM learning_rate: 0.25 }\n"
    "}\n";

// Parses a file and, unless `out` is NULL, writes it in the format `to`. It parses a copy of the
// exact size, so that ASan sees a read past the end.
static oar_error *convert(const void *data, size_t size, oar_format from, oar_format to,
                          oar_text *out) {
  char *copy = malloc(size ? size : 1);
  assert_non_null(copy);
  memcpy(copy, data, size);
  oar_document document;
  oar_error *error = oar_document_parse(copy, size, from, "m", &document);
  free(copy);
  if (!error && out) oar_document_write(document.program, to, out);
  oar_document_free(&document);
  return error;
}

#define TEXT(bytes) convert(bytes, sizeof(bytes) - 1, OAR_FORMAT_TEXT, 0, NULL)
#define BINARY(bytes) convert(bytes, sizeof(bytes) - 1, OAR_FORMAT_BINARY, 0, NULL)

static void assert_prints_as_model(const char *text) {
  oar_text printed = {0};
  assert_ok(convert(text, strlen(text), OAR_FORMAT_TEXT, OAR_FORMAT_TEXT, &printed));
  assert_string_equal(printed.data, model);
  oar_text_free(&printed);
}

TEST(text_is_laid_out_for_people) { assert_prints_as_model(model); }

TEST(byte_order_mark_and_line_ends_change_nothing) {
  const char *line_ends[] = {"\n", "\r\n", "\r"};
  for (size_t i = 0; i < OAR_COUNT(line_ends); i++) {
    oar_text text = {0};
    oar_text_printf(&text, "\xef\xbb\xbf# A comment.%s", line_ends[i]);
    for (const char *c = model; *c; c++) {
      oar_text_append(&text, *c == '\n' ? line_ends[i] : c, *c == '\n' ? strlen(line_ends[i]) : 1);
    }
    assert_prints_as_model(text.data);
    oar_text_printf(&text, "  ?");
    assert_fails(convert(text.data, text.size, OAR_FORMAT_TEXT, 0, NULL), "m:27:3: ");
    oar_text_free(&text);
  }
}

TEST(messages_remember_their_lines) {
  oar_document document;
  assert_ok(oar_document_parse(model, strlen(model), OAR_FORMAT_TEXT, "m", &document));
  const Oarlock__Program *program = document.program;
  assert_int_equal(oar_document_line(&document, program->input[1]), 5);
  assert_int_equal(oar_document_line(&document, program->function[0]->op[0]), 15);
  assert_int_equal(oar_document_line(&document, program->op[0]->attr[1]), 19);
  assert_int_equal(oar_document_line(&document, model), 0);
  oar_document_free(&document);
}

TEST(misspelt_names_get_a_position_and_a_suggestion) {
  assert_fails(TEXT("\n\nop { name: '\xc3\xa9' ouptut: 'y' }"),
               "m:3:16: Op has no field \"ouptut\"; did you mean \"output\"?");
  assert_fails(TEXT("input { dtype: float32 }"),
               "m:1:16: \"dtype\" cannot be float32; did you mean \"FLOAT32\"?");
  assert_fails(TEXT("training { optimizer { type: LION } }"), "it is one of SGD, ADAM, ADAMW");
}

TEST(open_bracket_is_reported_where_it_opened) {
  assert_fails(TEXT("\nop { attr { i: 1 }\n"),
               "m:3:1: the \"{\" of \"op\" at line 2, column 4 is not closed before the end");
  assert_fails(TEXT("op { attr { i: 1 }\nop { }"),
               "m:2:1: Op has no field \"op\"; is the \"{\" of \"op\" at line 1, column 4 left");
  assert_fails(TEXT("op { type: 'a'\ninput { }"), "at line 1, column 4 left open?");
  assert_fails(TEXT("op { }}"), "m:1:7: expected a field name, found \"}\", which closes nothing");
}

TEST(common_typos_get_a_hint) {
  assert_fails(TEXT("name: 'a\nop {}"), "m:1:7: this string is not closed");
  assert_fails(TEXT("name: 'C:\\data'"), "m:1:10: invalid escape");
  assert_fails(TEXT("name: a"), "m:1:7: expected a string in quotes for \"name\", found \"a\"");
  assert_fails(TEXT("name = 'a'"), "m:1:6: expected \":\" after \"name\", found \"=\"");
  assert_fails(TEXT("name: \xe2\x80\x9cm\xe2\x80\x9d"), "U+201C, a typographic quote");
  assert_fails(TEXT("name:\xc2\xa0'm'"), "U+00A0, a no-break space");
  assert_fails(TEXT("// note"), "comments start with #");
  assert_fails(TEXT("{\"name\": \"m\"}"), "a model is protobuf text, not JSON");
  assert_fails(TEXT("op { attr { f: 0,25 } }"), "numbers take a decimal point");
  assert_fails(TEXT("op { repeat: 09 }"), "\"09\" is not a number: a leading 0 means");
  assert_fails(TEXT("op { repeat: -3000000000 }"), "m:1:14: -3000000000 is out of range");
  assert_fails(TEXT("name: 'a'\nname: 'b'"), "m:2:1: \"name\" is given twice in one Program");
}

TEST(strings_must_be_utf8_without_nul) {
  assert_fails(TEXT("name: 'a\\0b'"), "m:1:7: this string holds a NUL");
  assert_fails(TEXT("name: 'a\0b'"), "holds a NUL");
  assert_fails(BINARY("\x42\5\x0a\3a\0b"), "m: byte 2: Op.type holds a NUL");
  assert_fails(BINARY("\x0a\1\xe9"), "Program.name is not valid UTF-8");
  const char *invalid[] = {"caf\xe9",         "\\x80",           "\\xc0\\xaf",
                           "\\xe2\\x82",      "\\ud800",         "\\xf4\\x90\\x80\\x80",
                           "\\xe0\\x9f\\xbf", "\\xed\\xb0\\x80", "\\xf8\\x90\\x80\\x80"};
  for (size_t i = 0; i < OAR_COUNT(invalid); i++) {
    oar_phrase text = oar_phrasef("name: '%s'", invalid[i]);
    assert_fails(convert(text.text, strlen(text.text), OAR_FORMAT_TEXT, 0, NULL),
                 "not valid UTF-8");
  }
}

TEST(wrong_kind_of_file_is_named) {
  assert_fails(TEXT("\2\0\0\0\0\0\0\0{}"), "m: not a model file: it is a safetensors checkpoint");
  assert_fails(BINARY("\2\0\0\0\0\0\0\0{}"), "a safetensors checkpoint");
  assert_fails(TEXT("\x1f\x8b\x08\0"), "a gzip archive");
  assert_fails(TEXT("\xff\xfeo\0p\0"), "UTF-16");
  assert_fails(TEXT("o\0p\0{\0}\0"), "UTF-16");
  assert_fails(TEXT("\0o\0p\0{\0}"), "UTF-16");
  assert_fails(TEXT("\x0a\1m\x42\0"), "m: this is a binary model");
  assert_fails(BINARY(model), "m: this is text");
  assert_fails(BINARY("\x08\x09\x12\7pytorch"), "it is an ONNX model; convert it with");
  assert_fails(BINARY("\x08\x09\x12\5other"), "not an Oarlock model");
}

TEST(newer_format_is_refused_as_such_whatever_it_holds) {
  assert_fails(TEXT("format_version: 2"), "m:1:17: format_version 2 is newer");
  assert_fails(TEXT("block { format_version: 1 }\nformat_version: 3"), "format_version 3 is newer");
  assert_fails(TEXT("block { format_version: 2 }"), "no field \"block\"");
  assert_fails(BINARY("\x10\2"), "m: format_version 2 is newer");
  assert_fails(BINARY("\x78\1\x10\2"), "m: format_version 2 is newer");
  assert_fails(TEXT("format_version: 0"), "must be at least 1");
}

TEST(unknown_binary_fields_and_enums_are_not_dropped) {
  assert_fails(BINARY("\x10\1\x42\2\x78\1"), "m: byte 4: Op has no field number 15");
  assert_fails(BINARY("\x22\2\x10\x63"), "Input.dtype cannot be 99");
}

TEST(binary_lists_may_be_packed_or_not) {
  static const char bytes[] = "\x22\6\x18\1\x1a\2\2\3";
  oar_text text = {0};
  assert_ok(convert(bytes, sizeof bytes - 1, OAR_FORMAT_BINARY, OAR_FORMAT_TEXT, &text));
  assert_string_equal(text.data, "input { shape: [1, 2, 3] }\n");
  oar_text_free(&text);
}

// Returns whether the parser refuses the data. Data that it accepts must survive being printed and
// parsed again.
static bool is_refused(const char *data, size_t size, oar_format format) {
  oar_text text = {0};
  oar_error *error = convert(data, size, format, OAR_FORMAT_TEXT, &text);
  if (error) assert_memory_equal(oar_error_message(error), "m:", 2);
  if (!error) assert_ok(convert(text.data, text.size, OAR_FORMAT_TEXT, 0, NULL));
  oar_error_free(error);
  oar_text_free(&text);
  return error != NULL;
}

TEST(truncated_or_corrupted_files_never_crash) {
  for (oar_format format = OAR_FORMAT_TEXT; format <= OAR_FORMAT_BINARY; format++) {
    oar_text file = {0};
    assert_ok(convert(model, strlen(model), OAR_FORMAT_TEXT, format, &file));
    size_t refused_cuts = 0;
    for (size_t i = 0; i < file.size; i++) {
      if (is_refused(file.data, i, format)) refused_cuts++;
      for (int bit = 0; bit < 8; bit++) {
        ((uint8_t *)file.data)[i] ^= 1 << bit;
        is_refused(file.data, file.size, format);
        ((uint8_t *)file.data)[i] ^= 1 << bit;
      }
    }
    // A cut between two of the program's nine fields leaves a smaller program.
    assert_int_equal(file.size - refused_cuts, format == OAR_FORMAT_BINARY ? 9 : 23);
    oar_text_free(&file);
  }
}

TEST(decimal_comma_locale_changes_nothing) {
  testing_outcome made = testing_run(
      ARGUMENTS("localedef", "-i", "de_DE", "-f", "ISO-8859-1", testing_scratch("de_DE").text));
  if (made.status) fail_msg("localedef (from the package `locales`) failed: %s", made.err);
  setenv("LOCPATH", testing_scratch("").text, true);
  assert_non_null(setlocale(LC_ALL, "de_DE"));
  char host[8];
  snprintf(host, sizeof host, "%g", 0.25);
  assert_string_equal(host, "0,25");
  assert_prints_as_model(model);
  assert_string_equal(localeconv()->decimal_point, ",");
  setlocale(LC_ALL, "C");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(text_is_laid_out_for_people),
      cmocka_unit_test(byte_order_mark_and_line_ends_change_nothing),
      cmocka_unit_test(messages_remember_their_lines),
      cmocka_unit_test(misspelt_names_get_a_position_and_a_suggestion),
      cmocka_unit_test(open_bracket_is_reported_where_it_opened),
      cmocka_unit_test(common_typos_get_a_hint),
      cmocka_unit_test(strings_must_be_utf8_without_nul),
      cmocka_unit_test(wrong_kind_of_file_is_named),
      cmocka_unit_test(newer_format_is_refused_as_such_whatever_it_holds),
      cmocka_unit_test(unknown_binary_fields_and_enums_are_not_dropped),
      cmocka_unit_test(binary_lists_may_be_packed_or_not),
      cmocka_unit_test(truncated_or_corrupted_files_never_crash),
      cmocka_unit_test(decimal_comma_locale_changes_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
