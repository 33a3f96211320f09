// Chooses the statistics that a meter fetches, computes its values, and saves its totals.
#include "trainer/metrics/meter.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "executor/executor.h"

// ---- Choosing what to measure -------------------------------------------------------------------

// `value_names` runs parallel to `meter->names`, and has each value's name in the program.
static oar_error *add_value(oar_meter *meter, const oar_program *program, const char **value_names,
                            const char *value_name, const char *reported_name) {
  oar_value *value;
  OAR_TRY(oar_program_find(program, value_name, &value));
  for (int axis = 0; axis < oar_value_rank(value); axis++) {
    if (oar_value_size(value, axis) == 1) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" is not a scalar; take its mean", value_name);
  }
  meter->names[meter->count] = reported_name;
  value_names[meter->count] = value_name;
  meter->count++;
  return NULL;
}

static oar_error *add_metric(oar_meter *meter, const oar_program *program, const char **value_names,
                             const char *name) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "the name is NULL");
  for (size_t i = 0; i < meter->count; i++) {
    bool is_repeated = strcmp(value_names[i], name) == 0 && strcmp(meter->names[i], name) == 0;
    if (is_repeated) return NULL;
  }
  static const char *const reserved[] = {"step", "epoch", "split", "samples", "loss"};
  for (size_t i = 0; i < OAR_COUNT(reserved); i++) {
    if (strcmp(reserved[i], name) != 0) continue;
    return oar_errorf(OAR_ERROR_PROGRAM,
                      "\"%s\" is reserved for another field of metrics.jsonl; use another name",
                      name);
  }
  return add_value(meter, program, value_names, name, name);
}

static oar_error *allocate_totals(oar_arena *arena, oar_meter *meter) {
  const oar_metrics *metrics = meter->metrics;
  meter->fetches = OAR_NEW(arena, oar_fetch, metrics->statistics.count);
  if (!meter->fetches) return oar_out_of_memory();
  meter->totals.statistics = metrics->statistics.items;
  OAR_EACH (statistic, metrics->statistics) {
    meter->fetches[meter->fetch_count++].name = statistic->name;
    if (statistic->reduction == OAR_STATISTIC_MEAN) meter->totals.mean_count++;
    meter->sum_count += (size_t)oar_element_count(&statistic->type);
  }
  meter->totals.sums = OAR_NEW(arena, double, meter->sum_count);
  if (!meter->totals.sums) return oar_out_of_memory();
  oar_meter_reset(meter);
  return NULL;
}

oar_error *oar_meter_create(oar_arena *arena, oar_executor *executor, const oar_training *training,
                            oar_meter *meter) {
  const oar_program *program = oar_executor_program(executor);
  size_t capacity = 1 + training->metric_count;
  const char **value_names = OAR_NEW(arena, const char *, capacity);
  meter->names = OAR_NEW(arena, const char *, capacity);
  meter->values = OAR_NEW(arena, double, capacity);
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(oar_error_prefix(add_value(meter, program, value_names, training->loss, "loss"),
                           "training loss"));
  for (size_t i = 0; i < training->metric_count; i++) {
    OAR_TRY(oar_error_prefix(add_metric(meter, program, value_names, training->metrics[i]),
                             "training metric"));
  }
  OAR_TRY(oar_executor_metrics(executor, value_names, meter->count, &meter->metrics));
  return allocate_totals(arena, meter);
}

// ---- Measuring ----------------------------------------------------------------------------------

oar_error *oar_meter_queue(oar_meter *meter, oar_executor *executor, bool training,
                           const oar_dataset *dataset) {
  meter->samples += dataset->batch_row_count;
  meter->totals.weight = (double)dataset->batch_row_count;
  return oar_executor_queue(executor, training, dataset->feeds, dataset->inputs.count,
                            meter->fetches, meter->fetch_count, &meter->totals);
}

const double *oar_meter_values(oar_meter *meter) {
  if (meter->has_only_means) {
    for (size_t i = 0; i < meter->count; i++) {
      meter->values[i] = meter->totals.sums[i] / (double)meter->samples;
    }
  } else {
    oar_metrics_compute(meter->metrics, meter->totals.sums, meter->samples, meter->values);
  }
  return meter->values;
}

void oar_meter_reset(oar_meter *meter) {
  static const double identities[] = {
      [OAR_STATISTIC_MEAN] = 0,        [OAR_STATISTIC_SUM] = 0,
      [OAR_STATISTIC_PRODUCT] = 1,     [OAR_STATISTIC_LOGSUMEXP] = -INFINITY,
      [OAR_STATISTIC_MAX] = -INFINITY, [OAR_STATISTIC_MIN] = INFINITY,
  };
  meter->samples = 0;
  meter->has_only_means = false;
  double *sums = meter->totals.sums;
  OAR_EACH (statistic, meter->metrics->statistics) {
    int64_t count = oar_element_count(&statistic->type);
    for (int64_t i = 0; i < count; i++) sums[i] = identities[statistic->reduction];
    sums += count;
  }
}

// ---- In a checkpoint ----------------------------------------------------------------------------

// Returns the sums that follow those of the values, as a JSON array. NULL means out of memory.
static json_t *list_other_statistics(const oar_meter *meter) {
  json_t *statistics = json_array();
  if (meter->has_only_means) return statistics;
  for (size_t i = meter->count; i < meter->sum_count; i++) {
    if (json_array_append_new(statistics, oar_json_number_text(meter->totals.sums[i])) != 0) {
      json_decref(statistics);
      return NULL;
    }
  }
  return statistics;
}

void oar_meter_save(const oar_meter *meter, json_t **record) {
  json_t *sums = json_object();
  for (size_t i = 0; i < meter->count; i++) {
    oar_json_put(&sums, meter->names[i], oar_json_number_text(meter->totals.sums[i]));
  }
  oar_json_put(record, "sums", sums);
  oar_json_put(record, "statistics", list_other_statistics(meter));
}

static bool read_sum(const json_t *json, double *sum) {
  const char *text = json_string_value(json);
  if (text) *sum = oar_parse_number(text, NULL);
  return text != NULL;
}

bool oar_meter_restore(oar_meter *meter, const json_t *record, int64_t samples) {
  const json_t *sums = json_object_get(record, "sums");
  for (size_t i = 0; i < meter->count; i++) {
    if (!read_sum(json_object_get(sums, meter->names[i]), &meter->totals.sums[i])) return false;
  }
  const json_t *statistics = json_object_get(record, "statistics");
  double *other_sums = meter->totals.sums + meter->count;
  size_t other_count = meter->sum_count - meter->count;
  bool has_statistics = json_array_size(statistics) == other_count;
  for (size_t i = 0; has_statistics && i < other_count; i++) {
    if (!read_sum(json_array_get(statistics, i), &other_sums[i])) return false;
  }
  meter->samples = samples;
  meter->has_only_means = samples > 0 && !has_statistics;
  return true;
}
