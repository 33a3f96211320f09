#include "trainer/rehearsal.h"

#include <math.h>

#include "executor/executor.h"
#include "framework/generator.h"

// The least and greatest may be labels that the loss ignores, so each has a runner-up.
enum { EXTREMES = 2 };

typedef struct {
  double value;
  int64_t row;
} extreme;

typedef OAR_LIST(int64_t) row_list;

static void keep_if_greatest(extreme *greatest, extreme candidate) {
  for (int i = 0; i < EXTREMES && candidate.value != greatest[i].value; i++) {
    if (candidate.value < greatest[i].value) continue;
    extreme displaced = greatest[i];
    greatest[i] = candidate;
    candidate = displaced;
  }
}

// Only an integer can be out of range. Only a number that is not finite can spoil a mean.
static void find_risky_rows(oar_dataset *data, const oar_column *column, row_list *rows) {
  bool is_floating = oar_is_floating(column->batch.type.dtype);
  if (is_floating && !oar_is_floating(column->all.type.dtype)) return;
  extreme found[2 * EXTREMES];
  for (size_t i = 0; i < OAR_COUNT(found); i++) found[i] = (extreme){-INFINITY, -1};
  int64_t width = oar_stored_width(&column->all);
  for (int64_t position = 0; position < data->rows && !(is_floating && found->row >= 0);
       position++) {
    int64_t row = oar_selection_row(&data->selection, position);
    if (is_floating) {
      if (!oar_stored_row_is_finite(&column->all, row)) found->row = row;
      continue;
    }
    for (int64_t i = 0; i < width; i++) {
      double value = oar_stored_number(&column->all, row, i);
      keep_if_greatest(found, (extreme){value, row});
      keep_if_greatest(found + EXTREMES, (extreme){-value, row});
    }
  }
  for (size_t i = 0; i < OAR_COUNT(found); i++) {
    if (found[i].row >= 0 && !OAR_PUSH(&data->arena, *rows, found[i].row)) return;
  }
}

// A whole batch, so that the plan is one that evaluation needs anyway.
static oar_error *try_rows(oar_executor *executor, oar_dataset *data, const oar_meter *meter,
                           const int64_t *rows, int64_t count) {
  for (int64_t i = 0; i < data->batch_size; i++) data->batch_rows[i] = rows[i % count];
  oar_dataset_gather(data, data->batch_size);
  oar_fetch *fetches = oar_arena_copy(&data->arena, meter->fetches, meter->count, sizeof *fetches);
  if (!fetches) return oar_out_of_memory();
  oar_error *error =
      oar_executor_infer(executor, data->feeds, data->columns.count, fetches, meter->count);
  if (error) return oar_dataset_explain(data, executor, error, "checking the evaluation data");
  if (isfinite(oar_load_float(fetches->dtype, fetches->result, 0))) return NULL;
  const char *blame = oar_dataset_blame(data, -1);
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

oar_error *oar_rehearse(oar_executor *executor, oar_dataset *data, const oar_meter *meter) {
  row_list rows = {0};
  OAR_EACH (column, data->columns) find_risky_rows(data, column, &rows);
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
