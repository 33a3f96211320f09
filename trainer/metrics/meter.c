#include "trainer/metrics/meter.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "executor/executor.h"

// ---- Choosing what to measure -------------------------------------------------------------------

static oar_error *add_value(oar_meter *meter, const oar_program *program, const char **values,
                            const char *value_name, const char *reported_name) {
  oar_value *value;
  OAR_TRY(oar_program_find(program, value_name, &value));
  for (int axis = 0; axis < oar_value_rank(value); axis++) {
    if (oar_value_size(value, axis) == 1) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" is not a scalar; take its mean", value_name);
  }
  meter->names[meter->count] = reported_name;
  values[meter->count++] = value_name;
  return NULL;
}

static oar_error *add_metric(oar_meter *meter, const oar_program *program, const char **values,
                             const char *name) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "the name is NULL");
  for (size_t i = 0; i < meter->count; i++) {
    bool is_same = strcmp(values[i], name) == 0;
    if (is_same && strcmp(meter->names[i], name) == 0) return NULL;
  }
  static const char *const taken[] = {"step", "epoch", "split", "samples", "loss"};
  for (size_t i = 0; i < OAR_COUNT(taken); i++) {
    if (strcmp(taken[i], name) != 0) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "a line of metrics has its own \"%s\"; use another name",
                      name);
  }
  return add_value(meter, program, values, name, name);
}

static oar_error *prepare_tally(oar_arena *arena, oar_meter *meter) {
  const oar_metrics *metrics = meter->metrics;
  meter->fetches = OAR_NEW(arena, oar_fetch, metrics->statistics.count);
  if (!meter->fetches) return oar_out_of_memory();
  meter->tally.statistics = metrics->statistics.items;
  OAR_EACH (statistic, metrics->statistics) {
    meter->fetches[meter->fetch_count++].name = statistic->name;
    meter->tally.mean_count += statistic->fold == OAR_FOLD_MEAN;
    meter->sum_count += (size_t)oar_element_count(&statistic->type);
  }
  meter->tally.sums = OAR_NEW(arena, double, meter->sum_count);
  if (!meter->tally.sums) return oar_out_of_memory();
  oar_meter_reset(meter);
  return NULL;
}

oar_error *oar_meter_create(oar_arena *arena, oar_executor *executor, const oar_training *training,
                            oar_meter *meter) {
  const oar_program *program = oar_executor_program(executor);
  size_t most = 1 + training->metric_count;
  const char **values = OAR_NEW(arena, const char *, most);
  meter->names = OAR_NEW(arena, const char *, most);
  meter->values = OAR_NEW(arena, double, most);
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(
      oar_error_prefix(add_value(meter, program, values, training->loss, "loss"), "training loss"));
  for (size_t i = 0; i < training->metric_count; i++) {
    OAR_TRY(oar_error_prefix(add_metric(meter, program, values, training->metrics[i]),
                             "training metric"));
  }
  OAR_TRY(oar_executor_metrics(executor, values, meter->count, &meter->metrics));
  return prepare_tally(arena, meter);
}

// ---- Measuring ----------------------------------------------------------------------------------

oar_error *oar_meter_queue(oar_meter *meter, oar_executor *executor, bool training,
                           const oar_feed *feeds, size_t feed_count, int64_t rows) {
  meter->samples += rows;
  meter->tally.weight = (double)rows;
  return oar_executor_queue(executor, training, feeds, feed_count, meter->fetches,
                            meter->fetch_count, &meter->tally);
}

const double *oar_meter_values(oar_meter *meter) {
  oar_metrics_compute(meter->metrics, meter->tally.sums, meter->samples, meter->values);
  for (size_t i = 0; meter->has_only_means && i < meter->count; i++) {
    meter->values[i] = meter->tally.sums[i] / (double)meter->samples;
  }
  return meter->values;
}

void oar_meter_reset(oar_meter *meter) {
  static const double starts[] = {
      [OAR_FOLD_MEAN] = 0,        [OAR_FOLD_SUM] = 0,
      [OAR_FOLD_PRODUCT] = 1,     [OAR_FOLD_LOGSUMEXP] = -INFINITY,
      [OAR_FOLD_MAX] = -INFINITY, [OAR_FOLD_MIN] = INFINITY,
  };
  meter->samples = 0;
  meter->has_only_means = false;
  double *sum = meter->tally.sums;
  OAR_EACH (statistic, meter->metrics->statistics) {
    for (int64_t i = 0; i < oar_element_count(&statistic->type); i++)
      *sum++ = starts[statistic->fold];
  }
}

// ---- In a checkpoint ----------------------------------------------------------------------------

void oar_meter_save(const oar_meter *meter, json_t **record) {
  json_t *sums = json_object(), *statistics = json_array();
  for (size_t i = 0; i < meter->count; i++) {
    oar_json_put(&sums, meter->names[i], oar_json_number_text(meter->tally.sums[i]));
  }
  for (size_t i = meter->count; i < meter->sum_count && !meter->has_only_means; i++) {
    if (json_array_append_new(statistics, oar_json_number_text(meter->tally.sums[i])) == 0)
      continue;
    json_decref(statistics);
    statistics = NULL;
  }
  oar_json_put(record, "sums", sums);
  oar_json_put(record, "statistics", statistics);
}

bool oar_meter_restore(oar_meter *meter, const json_t *record, int64_t samples) {
  const json_t *sums = json_object_get(record, "sums");
  const json_t *statistics = json_object_get(record, "statistics");
  bool is_whole = meter->count + json_array_size(statistics) == meter->sum_count;
  for (size_t i = 0; i < (is_whole ? meter->sum_count : meter->count); i++) {
    const char *text =
        json_string_value(i < meter->count ? json_object_get(sums, meter->names[i])
                                           : json_array_get(statistics, i - meter->count));
    if (!text) return false;
    meter->tally.sums[i] = oar_parse_number(text, NULL);
  }
  meter->samples = samples;
  meter->has_only_means = samples && !is_whole;
  return true;
}
