// Opens data sets on small files, and checks the samples of each split.
#include <string.h>

#include "base/json.h"
#include "data/dataset.h"
#include "data/table/preprocessing.h"
#include "tests/trainer/fixtures.h"

enum { BATCH_SIZE = 32 };

typedef struct {
  oar_program *program;
  testing_path folder;
  oar_text preprocessing;  // The preprocessing state as JSON, once the training split is open.
  oar_dataset train, eval;
} splits;

static splits opened;

static int close_splits(void **unused) {
  (void)unused;
  oar_dataset_free(&opened.train);
  oar_dataset_free(&opened.eval);
  oar_text_free(&opened.preprocessing);
  oar_program_free(opened.program);
  opened = (splits){0};
  return 0;
}

// Opens one split with the preprocessing state in `json`, which may be NULL.
static oar_error *open_split(oar_dataset_options options, const char *json, oar_dataset *dataset) {
  options.directory = opened.folder.text;
  assert_ok(oar_preprocessing_parse(json, &options.preprocessing));
  oar_error *error = oar_dataset_open(opened.program, &options, BATCH_SIZE, dataset);
  json_decref(options.preprocessing);
  return error;
}

// Opens both splits for a model with inputs "x" and "y". `earlier` is the preprocessing state of an
// earlier run, or NULL. The evaluation split gets the state through JSON, as from a checkpoint.
static oar_error *open_after(const char *earlier, const char *x, const char *y,
                             const char *training_section) {
  close_splits(NULL);
  oar_text model = {0};
  oar_text_printf(&model, "input { name: 'x' %s } input { name: 'y' %s } training { %s }", x, y,
                  training_section);
  assert_ok(
      oar_program_parse(model.data, model.size, OAR_FORMAT_TEXT, "model.pbtxt", &opened.program));
  oar_text_free(&model);
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(opened.program, &training);
  opened.folder = testing_scratch("");

  oar_dataset_options train = {
      .split = "training",
      .files = training.train_files,
      .file_count = training.train_file_count,
      .fits_preprocessing = true,
      .eval_fraction = training.eval_fraction,
  };
  OAR_TRY(open_split(train, earlier, &opened.train));
  oar_json_write(opened.train.preprocessing, 0, &opened.preprocessing);
  if (training.eval_fraction > 0) {
    return oar_dataset_open_held_out(&opened.train, BATCH_SIZE, &opened.eval);
  }
  oar_dataset_options eval = {
      .split = "evaluation",
      .files = training.eval_files,
      .file_count = training.eval_file_count,
      .training = &training,
  };
  return open_split(eval, opened.preprocessing.data, &opened.eval);
}

static oar_error *open_splits(const char *x, const char *y, const char *training_section) {
  return open_after(NULL, x, y, training_section);
}

// Formats the first batch of an input, with "|" between its rows.
static oar_phrase batch_of(oar_dataset *data, const char *input) {
  oar_dataset_load_batch(data, NULL, 0);
  const oar_tensor *batch = &oar_dataset_find(data, input)->batch;
  int64_t count = oar_element_count(&batch->type), width = count / batch->type.shape[0];
  oar_phrase text = {""};
  for (int64_t i = 0; i < count; i++) {
    const char *separator = i % width ? " " : "|";
    text = oar_phrasef("%s%s%g", text.text, i ? separator : "",
                       oar_load_float(batch->type.dtype, batch->data, i));
  }
  return text;
}

#define assert_batch(split, input, expected) \
  assert_string_equal(batch_of(&opened.split, input).text, expected)

// ---- Windows ------------------------------------------------------------------------------------

#define TOKENS "dtype: INT64 shape: [-1, -1]"
#define WINDOWS(file)                    \
  "train_data { input: 'x' file: '" file \
  "' window: 2 }"                        \
  "train_data { input: 'y' file: '" file "' window: 2 shift: 1 }"

TEST(training_windows_start_anywhere_and_held_out_ones_tile_the_end) {
  testing_write_text("text", "abcdefghijk");
  assert_ok(open_splits(TOKENS, TOKENS, WINDOWS("text") "eval_fraction: 0.5"));
  assert_batch(train, "x", "0 1|1 2|2 3");
  assert_batch(train, "y", "1 2|2 3|3 4");
  assert_batch(eval, "x", "5 6|7 8");
  assert_batch(eval, "y", "6 7|8 9");
  assert_fails(open_splits(TOKENS, TOKENS, WINDOWS("text") "eval_fraction: 0.1"),
               "text: the held-out part has a length of 2, but a window and its shift need 3");
}

