// Draws a run's learning curves as an SVG picture, with a panel for the loss and for each metric.
#ifndef OARLOCK_TRAINER_METRICS_CURVES_H_
#define OARLOCK_TRAINER_METRICS_CURVES_H_

#include "trainer/metrics/history.h"

// Appends the picture to `out`. A dashed line marks `best_step`, unless that is 0.
void oar_curves_draw(const oar_history *history, int64_t best_step, oar_text *out);

#endif  // OARLOCK_TRAINER_METRICS_CURVES_H_
