// Picks the rows of evaluation data that are most likely to fail, and runs inference on them. These
// are the rows with the least and greatest integers, which may be out of range, and the first row
// with a number that is not finite, which may spoil a mean. The model itself then decides whether
// they are errors, so this file needs no knowledge of any op.
#include "trainer/fit/dry_run.h"

#include <math.h>

#include "executor/executor.h"
#include "trainer/fit/generator_snapshot.h"
#include "trainer/input/batch_errors.h"

// The least or the greatest integer may be a label that the loss ignores, so the runner-up is kept
// too.
enum { EXTREMES_KEPT = 2 };

typedef struct {
  int64_t value;
  int64_t row;  // -1 until a value has been found.
} extreme;

// What a scan of one input has found so far.
typedef struct {
  extreme greatest[EXTREMES_KEPT];
  extreme least[EXTREMES_KEPT];  // These hold ~value, which reverses the order without overflow.
  int64_t non_finite_row;        // -1 until one has been found.
} findings;

typedef OAR_LIST(int64_t) row_list;

// ---- Finding the risky rows ---------------------------------------------------------------------

// Inserts a candidate into a list of the greatest distinct values, which is in descending order.
static void keep_if_among_greatest(extreme kept[EXTREMES_KEPT], extreme candidate) {
  for (int i = 0; i < EXTREMES_KEPT && candidate.row >= 0; i++) {
    bool is_filled = kept[i].row >= 0;
    if (is_filled && candidate.value == kept[i].value) return;
    if (is_filled && candidate.value < kept[i].value) continue;
    extreme displaced = kept[i];
    kept[i] = candidate;
    candidate = displaced;
  }
}

// Neither loop exits early, so that the compiler can vectorize the one for float32, the usual type.
static bool are_finite(const oar_tensor *batch, int64_t first, int64_t end) {
  int any_non_finite = 0;
  if (batch->type.dtype == OAR_FLOAT32) {
    const float *numbers = batch->data;
    for (int64_t i = first; i < end; i++) any_non_finite |= !isfinite(numbers[i]);
  } else {
    for (int64_t i = first; i < end; i++) {
      any_non_finite |= !isfinite(oar_load_float(batch->type.dtype, batch->data, i));
    }
  }
  return !any_non_finite;
}

// Scans one input's values in the first `count` of `dataset->batch_rows`.
static void scan_batch(const oar_dataset *dataset, const oar_dataset_input *input, int64_t count,
                       findings *found) {
  const oar_tensor *batch = &input->batch;
  oar_raw_array_gather(&input->data, dataset->batch_rows, count, batch->type.dtype, batch->data);
  int64_t width = oar_raw_array_width(&input->data);
  for (int64_t i = 0; i < count; i++) {
    int64_t row = dataset->batch_rows[i];
    int64_t first = i * width;
    int64_t end = first + width;
    if (oar_is_floating(batch->type.dtype)) {
      if (are_finite(batch, first, end)) continue;
      found->non_finite_row = row;
      return;
    }
    for (int64_t j = first; j < end; j++) {
      int64_t value = oar_load_int(batch->type.dtype, batch->data, j);
      keep_if_among_greatest(found->greatest, (extreme){.value = value, .row = row});
      keep_if_among_greatest(found->least, (extreme){.value = ~value, .row = row});
    }
  }
}

// Ignores a row of -1. Running out of memory sets `arena->failed`.
static void add_row(oar_arena *arena, row_list *rows, int64_t row) {
  if (row >= 0) (void)OAR_PUSH(arena, *rows, row);
}

static void find_risky_rows(oar_dataset *dataset, const oar_dataset_input *input, row_list *rows) {
  // Integers that feed a floating input, such as pixels, are neither indices nor non-finite.
  if (oar_is_floating(input->batch.type.dtype) && !oar_is_floating(input->data.type.dtype)) return;
  findings found = {.non_finite_row = -1};
  for (int i = 0; i < EXTREMES_KEPT; i++) {
    found.greatest[i].row = -1;
    found.least[i].row = -1;
  }
  for (int64_t start = 0; start < dataset->rows; start += dataset->batch_size) {
    int64_t count = oar_min(dataset->batch_size, dataset->rows - start);
    for (int64_t i = 0; i < count; i++) {
      dataset->batch_rows[i] = oar_subset_row(&dataset->subset, start + i);
    }
    scan_batch(dataset, input, count, &found);
    if (found.non_finite_row >= 0) break;
  }
  add_row(&dataset->arena, rows, found.non_finite_row);
  for (int i = 0; i < EXTREMES_KEPT; i++) add_row(&dataset->arena, rows, found.greatest[i].row);
  for (int i = 0; i < EXTREMES_KEPT; i++) add_row(&dataset->arena, rows, found.least[i].row);
}

// ---- Running them -------------------------------------------------------------------------------

// Runs inference on one batch of `rows`. The rows repeat to fill the batch, so that its plan is one
// that evaluation needs anyway.
static oar_error *try_rows(oar_executor *executor, oar_dataset *dataset, oar_meter *meter,
                           const int64_t *rows, int64_t count) {
  for (int64_t i = 0; i < dataset->batch_size; i++) dataset->batch_rows[i] = rows[i % count];
  OAR_TRY(oar_agree_on_batch(dataset, executor,
                             oar_dataset_gather_batch(dataset, dataset->batch_size)));
  oar_error *error = oar_meter_queue(meter, executor, /*training=*/false, dataset);
  if (!error) error = oar_executor_drain(executor);
  if (error) {
    return oar_explain_batch_error(dataset, executor, error, "checking the evaluation data");
  }
  bool loss_is_finite = isfinite(meter->totals.sums[OAR_METER_LOSS]);
  oar_meter_reset(meter);
  meter->totals.steps = 0;
  if (loss_is_finite) return NULL;
  // If no value in the data is to blame, the untrained weights may be, which is no error.
  const char *blame = oar_dataset_locate_fault(dataset, -1);
  return *blame ? oar_errorf(OAR_ERROR_DATA, "the evaluation loss is not finite%s", blame) : NULL;
}

oar_error *oar_dry_run(oar_executor *executor, oar_dataset *dataset, oar_meter *meter) {
  row_list rows = {0};
  OAR_EACH (input, dataset->inputs) {
    find_risky_rows(dataset, input, &rows);
    OAR_TRY(oar_agree_on_batch(dataset, executor, oar_raw_array_check_unchanged(&input->data)));
  }
  if (dataset->arena.failed) return oar_out_of_memory();
  if (!rows.count) return NULL;
  oar_generator_snapshot snapshot = {0};
  OAR_TRY(oar_generator_snapshot_take(&snapshot, &dataset->arena, executor));
  int64_t count = (int64_t)rows.count;
  for (int64_t first = 0; first < count; first += dataset->batch_size) {
    OAR_TRY(try_rows(executor, dataset, meter, rows.items + first, count - first));
  }
  return oar_generator_snapshot_restore(&snapshot, executor);
}
