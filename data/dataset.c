// A data set's batches.
#include "data/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <zlib.h>

const oar_dataset_input *oar_dataset_find(const oar_dataset *dataset, const char *input) {
  OAR_EACH (column, dataset->inputs) {
    if (strcmp(column->name, input) == 0) return column;
  }
  return NULL;
}

uint32_t oar_dataset_input_checksum(const oar_dataset *dataset, const oar_dataset_input *column) {
  const oar_subset *s = &dataset->subset;
  const int64_t choice[] = {s->count, s->first, s->step, s->others};
  uLong crc = crc32_z(0, (const Bytef *)choice, sizeof choice);
  if (s->kept_rows) {
    crc = crc32_z(crc, (const Bytef *)s->kept_rows,
                  (size_t)(s->count + s->others) * sizeof *s->kept_rows);
  }
  if (dataset->is_held_out) return (uint32_t)crc;
  return oar_raw_array_crc(&column->data, (uint32_t)crc);
}

uint32_t oar_dataset_digest(const oar_dataset *dataset) {
  uLong sum = 0;  // Which the columns' order does not change.
  OAR_EACH (column, dataset->inputs) {
    sum += crc32_z(oar_dataset_input_checksum(dataset, column), (const Bytef *)column->name,
                   strlen(column->name));
  }
  return (uint32_t)sum;
}

int64_t oar_dataset_batch_count(const oar_dataset *dataset) {
  return oar_ceil_div(dataset->rows, dataset->batch_size);
}

oar_error *oar_dataset_gather_batch(oar_dataset *dataset, int64_t count) {
  dataset->batch_row_count = count;
  OAR_EACH (column, dataset->inputs) {
    column->batch.type.shape[0] = count;
    oar_raw_array_gather(&column->data, dataset->batch_rows, count, column->batch.type.dtype,
                         column->batch.data);
    OAR_TRY(oar_raw_array_check_unchanged(&column->data));
  }
  return NULL;
}

oar_error *oar_dataset_load_batch(oar_dataset *dataset, const oar_shuffle *order, int64_t index) {
  int64_t start = index * dataset->batch_size;
  int64_t count = oar_min(dataset->batch_size, dataset->rows - start);
  for (int64_t i = 0; i < count; i++) {
    int64_t position = order ? oar_shuffle_row(order, start + i) : start + i;
    dataset->batch_rows[i] = oar_subset_row(&dataset->subset, position);
  }
  return oar_dataset_gather_batch(dataset, count);
}

// Only a large array can be mapped, and its size, unlike its file, is the same for every process.
// Windows may leave a little of it out.
bool oar_dataset_may_be_mapped(const oar_dataset *dataset) {
  OAR_EACH (column, dataset->inputs) {
    if (oar_raw_array_byte_count(&column->data) >= OAR_LARGE_FILE_SIZE / 2) return true;
  }
  return false;
}

// ---- Blame --------------------------------------------------------------------------------------

static const char *place_of(oar_dataset *dataset, const oar_dataset_input *column, int64_t row) {
  oar_arena *arena = &dataset->arena;
  const oar_table *table = column->encoder.table;
  if (table) {
    return oar_arena_printf(arena, "line %zu of %s", oar_table_line(table, row), column->path);
  }
  return oar_arena_printf(arena, "row %" PRId64 " of %s", row, column->label);
}

// An index that is out of range comes from an integer input. If they all have one file, it is that.
static const char *blame_index(oar_dataset *dataset, int64_t failed_row) {
  const oar_dataset_input *suspect = NULL;
  bool is_known = true;
  OAR_EACH (column, dataset->inputs) {
    if (column->vocabulary_size) {
      return oar_arena_printf(&dataset->arena, "; the vocabulary of %s has %zu characters",
                              column->label, column->vocabulary_size);
    }
    if (oar_is_floating(column->batch.type.dtype)) continue;
    is_known &= !suspect || (column->source && column->source == suspect->source);
    suspect = column;
  }
  int64_t row = dataset->batch_rows[failed_row];
  const char *place = suspect && is_known
                          ? place_of(dataset, suspect, row)
                          : oar_arena_printf(&dataset->arena, "row %" PRId64 " of the %s data", row,
                                             dataset->split);
  if (!place) return NULL;
  return oar_arena_printf(&dataset->arena, "; row %" PRId64 " of its batch is %s", failed_row,
                          place);
}

static const char *blame_non_finite(oar_dataset *dataset) {
  OAR_EACH (column, dataset->inputs) {
    int64_t count = oar_element_count(&column->batch.type);
    for (int64_t i = 0; i < count; i++) {
      double value = oar_load_float(column->batch.type.dtype, column->batch.data, i);
      if (isfinite(value)) continue;
      int64_t width = count / dataset->batch_row_count, row = dataset->batch_rows[i / width];
      value = oar_raw_array_element(&column->data, row, i % width);
      oar_phrase what = oar_phrasef("%s", isnan(value) ? "a NaN" : "an infinity");
      if (isfinite(value)) {
        what = oar_phrasef("%s, which %s cannot hold", oar_number(value).text,
                           oar_dtype_name(column->batch.type.dtype));
      }
      const char *place = place_of(dataset, column, row);
      return place ? oar_arena_printf(&dataset->arena, "; %s has %s", place, what.text) : NULL;
    }
  }
  return NULL;
}

const char *oar_dataset_locate_fault(oar_dataset *dataset, int64_t failed_row) {
  bool has_row = failed_row >= 0 && failed_row < dataset->batch_row_count;
  const char *blame = has_row ? blame_index(dataset, failed_row) : blame_non_finite(dataset);
  return blame ? blame : "";
}
