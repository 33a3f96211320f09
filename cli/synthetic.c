#include "cli/synthetic.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_COUNT = 16, MOST_BYTES_OF_BATCHES = 1 << 30 };

static bool is_floating(oar_dtype dtype) {
  return dtype == OAR_FLOAT32 || dtype == OAR_FLOAT64 || dtype == OAR_FLOAT16 ||
         dtype == OAR_BFLOAT16;
}

// Box and Muller's transform.
static double normal(unsigned short *stream) {
  double radius = sqrt(-2 * log(1 - erand48(stream)));
  return radius * cos(2 * M_PI * erand48(stream));
}

static int fill(char *data, oar_dtype dtype, size_t count, int64_t classes,
                unsigned short *stream) {
  for (size_t i = 0; i < count; i++) {
    double number = is_floating(dtype) ? normal(stream) : floor(erand48(stream) * (double)classes);
    CLI_TRY(oar_convert(OAR_FLOAT64, &number, dtype, data + i * oar_dtype_size(dtype), 1));
  }
  return CLI_SUCCESS;
}

// Stores the count of elements too, or SIZE_MAX if there are more.
static int bind_shape(const oar_program *program, const oar_inspect_options *sizes,
                      const oar_value *input, int64_t *shape, size_t *count) {
  *count = 1;
  for (int axis = 0; axis < oar_value_rank(input); axis++) {
    const char *name = oar_value_size_name(input, axis);
    shape[axis] = oar_value_size(input, axis);
    if (name) CLI_TRY(oar_program_assume_size(program, sizes, name, &shape[axis]));
    if (__builtin_mul_overflow(*count, shape[axis], count)) *count = SIZE_MAX;
  }
  return CLI_SUCCESS;
}

int cli_make_batches(const oar_program *program, const oar_inspect_options *sizes, int64_t classes,
                     cli_batches *batches) {
  cli_list names = cli_names(program, OAR_LIST_INPUTS);
  oar_value **inputs = cli_allocate(names.count, sizeof(oar_value *));
  *batches =
      (cli_batches){cli_allocate(BATCH_COUNT * names.count, sizeof(oar_feed)), 1, names.count};
  double batch_bytes = 0;
  for (size_t i = 0; i < names.count; i++) {
    CLI_TRY(oar_program_find(program, names.items[i], &inputs[i]));
    int64_t shape[OAR_MAX_RANK];
    size_t count;
    CLI_CHECK(bind_shape(program, sizes, inputs[i], shape, &count));
    batch_bytes += (double)count * (double)oar_dtype_size(oar_value_dtype(inputs[i]));
    // With floats alone all batches would be equal, so one serves.
    if (!is_floating(oar_value_dtype(inputs[i]))) batches->batch_count = BATCH_COUNT;
  }
  while (batches->batch_count > 1 &&
         (double)batches->batch_count * batch_bytes > MOST_BYTES_OF_BATCHES) {
    batches->batch_count /= 2;
  }

  unsigned short stream[3] = {0x330e, 0xabcd, 0x1234};
  for (size_t i = 0; i < names.count; i++) {
    oar_dtype dtype = oar_value_dtype(inputs[i]);
    int64_t *shape = cli_allocate(OAR_MAX_RANK, sizeof *shape);
    size_t count;
    CLI_CHECK(bind_shape(program, sizes, inputs[i], shape, &count));
    for (size_t batch = 0; batch < batches->batch_count; batch++) {
      char *data = cli_allocate(count, oar_dtype_size(dtype));
      batches->feeds[batch * names.count + i] =
          (oar_feed){names.items[i], dtype, oar_value_rank(inputs[i]), shape, data};
      if (batch && is_floating(dtype)) {
        memcpy(data, batches->feeds[i].data, count * oar_dtype_size(dtype));
      } else {
        CLI_CHECK(fill(data, dtype, count, classes, stream));
      }
    }
  }
  return CLI_SUCCESS;
}
