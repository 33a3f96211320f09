// Trains on a file of 5 GB, to check that it is mapped and not loaded. The file is sparse, so it
// takes no disk space.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "data/formats/npy.h"
#include "tests/trainer/fixtures.h"

enum { ROWS = 1250000, WIDTH = 1000, MAX_PRIVATE_KIB = 300 * 1000 };

static bool record_peak_memory(const oar_report *report, void *peak) {
  (void)report;
  oar_text status = testing_read("/proc/self/status");
  long kib = strtol(strstr(status.data, "RssAnon:") + strlen("RssAnon:"), NULL, 10);
  oar_text_free(&status);
  if (kib > *(long *)peak) *(long *)peak = kib;
  return true;
}

TEST(large_file_is_mapped_and_read_to_its_last_row) {
  testing_path path = testing_scratch("large.npy"), folder = testing_scratch("");
  oar_type type = {.dtype = OAR_FLOAT32, .rank = 2, .shape = {ROWS, WIDTH}};
  FILE *file = fopen(path.text, "wbe");
  oar_write_npy_header(file, &type);
  fseeko(file, (off_t)(oar_byte_count(&type) - sizeof(float)), SEEK_CUR);
  fwrite(&(float){1.0F * ROWS * WIDTH}, sizeof(float), 1, file);
  assert_int_equal(fclose(file), 0);

  oar_executor *executor = fixture_executor(
      "input { name: 'x' shape: [-1, 1000] } op { type: 'mean' input: 'x' output: 'mean' }"
      "op { type: 'linear' input: 'x' output: 'y' attr { name: 'units' i: 1 } }"
      "op { type: 'mean' input: 'y' output: 'loss' }"
      "training { loss: 'loss' metric: 'mean' optimizer { type: SGD } batch_size: 500"
      "           train_data { input: 'x' file: 'large.npy' } }",
      0);
  long peak = 0;
  oar_fit_options options = OAR_FIT_OPTIONS_INIT;
  options.data_dir = options.out_dir = folder.text;
  options.on_progress = record_peak_memory;
  options.user = &peak;
  assert_ok(oar_executor_fit(executor, &options));
  oar_executor_free(executor);
  unlink(path.text);
  print_message("at most %ld KiB of private memory\n", peak);
  assert_in_range(peak, 1, MAX_PRIVATE_KIB);
  assert_near(fixture_metric("", 0, "mean"), 1, 1e-6);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(large_file_is_mapped_and_read_to_its_last_row),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
