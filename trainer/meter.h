// The loss and the metrics of one split, as exact means over the samples of uneven batches.
#ifndef OARLOCK_TRAINER_METER_H_
#define OARLOCK_TRAINER_METER_H_

#include "base/arena.h"
#include "executor/tally.h"

typedef struct {
  size_t count;
  const char **names;  // As reported: "loss", then the metrics.
  oar_fetch *fetches;
  oar_tally tally;  // For the executor to add to. Its count of steps is never reset.
  double *means;
  int64_t samples;
} oar_meter;

// Checks that the loss and the metrics are scalars whose names fit into a line of metrics.
oar_error *oar_meter_create(oar_arena *arena, const oar_program *program,
                            const oar_training *training, oar_meter *meter);

// Comes before a step on `rows` samples.
void oar_meter_expect(oar_meter *meter, int64_t rows);
// These need the executor to have been drained.
const double *oar_meter_means(oar_meter *meter);
void oar_meter_reset(oar_meter *meter);

#endif  // OARLOCK_TRAINER_METER_H_
