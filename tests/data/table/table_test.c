// Reads tables as people save them: with any separator, title, header, quoting and decimal mark.
#include <string.h>

#include "data/table/cell.h"
#include "tests/trainer/fixtures.h"

// Returns the numbers of the selected columns, row by row, or the error without the file's path.
static oar_phrase read_as(const char *text, const char *columns) {
  testing_path path = testing_write_text("t.csv", text);
  oar_text name = {0};
  oar_text_printf(&name, "%s:%s", path.text, columns);
  oar_array *array;
  oar_error *error = oar_array_load(name.data, OAR_FLOAT64, &array);
  oar_text_free(&name);
  if (error) {
    oar_phrase message = oar_phrasef("%s", oar_error_message(error) + strlen(path.text) + 2);
    oar_error_free(error);
    return message;
  }
  oar_feed view;
  oar_array_view(array, "", &view);
  oar_phrase numbers = {""};
  for (int64_t i = 0; i < view.shape[0] * (view.rank > 1 ? view.shape[1] : 1); i++) {
    numbers = oar_phrasef("%s%s%.10g", numbers.text, i ? " " : "", ((const double *)view.data)[i]);
  }
  oar_array_free(array);
  return numbers;
}

#define assert_reads(table, columns, expected) \
  assert_string_equal(read_as(table, columns).text, expected)

TEST(every_way_of_saving_gives_the_clean_result) {
  static const char *const tables[] = {
      "size,kind,mass\n1.5,a,-2\n3,b,4000.25\n",
      "\xef\xbb\xbfsize,kind,mass\r\n1.5,a,-2\r\n3,b,4000.25",
      "size,kind,mass\r1.5,a,-2\r3,b,4000.25\r",
      "size\tkind\tmass\n1.5\t\t-2\n3\tb, c\t4000.25\n",
      "size|kind|mass\n1.5|a|-2\n3|b|4000.25\n",
      "size;kind;mass\n1,5;a;-2\n3;b;4000,25\n",
      "sep=;\nsize;kind;mass\n1,5;a;\u22122\n3;b;4.000,25\n",
      "size;kind;mass\n1,5;a;-2\n3;b;4\u00a0000,25\n",
      "\"size\",\"kind\",\"mass\"\n\"1,5\",\"a,\"\"\r\n\r\nb\",\"-2\"\n3,b,4000.25\n",
      "size,kind,mass\n1.5,a,-2\n\" 3 \",5\" pipe,\"4,000.25\"\n",
      " size , kind , mass \n 1.5 , a , -2\u00a0\n+3., b , 400025E-2\n",
      "size\tkind\tmass\n1.5\t\"Big\" Joe\t-2\n3\t\"b\"\t4000.25\n",
      "\n\nsize,kind,mass,\n1.5,a,-2,\n   \n,,,\n3,b,4000.25,\n,,,\n\n",
      "Birds of 2024\n\nsize,kind,mass\n1.5,a,-2\n3,b,4000.25\n",
      "Birds,,\nExported,2024-01-05,\n,,\nsize,kind,mass\n1.5,a,-2\n3,b,4000.25\n",
      "# Birds, all of them\nsize,kind,mass\n1.5,a,-2\n3,b,4000.25\n",
      "Body,Other,\nsize,kind,mass\n1.5,a,-2\n3,b,4000.25\n",
      "MASS,Kind,Size\n-2,a,1.5\n4000.25,b,3\n",
      ",size,mass\n0,1.5,-2\n1,3,4000.25\n",
  };
  for (size_t i = 0; i < OAR_COUNT(tables); i++) {
    assert_reads(tables[i], "size,mass", "1.5 -2 3 4000.25");
  }
  assert_reads("GRÖSSE IN CM,b\n1,2\n", "grösse_in_cm", "1");
}

TEST(columns_are_chosen_by_name_number_and_range) {
  const char *table = "a,b,\"c,d\",e..f,A\n1,2,3,4,5\n";
  assert_reads(table, "", "1 2 3 4 5");
  assert_reads(table, "b, a,A", "2 1 5");
  assert_reads(table, "c,d", "3");
  assert_reads(table, "e..f", "4");
  assert_reads(table, "a..b,4..", "1 2 4 5");
  assert_reads(table, "..3", "1 2 3");
  assert_reads(table, "b..a", "column \"b\" comes after \"a\"");
  assert_reads("size,mass\n1,2\n", "masss",
               "has no column \"masss\", only \"size\", \"mass\"; did you mean \"mass\"?");
  assert_reads("a,a\n1,2\n", "a", "several columns are called \"a\"; rename them");
}

TEST(first_line_is_never_lost_as_a_header) {
  assert_reads("1,2\n3,4\n", "", "1 2 3 4");
  assert_reads("# made by savetxt\n1,2\n3,4\n", "2", "2 4");
  assert_reads("1,cat\n2,dog\n3,cat\n", "1", "1 2 3");
  assert_reads("5\n7\n", "", "5 7");
  assert_reads("400,410,label\n1,2,cat\n3,4,cat\n", "400..410", "1 2 3 4");
  assert_reads("year,2020\n1,2\n", "", "1 2");
  assert_contains(read_as("1,ann\n2,bob\n", "1").text, "line 1 may be a header or a row");
  assert_contains(read_as("p,x\ne,x\np,b\n", "2").text, "line 1 may be a header or a row");
  assert_contains(read_as("0,1,2\n5,6,7\n", "").text, "line 1 may be a header or a row");
}