TEST(vocabulary_is_of_characters_whatever_the_line_ends) {
  testing_write_text("text", "\xef\xbb\xbf\u00e9\r\na\r\U0001F6A3");
  testing_write_text("other", "a\n\u00e9aa");
  const char *section = WINDOWS("text") "eval_data [{ input: 'x' file: 'other' },"
                                        "           { input: 'y' file: 'other' }]";
  assert_ok(open_splits(TOKENS, TOKENS, section));
  assert_string_equal(opened.preprocessing.data, "{\"vocabulary\": \"\\na\u00e9\U0001F6A3\"}");
  assert_batch(train, "y", "0 1|1 0|0 3");
  assert_batch(eval, "y", "0 2|1 1");
  testing_write_text("other", "a\n\u00e9b");
  assert_fails(open_splits(TOKENS, TOKENS, section),
               "other: line 2, column 2: the training text has no \"b\" (U+0062)");
}

TEST(array_is_read_in_windows_too) {
  fixture_save(FEED("series", OAR_INT32, ((int32_t[]){1, 2, 3, 4, 5, 6, 7, 8}), 4, 2));
  assert_ok(open_splits("shape: [-1, 2, 2]", "shape: [-1, 2, 2]", WINDOWS("series")));
  assert_batch(train, "y", "3 4 5 6|5 6 7 8");
  assert_fails(open_splits(TOKENS, TOKENS,
                           "train_data [{ input: 'x' file: 'series' window: 2 },"
                           "            { input: 'y' file: 'series' }]"),
               "only one has a window");
}

#define SERIES "shape: [-1, 2]"

TEST(numbers_in_a_text_are_rows_for_floating_inputs_and_characters_for_others) {
  testing_write_text("sales", "sales\n10\n2.5\n\n30\n4\n");
  assert_ok(open_splits(SERIES, SERIES, WINDOWS("sales")));
  assert_batch(train, "x", "10 2.5|2.5 30");
  assert_batch(train, "y", "2.5 30|30 4");
  testing_write_text("digits", "7\n9\n8");
  assert_ok(open_splits(TOKENS, TOKENS, WINDOWS("digits")));
  assert_batch(train, "x", "1 0|0 3|3 0");
  assert_ok(open_splits(TOKENS, TOKENS, WINDOWS("digits:1")));
  assert_batch(train, "y", "9 8");
  assert_ok(open_after("{\"vocabulary\": \"\\n789\"}", SERIES, SERIES, WINDOWS("digits")));
  assert_batch(train, "x", "1 0|0 3|3 0");
  testing_write_text("prose", "b, a");
  assert_ok(open_splits(SERIES, SERIES, WINDOWS("prose")));
  assert_batch(train, "x", "3 1|1 0");
}

TEST(windows_of_a_table_are_scaled_by_its_training_part_and_skip_no_row) {
  const char *section =
      "train_data { input: 'x' file: 'days:a,b' window: 2 standardize: true missing: FILL_MEAN }"
      "train_data { input: 'y' file: 'days:b' window: 1 shift: 2 missing: FILL_MEAN }"
      "eval_fraction: 0.5";
  testing_write_text("days", "day,a,b\nMo,1,10\n,,\nWe,3,30\nTh,4,40\nFr,5,50\nSa,6,60\n");
  assert_ok(open_splits("shape: [-1, 2, 2]", "shape: [-1]", section));
  assert_batch(train, "x", "-1 -1 0 0");
  assert_batch(train, "y", "30");
  assert_batch(eval, "x", "2 2 3 3");
  assert_fails(open_splits(SERIES, SERIES, WINDOWS("days:a")),
               "line 3, column 2 (\"a\"): it is blank");
  testing_write_text("days", "day,a\nMo,1\nTu,2\nWe,3\n");
  assert_fails(open_splits(SERIES, SERIES, WINDOWS("days")), "\"Mo\" is not a number");
}

// ---- Tables -------------------------------------------------------------------------------------

#define LABELS "dtype: INT64 shape: [-1]"
#define TABLE(x, y) \
  "train_data { input: 'x' file: 't.csv' " x "} train_data { input: 'y' file: 't.csv' " y "}"
