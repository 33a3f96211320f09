// libFuzzer's entry points. OARLOCK_FUZZ_TARGET names the target to run, and its seeds are added to
// the folder that OARLOCK_FUZZ_CORPUS names. With no target named, the program lists the targets
// and exits.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "tests/fuzz/targets.h"
#include "tests/ops/cases.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

static const fuzz_target *target;

static void save_seed(const void *bytes, size_t size, void *count) {
  const char *corpus = getenv("OARLOCK_FUZZ_CORPUS");
  if (!corpus) return;
  oar_text path = {0};
  oar_text_printf(&path, "%s/seed-%d", corpus, ++*(int *)count);
  assert_ok(oar_file_write(path.data, bytes, size));
  oar_text_free(&path);
}

// Saves a seed program for each test case of each op. Every second program also has gradients.
static void save_op_seeds(oar_format format, int *count) {
  for (size_t i = 0; i < op_case_count; i++) {
    unsigned dtypes = op_cases[i].dtypes;
    sketch *s = case_sketch(dtypes ? __builtin_ctz(dtypes) : OAR_FLOAT32, (case_sizes){3, 4, 2});
    s->fixed_sizes = true;
    const oar_op *op = add_call(s, op_cases[i].call);
    if (op->output_count) {
      oar_output(s->b, op->outputs[0]);
      oar_value *loss = OAR_OP(s->b, "sum", OAR_INPUTS(op->outputs[0]));
      OAR_EACH (feed, s->feeds) {
        oar_value *input, *gradient = NULL;
        assert_ok(oar_program_find(s->program, feed->name, &input));
        if (oar_is_floating(feed->dtype) && i % 2) {
          oar_gradients(s->b, loss, NULL, &input, 1, NULL, 0, &gradient);
        }
        if (gradient) oar_output(s->b, gradient);
      }
      oar_error_free(oar_builder_take_error(s->b));
    }
    char *bytes;
    size_t size;
    assert_ok(oar_program_serialize(s->program, format, &bytes, &size));
    save_seed(bytes, size, count);
    oar_free(bytes);
    sketch_free(s);
  }
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  (void)count, (void)arguments;
  const char *name = getenv("OARLOCK_FUZZ_TARGET");
  if (!name) {
    for (target = fuzz_targets; target->name; target++) puts(target->name);
    exit(0);
  }
  target = fuzz_targets;
  while (target->name && strcmp(target->name, name) != 0) target++;
  if (!target->name) {
    fprintf(stderr, "there is no target \"%s\"\n", name);
    exit(1);
  }
  int seeds = 0;
  target->prepare(save_seed, &seeds);
  if (strcmp(name, "text_program") == 0) save_op_seeds(OAR_FORMAT_TEXT, &seeds);
  if (strcmp(name, "binary_program") == 0) save_op_seeds(OAR_FORMAT_BINARY, &seeds);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  target->run(bytes, size);
  return 0;
}

// Mutating bytes rarely leaves text valid. So half the mutations instead replace one number in the
// text by an extreme value.
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
  static const char *const extremes[] = {"0",
                                         "1",
                                         "2",
                                         "-1",
                                         "-2",
                                         "9",
                                         "65536",
                                         "2147483647",
                                         "4294967296",
                                         "281474976710656",
                                         "4611686018427387904",
                                         "9223372036854775807",
                                         "-9223372036854775808",
                                         "1e308",
                                         "nan"};
  uint64_t state = seed;
  // For an odd seed, choose one of the numbers by reservoir sampling.
  size_t start = size, numbers = 0;
  for (size_t i = 1; i < size && seed % 2; i++) {
    bool starts_number = isdigit(bytes[i]) && bytes[i - 1] && strchr(" [(,;:", bytes[i - 1]);
    if (starts_number && testing_below(&state, (int64_t)++numbers) == 0) start = i;
  }
  size_t end = start;
  while (end < size && (isdigit(bytes[end]) || bytes[end] == '.')) end++;
  const char *extreme = extremes[testing_below(&state, OAR_COUNT(extremes))];
  size_t length = strlen(extreme), new_size = size - (end - start) + length;
  if (!numbers || new_size > capacity) return LLVMFuzzerMutate(bytes, size, capacity);
  memmove(bytes + start + length, bytes + end, size - end);
  for (size_t i = 0; i < length; i++) bytes[start + i] = (uint8_t)extreme[i];
  return new_size;
}
