// TensorBoard's event files: TFRecords, each of which holds a tensorflow.Event message.
#ifndef OARLOCK_TRAINER_METRICS_TENSORBOARD_H_
#define OARLOCK_TRAINER_METRICS_TENSORBOARD_H_

#include "base/text.h"

#define OAR_EVENTS_PREFIX "events.out.tfevents."

// Appends the start of a file, which makes a reader forget what earlier files say of `step` and
// later steps.
void oar_events_begin(oar_text *out, int64_t step);

// Appends a report's values, under tags such as "loss/eval".
void oar_events_add(oar_text *out, const oar_report *report);

#endif  // OARLOCK_TRAINER_METRICS_TENSORBOARD_H_