#define EVAL_TABLE "eval_data [{ input: 'x' file: 'e.csv' }, { input: 'y' file: 'e.csv' }]"

TEST(evaluation_table_is_encoded_as_the_training_table_was) {
  testing_write_text("t.csv", "size,colour,kind\n1,red,dog\n5,blue,cat\n");
  testing_write_text("e.csv", "Kind;note;Colour;Size\nDOG;;Red;4,5\ncat;;green;-1\n");
  const char *section =
      TABLE("column: 'size' categorical: 'colour' standardize: true", "column: 'kind'") EVAL_TABLE;
  assert_ok(open_splits("shape: [-1, 3]", LABELS, section));
  assert_batch(train, "x", "-1 0 1|1 1 0");
  assert_batch(train, "y", "1|0");
  assert_batch(eval, "x", "0.75 0 1|-2 0 0");
  assert_batch(eval, "y", "1|0");
  assert_contains(opened.eval.notes.data, "line 3, column 3 (\"Colour\"): training saw no \"green");
  assert_fails(open_splits("shape: [-1, 2]", LABELS, section),
               "input \"x\" takes 2 numbers a row, but gets 3 from 2 columns");
  testing_write_text("e.csv", "size,colour,kind\n1,red,dog\n1,red,dogs\n");
  assert_fails(open_splits("shape: [-1, 3]", LABELS, section),
               "e.csv: line 3, column 3 (\"kind\"): \"dogs\" is none of the 2 classes in the "
               "training rows; did you mean \"dog\"?");
}

TEST(spellings_of_a_word_are_one_class_but_codes_differ) {
  testing_write_text("t.csv", "a,b\na,CAF\u00c9.\nA,caf\u00e9\nb,cafe\u0301\na,caf\u00e9\na,Na\n");
  assert_ok(open_splits(LABELS, LABELS, TABLE("", "column: 'b'")));
  assert_batch(train, "x", "1|0|2|1|1");
  assert_batch(train, "y", "1|1|1|1|0");
  assert_contains(opened.preprocessing.data, "[\"Na\", \"caf\u00e9\"]");
  testing_write_text("t.csv", "a,b\n1,EU\n2,NA\n");
  assert_fails(open_splits(LABELS, LABELS, TABLE("", "column: 'b'")), "marks a missing value");
  assert_ok(open_splits(LABELS, LABELS, TABLE("", "column: 'b' class_name: ['NA', 'EU']")));
  assert_batch(train, "y", "1|0");
}

// Writes a table whose columns "a" and "b" both hold `cells`, repeated `times` times and followed
// by `last`. Cells are separated by spaces. Column "c" is all zeros.
static void write_column(const char *name, const char *cells, int times, const char *last) {
  oar_text all = {0}, table = {0};
  for (int i = 0; i < times; i++) oar_text_printf(&all, "%s ", cells);
  oar_text_printf(&all, "%s", last);
  oar_text_printf(&table, "a,b,c\n");
  for (char *rest = all.data; rest && *rest;) {
    const char *cell = strsep(&rest, " ");
    oar_text_printf(&table, "%s,%s,0\n", cell, cell);
  }
  testing_write_text(name, table.data);
  oar_text_free(&all);
  oar_text_free(&table);
}

#define FEATURE(settings) TABLE("categorical: 'a' " settings, "column: 'c'") EVAL_TABLE

// Returns the one-hot rows of `cells`, after training on t.csv.
static oar_phrase one_hot(const char *section, const char *cells) {
  write_column("e.csv", cells, 1, "");
  assert_ok(open_splits("shape: [-1, -1]", LABELS, section));
  return batch_of(&opened.eval, "x");
}

TEST(spellings_that_are_both_in_use_are_two_categories) {
  static const char *const pairs[] = {
      "1234567890123456789 1234567890123456790",
      "01234 1234",
      "3.1 3.10",
      "100000 1e5",
      "AABB aabb",
      "a-b a_b",
  };
  for (size_t i = 0; i < OAR_COUNT(pairs); i++) {
    write_column("t.csv", pairs[i], 3, "");
    assert_string_equal(one_hot(FEATURE(""), pairs[i]).text, "1 0|0 1");
  }
  write_column("t.csv", "1234", 99, "01234");
  assert_string_equal(one_hot(FEATURE(""), "01234 1234 1234.0").text, "1 0|0 1|0 0");
  write_column("t.csv", "AABB aabb", 50, "AAbb");
  assert_string_equal(one_hot(FEATURE(""), "AAbb").text, "0 1 0");
}

