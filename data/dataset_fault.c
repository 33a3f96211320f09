// Traces the fault of a failed step back to a row of a data file. Two causes lie in the data: an
// index that is out of range, and a number that is not finite. The functions here return NULL if
// they find nothing or if memory runs out.
#include <inttypes.h>
#include <math.h>

#include "data/dataset.h"
#include "data/table/table.h"

static const char *describe_row(oar_dataset *dataset, const oar_dataset_input *input, int64_t row) {
  const oar_table *table = input->encoder.table;
  if (table) {
    size_t line = oar_table_line(table, row);
    return oar_arena_printf(&dataset->arena, "line %zu of %s", line, input->path);
  }
  return oar_arena_printf(&dataset->arena, "row %" PRId64 " of %s", row, input->label);
}

// A bad index comes from an integer input. Returns one if there is only one, or if they all come
// from the same file.
static const oar_dataset_input *find_index_input(const oar_dataset *dataset) {
  const oar_dataset_input *found = NULL;
  OAR_EACH (input, dataset->inputs) {
    if (oar_is_floating(input->batch.type.dtype)) continue;
    if (found && (!input->reader || input->reader != found->reader)) return NULL;
    found = input;
  }
  return found;
}

static const char *locate_bad_index(oar_dataset *dataset, int64_t failed_row) {
  oar_arena *arena = &dataset->arena;
  // A text has no bad rows: the model is too small for its vocabulary.
  OAR_EACH (input, dataset->inputs) {
    if (!input->vocabulary_size) continue;
    return oar_arena_printf(arena, "; the vocabulary of %s has %zu characters", input->label,
                            input->vocabulary_size);
  }
  const oar_dataset_input *input = find_index_input(dataset);
  int64_t row = dataset->batch_rows[failed_row];
  const char *place =
      input ? describe_row(dataset, input, row)
            : oar_arena_printf(arena, "row %" PRId64 " of the %s data", row, dataset->split);
  if (!place) return NULL;
  return oar_arena_printf(arena, "; row %" PRId64 " of its batch is %s", failed_row, place);
}

// Describes the number in the file from which a non-finite element of the batch was converted.
static oar_phrase describe_non_finite(double original, oar_dtype dtype) {
  if (isnan(original)) return oar_phrasef("a NaN");
  if (isinf(original)) return oar_phrasef("an infinity");
  return oar_phrasef("%s, which %s cannot hold", oar_number(original).text, oar_dtype_name(dtype));
}

static const char *locate_non_finite(oar_dataset *dataset) {
  OAR_EACH (input, dataset->inputs) {
    const oar_tensor *batch = &input->batch;
    int64_t count = oar_element_count(&batch->type);
    for (int64_t i = 0; i < count; i++) {
      if (isfinite(oar_load_float(batch->type.dtype, batch->data, i))) continue;
      int64_t width = count / dataset->batch_row_count;
      int64_t row = dataset->batch_rows[i / width];
      double original = oar_raw_array_element(&input->data, row, i % width);
      const char *place = describe_row(dataset, input, row);
      if (!place) return NULL;
      return oar_arena_printf(&dataset->arena, "; %s has %s", place,
                              describe_non_finite(original, batch->type.dtype).text);
    }
  }
  return NULL;
}

const char *oar_dataset_locate_fault(oar_dataset *dataset, int64_t failed_row) {
  bool has_row = failed_row >= 0 && failed_row < dataset->batch_row_count;
  const char *clause = has_row ? locate_bad_index(dataset, failed_row) : locate_non_finite(dataset);
  return clause ? clause : "";
}
