#include "trainer/fit/dry_run.h"

#include <math.h>

#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "trainer/batch_errors.h"

// The least and greatest may be labels that the loss ignores, so each has a runner-up.
enum { EXTREMES = 2 };

typedef struct {
  int64_t value;
  int64_t row;  // -1 until there is one.
} extreme;

typedef OAR_LIST(int64_t) row_list;

static void keep_if_greatest(extreme *greatest, extreme candidate) {
  for (extreme *kept = greatest; kept < greatest + EXTREMES && candidate.row >= 0; kept++) {
    if (kept->row >= 0 && candidate.value == kept->value) return;
    if (kept->row >= 0 && candidate.value < kept->value) continue;
    extreme displaced = *kept;
    *kept = candidate;
    candidate = displaced;
  }
}

static bool are_finite(const oar_tensor *batch, int64_t first, int64_t end) {
  int faults = 0;
  if (batch->type.dtype == OAR_FLOAT32) {  // The usual type gets a loop that is vectorised.
    for (int64_t i = first; i < end; i++) faults |= !isfinite(((const float *)batch->data)[i]);
  } else {
    for (int64_t i = first; i < end; i++) {
      faults |= !isfinite(oar_load_float(batch->type.dtype, batch->data, i));
    }
  }
  return !faults;
}

// Looks at the first `count` of `batch_rows`.
static void survey(const oar_dataset *data, const oar_dataset_input *column, int64_t count,
                   extreme *found) {
  const oar_tensor *batch = &column->batch;
  oar_raw_array_gather(&column->data, data->batch_rows, count, batch->type.dtype, batch->data);
  int64_t width = oar_raw_array_width(&column->data);
  for (int64_t i = 0; i < count; i++) {
    int64_t row = data->batch_rows[i], first = i * width, end = first + width;
    if (oar_is_floating(batch->type.dtype)) {
      if (found->row < 0 && !are_finite(batch, first, end)) found->row = row;
      continue;
    }
    for (int64_t j = first; j < end; j++) {
      int64_t value = oar_load_int(batch->type.dtype, batch->data, j);
      keep_if_greatest(found, (extreme){value, row});
      keep_if_greatest(found + EXTREMES, (extreme){~value, row});  // Which reverses the order.
    }
  }
}

// Only an integer can be out of range. Only a number that is not finite can spoil a mean.
static void find_risky_rows(oar_dataset *data, const oar_dataset_input *column, row_list *rows) {
  bool is_floating = oar_is_floating(column->batch.type.dtype);
  if (is_floating && !oar_is_floating(column->data.type.dtype)) return;
  extreme found[2 * EXTREMES];
  for (size_t i = 0; i < OAR_COUNT(found); i++) found[i] = (extreme){.row = -1};
  for (int64_t start = 0; start < data->rows; start += data->batch_size) {
    int64_t count = oar_min(data->batch_size, data->rows - start);
    for (int64_t i = 0; i < count; i++) {
      data->batch_rows[i] = oar_subset_row(&data->subset, start + i);
    }
    survey(data, column, count, found);
    if (is_floating && found->row >= 0) break;
  }
  for (size_t i = 0; i < OAR_COUNT(found); i++) {
    if (found[i].row >= 0 && !OAR_PUSH(&data->arena, *rows, found[i].row)) return;
  }
}

// A whole batch, so that the plan is one that evaluation needs anyway.
static oar_error *try_rows(oar_executor *executor, oar_dataset *data, oar_meter *meter,
                           const int64_t *rows, int64_t count) {
  for (int64_t i = 0; i < data->batch_size; i++) data->batch_rows[i] = rows[i % count];
  OAR_TRY(oar_dataset_agree(data, executor, oar_dataset_gather_batch(data, data->batch_size)));
  oar_error *error =
      oar_meter_queue(meter, executor, false, data->feeds, data->inputs.count, data->batch_size);
  if (!error) error = oar_executor_drain(executor);
  if (error) return oar_dataset_explain(data, executor, error, "checking the evaluation data");
  bool is_finite = isfinite(*meter->tally.sums);
  oar_meter_reset(meter);
  meter->tally.steps = 0;
  if (is_finite) return NULL;
  const char *blame = oar_dataset_locate_fault(data, -1);
  return *blame ? oar_errorf(OAR_ERROR_DATA, "the evaluation loss is not finite%s", blame) : NULL;
}

typedef struct {
  const char *name;
  int replica;
  oar_generator state;
} saved_generator;

typedef OAR_LIST(saved_generator) generator_list;

static oar_error *save_generators(oar_executor *executor, oar_arena *arena, generator_list *saved) {
  oar_feed state;
  for (size_t i = 0; oar_executor_state_at(executor, i, &state); i++) {
    saved_generator g = {oar_generator_name(state.name)};
    for (; g.name && g.replica < oar_executor_replica_count(executor); g.replica++) {
      OAR_TRY(oar_executor_get_generator(executor, g.replica, g.name, &g.state));
      if (!OAR_PUSH(arena, *saved, g)) return oar_out_of_memory();
    }
  }
  return NULL;
}

oar_error *oar_dry_run(oar_executor *executor, oar_dataset *data, oar_meter *meter) {
  row_list rows = {0};
  OAR_EACH (column, data->inputs) {
    find_risky_rows(data, column, &rows);
    OAR_TRY(oar_dataset_agree(data, executor, oar_raw_array_check_unchanged(&column->data)));
  }
  if (data->arena.failed) return oar_out_of_memory();
  if (!rows.count) return NULL;
  generator_list saved = {0};
  OAR_TRY(save_generators(executor, &data->arena, &saved));
  for (int64_t i = 0, count = (int64_t)rows.count; i < count; i += data->batch_size) {
    OAR_TRY(try_rows(executor, data, meter, rows.items + i, count - i));
  }
  OAR_EACH (g, saved) OAR_TRY(oar_executor_set_generator(executor, g->replica, g->name, &g->state));
  return NULL;
}