TEST(rare_and_unseen_spellings_find_their_one_match) {
  write_column("t.csv", "3 1234567890123456789 male", 100, "Male Male Male");
  assert_string_equal(
      one_hot(FEATURE(""), "Male MALE 3.0 1234567890123456789.0 1234567890123456790").text,
      "0 0 1|0 0 1|1 0 0|0 1 0|0 0 0");
}

TEST(category_that_is_only_held_out_is_not_taken_for_another) {
  bool holds_out_first =
      oar_subset_row(&(oar_subset){.count = 1, .other_count = 1, .is_held_out = true}, 0) == 0;
  write_column("t.csv", holds_out_first ? "3.10 3.1" : "3.1 3.10", 1, "");
  assert_ok(open_splits("shape: [-1, 2]", LABELS,
                        TABLE("categorical: 'a'", "column: 'c'") "eval_fraction: 0.5"));
  assert_batch(eval, "x", "0 0");
}

TEST(ambiguous_classes_are_for_the_user_to_list) {
  const char *x = "shape: [-1]";
  write_column("t.csv", "AABB aabb", 2, "");
  assert_fails(open_splits(x, LABELS, TABLE("column: 'c'", "column: 'b'")),
               "line 3, column 2 (\"b\"): \"aabb\" (2 rows) and \"AABB\" (2) may be one class");
  assert_ok(
      open_splits(x, LABELS, TABLE("column: 'c'", "column: 'b' class_name: ['aabb', 'AABB']")));
  assert_batch(train, "y", "1|0|1|0");
  write_column("t.csv", "1 1.0 01 2", 1, "");
  assert_ok(open_splits(x, LABELS, TABLE("column: 'c'", "categorical: 'b'")));
  assert_batch(train, "y", "1|1|0|2");
  write_column("t.csv", "NA EU AS", 1, "");
  assert_fails(open_splits(x, LABELS, TABLE("column: 'c'", "column: 'b' missing: DROP_ROW")),
               "with or without it, as `class_name`");
  assert_ok(open_splits(
      x, LABELS, TABLE("column: 'c'", "column: 'b' class_name: ['AS', 'EU'] missing: DROP_ROW")));
  assert_batch(train, "y", "1|0");
}

TEST(missing_value_marker_is_a_category_where_it_looks_like_one) {
  write_column("t.csv", "AS EU NA", 1, "");
  assert_string_equal(one_hot(FEATURE("missing: FILL_MEAN"), "NA null").text, "0 0 1|0 0 0");
  assert_string_equal(one_hot(FEATURE("missing: DROP_ROW"), "NA null").text, "0 0 1");
  write_column("t.csv", "Europe NA null", 3, "");
  assert_string_equal(one_hot(FEATURE("missing: FILL_MEAN"), "NA null ?").text,
                      "0 1 0|0 0 1|0 0 0");
  write_column("t.csv", "female male NA", 3, "");
  assert_string_equal(one_hot(FEATURE("missing: FILL_MEAN"), "NA male").text, "0 0|0 1");
}

TEST(first_releases_preprocessing_state_reads_a_table_as_it_did) {
  const char *earlier =
      "{\"tables\": {\"x\": [{\"name\": \"a\", \"categories\": [\"1234\", \"1234567890123456789\", "
      "\"AABB\", \"EU\", \"Al \\\"Bo\\\" C\"]}]}}";
  testing_write_text("t.csv",
                     "a,c\n01234,0\n1234567890123456790,0\naabb,0\nNA,0\n,\n\"Al \"Bo\" C\",0\n");
  assert_ok(open_after(earlier, "shape: [-1, 5]", LABELS,
                       TABLE("categorical: 'a' missing: FILL_MEAN", "column: 'c'")));
  assert_batch(train, "x", "1 0 0 0 0|0 1 0 0 0|0 0 1 0 0|0 0 0 0 0|0 0 0 0 1");
}