TEST(ambiguous_number_is_resolved_by_the_others_or_refused) {
  assert_reads("a;b\n1,234;1\n2,5;2\n", "a", "1.234 2.5");
  assert_reads("a;b\n1.234;1\n12;2,5\n", "a", "1234 12");
  assert_reads("a,b\n\"1,234\",1\n12,2.5\n", "a", "1234 12");
  assert_reads("a,b\n1.234,1\n", "a", "1.234");
  assert_reads("a;b\n0,234;1\n", "a", "0.234");
  assert_reads("a;b\n1.234;1\n", "a",
               "line 2, column 1 (\"a\"): \"1.234\" may be 1.234 or 1234; say which with "
               "`decimal_mark`");
  assert_contains(read_as("a,b\n\"1,234\",1\n", "a").text, "may be 1234 or 1.234");
  assert_contains(read_as("a,b\n1.234,\"2,5\"\n", "a").text, "may be 1.234 or 1234");
  assert_reads("a\tb\n8.200\t1\n9.500\t2\n", "a", "8.2 9.5");
  assert_contains(read_as("a\tb\n8.200\t1\n950\t2\n", "a").text, "may be 8.2 or 8200");
}

TEST(long_integer_keeps_every_digit) {
  testing_path path = testing_write_text("t.csv", "id\n9007199254740993\n-9223372036854775807\n");
  oar_array *array;
  assert_ok(oar_array_load(path.text, OAR_INT64, &array));
  oar_feed view;
  oar_array_view(array, "", &view);
  assert_int_equal(((const int64_t *)view.data)[0], (1LL << 53) + 1);
  assert_int_equal(((const int64_t *)view.data)[1], -INT64_MAX);
  oar_array_free(array);
  testing_write_text("t.csv", "id\n1\n9223372036854775808\n");
  assert_fails(oar_array_load(path.text, OAR_INT64, &array),
               "line 3, column 1 (\"id\"): int64 cannot hold 9223372036854775808");
}

TEST(number_is_the_one_that_the_c_library_reads) {
  uint64_t state = 0;
  for (int i = 0; i < 20000; i++) {
    double number = testing_between(&state, -1, 1) * (double)(1LL << i % 50);
    oar_phrase cell = oar_phrasef("%.*f", i % 17, number);
    assert_true(oar_cell_parse_number(cell.text).with_point == oar_parse_number(cell.text, NULL));
  }
}

TEST(bad_cell_is_an_error_with_line_and_column) {
  assert_reads("T\n\na,b\n1,2\n\"x\ny\",3\n4,\n", "b",
               "line 7, column 2 (\"b\"): its number is missing");
  static const char *const cells[] = {"12abc", "inf", "1e999", "0x10", "5%",    "1.2.3",
                                      "1 2",   "-",   "1e",    "(3)",  "#REF!", "1.2,3"};
  for (size_t i = 0; i < OAR_COUNT(cells); i++) {
    assert_reads(oar_phrasef("a;b\n1;2\n3;%s\n5;6\n", cells[i]).text, "b",
                 oar_phrasef("line 3, column 2 (\"b\"): \"%s\" is not a number", cells[i]).text);
  }
}

TEST(broken_table_names_the_cause) {
  assert_reads("a,b\n1,2\n3\n4,5\n", "a", "line 3 has 1 cell, but line 1 has 2");
  assert_contains(read_as("a,b\n1,5,2\n3,5,4\n", "a").text, "line 2 has 3 cells, but line 1 has 2");
  assert_contains(read_as("a\n1,5\n3,5\n", "a").text, "a cell that holds a comma needs quotes");
  assert_reads("a,b\n1,\"x\n2,y\n", "a", "line 2, column 2: its opening quote is not closed");
  assert_contains(read_as("a,b\n1,\"x\n2,\"y\"\n", "a").text, "line 2, column 2: its opening");
  assert_contains(read_as("id,a\nx,1\ny,2\nTotal,3\n", "a").text, "line 4 starts with \"Total\"");
  assert_contains(read_as("a,b\nx,y\na,b\nz,y\n", "a").text, "line 3 repeats the header");
  assert_reads("a,b\n", "a", "has a header, but no rows");
  assert_reads(",,\n\n", "a", "the table is empty");
  assert_contains(read_as("a,b\n1,caf\xe9\n", "a").text, "line 2 is not valid UTF-8");
  assert_contains(read_as("\xff\xfe"
                          "a",
                          "a")
                      .text,
                  "it is text in UTF-16");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_way_of_saving_gives_the_clean_result),
      cmocka_unit_test(columns_are_chosen_by_name_number_and_range),
      cmocka_unit_test(first_line_is_never_lost_as_a_header),
      cmocka_unit_test(ambiguous_number_is_resolved_by_the_others_or_refused),
      cmocka_unit_test(long_integer_keeps_every_digit),
      cmocka_unit_test(number_is_the_one_that_the_c_library_reads),
      cmocka_unit_test(bad_cell_is_an_error_with_line_and_column),
      cmocka_unit_test(broken_table_names_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
