#include "trainer/meter.h"

#include <string.h>

static oar_error *add_value(oar_meter *meter, const oar_program *program, const char *value_name,
                            const char *reported_name) {
  oar_value *value;
  OAR_TRY(oar_program_find(program, value_name, &value));
  for (int axis = 0; axis < oar_value_rank(value); axis++) {
    if (oar_value_size(value, axis) == 1) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "\"%s\" is not a scalar; take its mean", value_name);
  }
  meter->names[meter->count] = reported_name;
  meter->fetches[meter->count++] = (oar_fetch){.name = value_name};
  return NULL;
}

static oar_error *add_metric(oar_meter *meter, const oar_program *program, const char *name) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "the name is NULL");
  for (size_t i = 0; i < meter->count; i++) {
    bool is_same = strcmp(meter->fetches[i].name, name) == 0;
    if (is_same && strcmp(meter->names[i], name) == 0) return NULL;
  }
  static const char *const taken[] = {"step", "epoch", "split", "samples", "loss"};
  for (size_t i = 0; i < OAR_COUNT(taken); i++) {
    if (strcmp(taken[i], name) != 0) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "a line of metrics has its own \"%s\"; use another name",
                      name);
  }
  return add_value(meter, program, name, name);
}

oar_error *oar_meter_create(oar_arena *arena, const oar_program *program,
                            const oar_training *training, oar_meter *meter) {
  size_t most = 1 + training->metric_count;
  *meter = (oar_meter){
      .names = OAR_NEW(arena, const char *, most),
      .fetches = OAR_NEW(arena, oar_fetch, most),
      .tally.sums = OAR_NEW(arena, double, most),
      .means = OAR_NEW(arena, double, most),
  };
  if (arena->failed) return oar_out_of_memory();
  OAR_TRY(oar_error_within(add_value(meter, program, training->loss, "loss"), "training loss"));
  for (size_t i = 0; i < training->metric_count; i++) {
    OAR_TRY(oar_error_within(add_metric(meter, program, training->metrics[i]), "training metric"));
  }
  return NULL;
}

void oar_meter_expect(oar_meter *meter, int64_t rows) {
  meter->samples += rows;
  meter->tally.weight = (double)rows;
}

const double *oar_meter_means(oar_meter *meter) {
  for (size_t i = 0; i < meter->count; i++) {
    meter->means[i] = meter->tally.sums[i] / (double)meter->samples;
  }
  return meter->means;
}

void oar_meter_reset(oar_meter *meter) {
  meter->samples = 0;
  memset(meter->tally.sums, 0, meter->count * sizeof *meter->tally.sums);
}