TEST(two_columns_of_training_are_never_read_from_one) {
  const char *section = TABLE("column: ['n', 'N']", "column: 'c'") EVAL_TABLE;
  testing_write_text("t.csv", "n,N,c\n1,2,0\n");
  testing_write_text("e.csv", "n,c\n1,0\n");
  assert_fails(open_splits("shape: [-1, 2]", LABELS, section), "needs both \"n\" and \"N\"");
}

TEST(target_is_no_feature_under_another_name_of_its_file) {
  testing_write_text("t.csv", "a,b\n1,2\n");
  assert_ok(
      open_splits("shape: [-1, -1]", LABELS,
                  "train_data [{ input: 'x' file: 't.csv' }, { input: 'y' file: './t.csv:b' }]"));
  assert_batch(train, "x", "1");
}

TEST(blank_row_never_shifts_one_file_against_another) {
  const char *x = "shape: [-1]";
  const char *section =
      "train_data [{ input: 'x' file: 't.csv:a' missing: DROP_ROW },"
      "            { input: 'y' file: 'e.csv:a' missing: DROP_ROW }]";
  testing_write_text("t.csv", "a,b\n1,0\n,\n3,0\n4,0\n");
  testing_write_text("e.csv", "a,b\n1,0\n2,0\n,\n4,0\n");
  assert_ok(open_splits(x, x, section));
  assert_batch(train, "x", "1|4");
  assert_batch(train, "y", "1|4");
  testing_write_text("e.csv", "a,b\n1,0\n3,0\n4,0\n");
  assert_ok(open_splits(x, x, section));
  assert_batch(train, "x", "1|3|4");
}

TEST(long_integers_reach_an_int64_input_whole) {
  testing_write_text("t.csv", "a,b\n9007199254740993,0\n");
  assert_ok(open_splits(LABELS, LABELS, TABLE("", "column: 'b'")));
  assert_ok(oar_dataset_load_batch(&opened.train, NULL, 0));
  assert_int_equal(*(int64_t *)oar_dataset_find(&opened.train, "x")->batch.data, (1LL << 53) + 1);
}

TEST(held_out_rows_are_not_fitted) {
  const char *section =
      TABLE("column: 'a' categorical: 'c' standardize: true", "column: 'b'") "eval_fraction: 0.3";
  int64_t held =
      oar_subset_row(&(oar_subset){.count = 1, .other_count = 2, .is_held_out = true}, 0);
  oar_phrase table = {"a,b,c\n"};
  for (int row = 0, kept = 0; row < 3; row++) {
    table = oar_phrasef("%s%s\n", table.text, row == held ? "102,0,q" : kept++ ? "3,0,p" : "1,0,p");
  }
  testing_write_text("t.csv", table.text);
  assert_ok(open_splits("shape: [-1, 3]", LABELS, section));
  assert_batch(train, "x", "-1 1 0|1 1 0");
  assert_batch(eval, "x", "100 0 0");
}

TEST(missing_value_follows_the_stated_policy) {
  testing_write_text("t.csv", "a,c,b\n1,p,7\nNA,p,8\n3,,9\n8,q,\n");
  const char *x = "shape: [-1, 3]", *y = "shape: [-1]";
  assert_fails(open_splits(x, y, TABLE("column: 'a' categorical: 'c'", "column: 'b'")),
               "t.csv: line 3, column 1 (\"a\"): \"NA\" marks a missing value; fill it in, or");
  assert_fails(open_splits(x, y, TABLE("column: 'a' categorical: 'c' missing: FILL_MEAN", "")),
               "line 5, column 3 (\"b\"): it is blank");
  assert_ok(open_splits(
      x, y, TABLE("column: 'a' categorical: 'c' missing: FILL_MEAN", "missing: DROP_ROW")));
  assert_batch(train, "x", "1 1 0|2 1 0|3 0 0");
  assert_batch(train, "y", "7|8|9");
  assert_ok(open_splits(
      x, y, TABLE("column: 'a' categorical: 'c' missing: DROP_ROW", "missing: DROP_ROW")));
  assert_batch(train, "y", "7");
  testing_write_text("t.csv", "a,b\n1,1\n2,2\nlots,3\n");
  assert_fails(open_splits(y, y, TABLE("column: 'a' missing: FILL_MEAN", "")),
               "line 4, column 1 (\"a\"): \"lots\" is not a number");
}

