// The commands init, train, eval and predict, on tables.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cli/command.h"

// `kind` follows from `size`, and `price` from both features.
static void write_table(const char *name) {
  oar_text table = {0};
  oar_text_printf(&table, "id,size,colour,kind,price\n");
  for (int row = 0; row < 120; row++) {
    double size = (row % 2 ? 20 : 2) + row % 7 * 0.25;
    oar_text_printf(&table, "%d,%g,%s,%s,%.2f\n", row + 1, size, row % 3 ? "red" : "blue",
                    row % 2 ? "\"big, \"\"very\"\"\"" : "=1+1",
                    5000.5 + 100 * size + (row % 3 ? 500 : 0));
  }
  testing_write_text(name, table.data);
  oar_text_free(&table);
}

static int set_up(void **unused) {
  if (command_set_up(unused)) return -1;
  mkdir("tables", 0777);
  mkdir("models", 0777);
  write_table("tables/t.csv");
  command_succeeds("init tables/t.csv --target KIND --ignore price --out models/kind.pbtxt");
  command_succeeds("train models/kind.pbtxt --out kind --epochs 10 --threads 1");
  return 0;
}

static oar_phrase contents_of(const char *path) {
  oar_text text = testing_read(path);
  oar_phrase start = oar_phrasef("%s", text.data);
  oar_text_free(&text);
  return start;
}

static double number_after(const char *text, const char *prefix) {
  assert_contains(text, prefix);
  return strtod(strstr(text, prefix) + strlen(prefix), NULL);
}

TEST(init_names_the_table_from_the_models_folder_and_keeps_an_earlier_model) {
  oar_text model = testing_read("models/kind.pbtxt");
  assert_contains(model.data,
                  "file: \"../tables/t.csv\"\n    column: [\"size\"]\n"
                  "    categorical: [\"colour\"]\n");
  oar_text_free(&model);
  command_fails("init tables/t.csv --target price --out models/kind.pbtxt", 1, "exists");
  command_fails("init tables/t.csv --target prise --out m", 1, "did you mean \"price\"?");
  command_fails("init tables/t.csv --target kind,price --out m", 1, "must be the only target");
  command_fails("init tables/t.csv --out m", 2, "--target is missing");
  testing_write_text("units.csv", "a,b\n$1,x\n$2.5,y\n$3,x\n$4,y\n$5,x\n$6,y\n");
  command_fails("init units.csv --target b --out m", 1, "\"$1\" has a unit");
  testing_write_text("dirty.csv", "a,b\n1,x\n2,y\n3 kg,x\n4,y\n");
  command_fails("init dirty.csv --target b --out m", 1,
                "line 4, column 1 (\"a\"): \"3 kg\" is not");
}

TEST(eval_repeats_the_runs_last_line_or_takes_another_table) {
  const char *line = command_succeeds("eval kind");
  assert_contains(line, "{\"split\": \"eval\", \"samples\": 24, ");
  assert_near(number_after(line, "\"loss\": "), fixture_metric("kind", 19, "loss"), 0);
  testing_write_text("e.csv", "Kind;Colour;Size\n=1+1;red;2,5\n=1+1;blue;21\n");
  assert_near(number_after(command_succeeds("eval kind e.csv"), "\"accuracy\": "), 0.5, 0);
  assert_contains(command_succeeds("eval kind --best --eval features=e.csv target=e.csv"),
                  "\"samples\": 2,");
}

TEST(predictions_find_columns_by_name_and_stay_text) {
  testing_write_text("new.csv", "@note,COLOUR,size\n\"-2+\"\"3\",red,21\n-5,blue,2.5\n");
  command_succeeds("predict kind new.csv --keep @note --out p.csv");
  assert_string_equal(contents_of("p.csv").text,
                      "\"'@note\",predicted_kind\n"
                      "\"'-2+\"\"3\",\"big, \"\"very\"\"\"\n"
                      "-5,\"'=1+1\"\n");
  command_succeeds("predict kind new.csv --probabilities --out p.tsv");
  assert_contains(contents_of("p.tsv").text, "predicted_kind\tprobability_=1+1\t\"probability_big");
  double probability = number_after(contents_of("p.tsv").text, "'=1+1\"\t");
  assert_true(probability > 0.6 && probability <= 1);

  command_succeeds("predict kind --feed features=new.csv --probabilities --out p.npy");
  oar_array *array;
  assert_ok(oar_array_load("p.npy", OAR_ANY_DTYPE, &array));
  oar_feed view;
  oar_array_view(array, "", &view);
  const float *rows = view.data;
  assert_true(view.dtype == OAR_FLOAT32 && view.shape[0] == 2 && view.shape[1] == 2);
  assert_near(rows[2], (float)probability, 0);
  assert_near(rows[2] + rows[3], 1, 1e-6);
  oar_array_free(array);
}

