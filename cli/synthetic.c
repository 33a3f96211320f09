// Fills synthetic batches from erand48() with a fixed seed, so every benchmark gets the same data.
#include "cli/synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/context.h"
#include "cli/output.h"

enum { MAX_BATCHES = 16, MAX_TOTAL_BYTES = 1 << 30 };

// An input of the program, with numbers for its dynamic sizes.
typedef struct {
  oar_feed feed;         // The input's name, type and shape, with no data.
  size_t element_count;  // SIZE_MAX if the true count overflows.
} sized_input;

static bool is_floating(oar_dtype dtype) {
  return dtype == OAR_FLOAT32 || dtype == OAR_FLOAT64 || dtype == OAR_FLOAT16 ||
         dtype == OAR_BFLOAT16;
}

// Draws a standard normal number by the Box-Muller transform.
static double draw_normal(unsigned short random_state[3]) {
  double radius = sqrt(-2 * log(1 - erand48(random_state)));
  return radius * cos(2 * M_PI * erand48(random_state));
}

static int fill_randomly(char *data, const sized_input *input, int64_t classes,
                         unsigned short random_state[3]) {
  oar_dtype dtype = input->feed.dtype;
  for (size_t i = 0; i < input->element_count; i++) {
    double number = is_floating(dtype) ? draw_normal(random_state)
                                       : floor(erand48(random_state) * (double)classes);
    CLI_TRY(oar_convert(OAR_FLOAT64, &number, dtype, data + i * oar_dtype_size(dtype), 1));
  }
  return CLI_SUCCESS;
}

static int size_input(const oar_program *program, const oar_inspect_options *sizes,
                      const char *name, sized_input *input) {
  oar_value *value;
  CLI_TRY(oar_program_find(program, name, &value));
  int rank = oar_value_rank(value);
  int64_t *shape = cli_allocate(OAR_MAX_RANK, sizeof *shape);
  size_t count = 1;
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = oar_value_size(value, axis);
    const char *size_name = oar_value_size_name(value, axis);
    if (size_name) CLI_TRY(oar_program_assume_size(program, sizes, size_name, &shape[axis]));
    if (__builtin_mul_overflow(count, shape[axis], &count)) count = SIZE_MAX;
  }
  input->feed =
      (oar_feed){.name = name, .dtype = oar_value_dtype(value), .rank = rank, .shape = shape};
  input->element_count = count;
  return CLI_SUCCESS;
}

static size_t choose_batch_count(const sized_input *inputs, size_t input_count) {
  size_t batch_count = 1;  // With floating inputs alone, all batches would be equal.
  double batch_bytes = 0;
  for (size_t i = 0; i < input_count; i++) {
    oar_dtype dtype = inputs[i].feed.dtype;
    batch_bytes += (double)inputs[i].element_count * (double)oar_dtype_size(dtype);
    if (!is_floating(dtype)) batch_count = MAX_BATCHES;
  }
  while (batch_count > 1 && (double)batch_count * batch_bytes > MAX_TOTAL_BYTES) batch_count /= 2;
  return batch_count;
}

int cli_make_batches(const oar_program *program, const oar_inspect_options *sizes, int64_t classes,
                     cli_batches *batches) {
  cli_list names = cli_names(program, OAR_LIST_INPUTS);
  sized_input *inputs = cli_allocate(names.count, sizeof *inputs);
  for (size_t i = 0; i < names.count; i++) {
    CLI_CHECK(size_input(program, sizes, names.items[i], &inputs[i]));
  }
  batches->feed_count = names.count;
  batches->batch_count = choose_batch_count(inputs, names.count);
  batches->feeds = cli_allocate(batches->batch_count * names.count, sizeof *batches->feeds);

  unsigned short random_state[3] = {0x330e, 0xabcd, 0x1234};
  for (size_t i = 0; i < names.count; i++) {
    const sized_input *input = &inputs[i];
    size_t element_size = oar_dtype_size(input->feed.dtype);
    for (size_t batch = 0; batch < batches->batch_count; batch++) {
      char *data = cli_allocate(input->element_count, element_size);
      oar_feed *feed = &batches->feeds[batch * names.count + i];
      *feed = input->feed;
      feed->data = data;
      if (batch > 0 && is_floating(feed->dtype)) {
        memcpy(data, batches->feeds[i].data, input->element_count * element_size);
      } else {
        CLI_CHECK(fill_randomly(data, input, classes, random_state));
      }
    }
  }
  return CLI_SUCCESS;
}