TEST(targets_may_be_listed_classes_whole_numbers_or_vectors) {
  testing_write_text("t.csv", "a,b,c,d,e\n1,2,3,4,8.0\n5,6,7,0.5,3\n");
  assert_ok(open_splits("shape: [-1, 2, 2]", LABELS, TABLE("", "column: 'e'")));
  assert_batch(train, "x", "1 2 3 4|5 6 7 0.5");
  assert_batch(train, "y", "8|3");
  assert_ok(
      open_splits("shape: [-1, -1]", LABELS, TABLE("", "column: 'e' class_name: ['8', '3']")));
  assert_batch(train, "y", "0|1");
  assert_ok(open_splits("shape: [-1, 3]", "shape: [-1, 2]", TABLE("", "column: 'd..'")));
  assert_batch(train, "y", "4 8|0.5 3");
  assert_fails(open_splits("shape: [-1, 4]", LABELS, TABLE("", "column: 'd'")),
               "line 3, column 4 (\"d\"): input \"y\" is int64, which cannot hold 0.5");
}

TEST(stated_decimal_mark_settles_what_the_table_does_not) {
  testing_write_text("t.csv", "a;b\n1.234;1.234\n");
  assert_ok(open_splits("shape: [-1]", "shape: [-1]",
                        TABLE("column: 'a' decimal_mark: ','", "decimal_mark: '.'")));
  assert_batch(train, "x", "1234");
  assert_batch(train, "y", "1.234");
}

TEST(decimal_mark_of_training_holds_unless_a_table_is_saved_otherwise) {
  static const char *const cases[][2] = {
      {"a;b;c\n8.200;1.000;0\n", "8200 1000"},
      {"a,b,c\n8.200,1,0\n", "8200 1"},
      {"a\tb\tc\tversion\n8.200\t1\t0\t1.5\n", "8200 1"},
      {"a,b,c\n8.200,\"1,000\",0\n1.5,2,0\n", "8.2 1000|1.5 2"},
  };
  const char *section = TABLE("column: 'a..b'", "column: 'c'") EVAL_TABLE;
  testing_write_text("t.csv", "a;b;c\n8.200;1;0\n950,5;2;0\n");
  for (size_t i = 0; i < OAR_COUNT(cases); i++) {
    testing_write_text("e.csv", cases[i][0]);
    assert_ok(open_splits("shape: [-1, 2]", LABELS, section));
    assert_batch(eval, "x", cases[i][1]);
  }
  testing_write_text("e.csv", "a;b;c\n8.200;2,5;0\n1.5;2;0\n");
  assert_fails(open_splits("shape: [-1, 2]", LABELS, section), "has both decimal marks");
}

TEST(single_column_needs_no_quotes_for_a_decimal_comma_that_is_known) {
  const char *x = "shape: [-1]", *section = TABLE("column: 'a'", "column: 'a'") EVAL_TABLE;
  testing_write_text("t.csv", "a;b\n8.200;1\n950,5;2\n");
  testing_write_text("e.csv", "a\n8.200\n1,5\n");
  assert_ok(open_splits(x, x, section));
  assert_batch(eval, "x", "8200|1.5");
  testing_write_text("e.csv", "Title\nb,a\n1,5\n");
  assert_ok(open_splits(x, x, section));
  assert_batch(eval, "x", "5");
}

// ---- Categories as indices ----------------------------------------------------------------------

enum { WIDE_ROWS = 4000, TOWNS = 300, COLOURS = 3, PADDING = 2 };
enum { WIDE_WIDTH = 1 + TOWNS + 2 + COLOURS + PADDING };

// Writes a table with two categorical columns among its numbers, and an array of its encoding.
static void write_wide_table(void) {
  static float encoded[WIDE_ROWS][WIDE_WIDTH];
  oar_text text = {0};
  oar_text_printf(&text, "a,town,b,c,colour,y\n");
  for (int row = 0; row < WIDE_ROWS; row++) {
    int town = row * 7 % TOWNS, colour = row % (COLOURS + 1);
    const char *colours[] = {"blue", "green", "red", ""};
    oar_text_printf(&text, "%d,town%03d,%d.5,-1,%s,0\n", row, town, row, colours[colour]);
    float *values = encoded[row];
    values[0] = (float)row;
    values[1 + town] = 1;
    values[1 + TOWNS] = (float)row + 0.5f;
    values[2 + TOWNS] = -1;
    if (colour < COLOURS) values[3 + TOWNS + colour] = 1;
  }
  testing_write_text("wide", text.data);
  oar_text_free(&text);
  fixture_save(FEED("encoded", OAR_FLOAT32, encoded, WIDE_ROWS, WIDE_WIDTH));
}