TEST(failed_prediction_leaves_every_file_as_it_was) {
  testing_write_text("gap.csv", "colour,size\nred,1\nred,\n");
  testing_write_text("kept.csv", "earlier");
  command_fails("predict kind gap.csv --out kept.csv", 1,
                "line 3, column 2 (\"size\"): it is blank");
  command_fails("predict kind tables/t.csv --fetch fc1.bias --out kept.csv", 2, "no input of");
  assert_string_equal(contents_of("kept.csv").text, "earlier");
  command_fails("predict kind tables/t.csv --out tables/../tables/t.csv", 2, "is the data");
  testing_write_text("narrow.csv", "colour,weight\nred,1\n");
  command_fails("predict kind narrow.csv --out p.csv", 1, "has no column \"size\"");
}

TEST(regression_predicts_in_the_tables_units) {
  command_succeeds("init tables/t.csv:size,colour --target price --out price.pbtxt");
  command_succeeds("train price.pbtxt --out price --epochs 30 --eval-every 999 --threads 1");
  testing_write_text("new.csv", "size,colour\n21,red\n");
  testing_write_text("p.csv", "");
  assert_int_equal(symlink("p.csv", "link"), 0);
  command_succeeds("predict price new.csv --out link");
  assert_near(number_after(contents_of("p.csv").text, "predicted_price\n"), 7600.5, 0.01);
  command_fails("predict price new.csv --probabilities --out p.csv", 2, "no probabilities");
}

TEST(row_that_is_left_out_keeps_its_place_among_the_predictions) {
  testing_write_text("gaps.csv", "a,y\n,no\n-4,no\n,yes\n4,yes\n,no\n");
  testing_write_text(
      "flag.pbtxt",
      "input { name: 'x' shape: [-1, 1] } input { name: 'y' shape: [-1, 1] } output: 's'"
      "op { type: 'linear' input: 'x' output: 's' attr { name: 'units' i: 1 } }"
      "op { type: 'binary_cross_entropy_with_logits' input: ['s', 'y'] output: 'loss' }"
      "training { loss: 'loss' optimizer { type: SGD learning_rate: 1 } steps: 5"
      "  train_data { input: 'x' file: 'gaps.csv' missing: DROP_ROW }"
      "  train_data { input: 'y' file: 'gaps.csv:y' class_name: ['no', 'yes'] } }");
  const char *const commands[] = {"train flag.pbtxt --out flag --threads 1", "eval flag gaps.csv"};
  for (size_t i = 0; i < OAR_COUNT(commands); i++) {
    testing_outcome outcome = testing_finish(command_start(commands[i], NULL));
    assert_int_equal(outcome.status, 0);
    assert_contains(outcome.err, "gaps.csv: 3 of 5 rows are left out for a missing value\n");
  }
  command_succeeds("predict flag gaps.csv --out p.csv");
  assert_string_equal(contents_of("p.csv").text, "predicted_y\n\"\"\nno\n\"\"\nyes\n\"\"\n");
}

TEST(flags_choose_columns_and_the_fraction_to_hold_out) {
  testing_write_text("plain.csv", "a,b,c,d,n\n1,2,3,4,x\n2,2,3,4,y\n3,2,3,4,x\n4,2,3,4,y\n");
  command_succeeds(
      "train model.pbtxt --train x=plain.csv:a..d label=plain.csv:n --eval-fraction 0.25 "
      "--epochs 1 --out plain");
  assert_string_equal(fixture_schedule("plain").text, "train 1 1 3, eval 1 1 1");
  write_table("copy.csv");
  command_succeeds(
      "train models/kind.pbtxt --train features=copy.csv target=copy.csv --out copy "
      "--epochs 10 --threads 1");
  assert_true(fixture_files_are_equal("copy/metrics.jsonl", "kind/metrics.jsonl"));
  command_fails("train model.pbtxt --eval-fraction 1", 2, "below 1");
}

TEST(run_from_other_weights_uses_their_preprocessing) {
  testing_write_text("few.csv", "size,colour,kind\n2,red,=1+1\n3,red,=1+1\n2.5,red,=1+1\n");
  for (int steps = 1; steps <= 2; steps++) {
    command_succeeds(oar_phrasef("train models/kind.pbtxt --train features=few.csv target=few.csv "
                                 "--init-from kind --out tuned --resume --steps %d",
                                 steps)
                         .text);
  }
  assert_near(number_after(command_succeeds("eval tuned tables/t.csv"), "\"accuracy\": "), 1, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(init_names_the_table_from_the_models_folder_and_keeps_an_earlier_model),
      cmocka_unit_test(eval_repeats_the_runs_last_line_or_takes_another_table),
      cmocka_unit_test(predictions_find_columns_by_name_and_stay_text),
      cmocka_unit_test(failed_prediction_leaves_every_file_as_it_was),
      cmocka_unit_test(regression_predicts_in_the_tables_units),
      cmocka_unit_test(row_that_is_left_out_keeps_its_place_among_the_predictions),
      cmocka_unit_test(flags_choose_columns_and_the_fraction_to_hold_out),
      cmocka_unit_test(run_from_other_weights_uses_their_preprocessing),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