// Opens the table as "x" and the array as "y", and checks that nothing tells them apart.
static void compare_with_encoding(const char *window_axis, const char *settings) {
  const oar_phrase shape = oar_phrasef("shape: [-1, %s%d]", window_axis, WIDE_WIDTH);
  oar_text section = {0};
  oar_text_printf(&section,
                  "train_data { input: 'x' file: 'wide:a..colour' categorical: ['town', 'colour']"
                  "             missing: FILL_MEAN %s }"
                  "train_data { input: 'y' file: 'encoded' %s }",
                  settings, settings);
  assert_ok(open_splits(shape.text, shape.text, section.data));
  oar_text_free(&section);

  oar_dataset *data = &opened.train;
  const oar_dataset_input *x = oar_dataset_find(data, "x"), *y = oar_dataset_find(data, "y");
  for (int64_t i = 0; i < oar_dataset_batch_count(data); i++) {
    assert_ok(oar_dataset_load_batch(data, NULL, i));
    assert_memory_equal(x->batch.data, y->batch.data, oar_byte_count(&y->batch.type));
  }
  assert_true(oar_raw_array_element(&x->data, 5, 1 + TOWNS) ==
              oar_raw_array_element(&y->data, 5, 1 + TOWNS));
  // Stored runs hold the checksums of encodings that were dense.
  assert_int_equal(oar_raw_array_crc(&x->data, 17), oar_raw_array_crc(&y->data, 17));
  assert_true(x->encoder.table->arena.bytes < oar_raw_array_byte_count(&y->data) / 3);
}

TEST(categories_are_kept_as_indices_and_read_as_their_encoding) {
  write_wide_table();
  compare_with_encoding("", "");
  compare_with_encoding("3, ", "window: 3 shift: 2");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(training_windows_start_anywhere_and_held_out_ones_tile_the_end),
      cmocka_unit_test(vocabulary_is_of_characters_whatever_the_line_ends),
      cmocka_unit_test(array_is_read_in_windows_too),
      cmocka_unit_test(numbers_in_a_text_are_rows_for_floating_inputs_and_characters_for_others),
      cmocka_unit_test(windows_of_a_table_are_scaled_by_its_training_part_and_skip_no_row),
      cmocka_unit_test(evaluation_table_is_encoded_as_the_training_table_was),
      cmocka_unit_test(spellings_of_a_word_are_one_class_but_codes_differ),
      cmocka_unit_test(spellings_that_are_both_in_use_are_two_categories),
      cmocka_unit_test(rare_and_unseen_spellings_find_their_one_match),
      cmocka_unit_test(category_that_is_only_held_out_is_not_taken_for_another),
      cmocka_unit_test(ambiguous_classes_are_for_the_user_to_list),
      cmocka_unit_test(missing_value_marker_is_a_category_where_it_looks_like_one),
      cmocka_unit_test(first_releases_preprocessing_state_reads_a_table_as_it_did),
      cmocka_unit_test(two_columns_of_training_are_never_read_from_one),
      cmocka_unit_test(target_is_no_feature_under_another_name_of_its_file),
      cmocka_unit_test(blank_row_never_shifts_one_file_against_another),
      cmocka_unit_test(long_integers_reach_an_int64_input_whole),
      cmocka_unit_test(held_out_rows_are_not_fitted),
      cmocka_unit_test(missing_value_follows_the_stated_policy),
      cmocka_unit_test(targets_may_be_listed_classes_whole_numbers_or_vectors),
      cmocka_unit_test(stated_decimal_mark_settles_what_the_table_does_not),
      cmocka_unit_test(decimal_mark_of_training_holds_unless_a_table_is_saved_otherwise),
      cmocka_unit_test(single_column_needs_no_quotes_for_a_decimal_comma_that_is_known),
      cmocka_unit_test(categories_are_kept_as_indices_and_read_as_their_encoding),
  };
  return cmocka_run_group_tests(tests, NULL, close_splits);
}
