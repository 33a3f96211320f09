// Writes lines of metrics in the format of TensorBoard's event files.
#ifndef OARLOCK_TRAINER_METRICS_TENSORBOARD_H_
#define OARLOCK_TRAINER_METRICS_TENSORBOARD_H_

#include "base/text.h"

#define OAR_EVENTS_PREFIX "events.out.tfevents."

// Appends the start of a file. It makes TensorBoard discard what earlier files say about `step` and
// later steps, which a resumed run takes again.
void oar_events_begin(oar_text *out, int64_t step);

// Appends a report's values, under tags such as "loss/eval".
void oar_events_add(oar_text *out, const oar_report *report);

#endif  // OARLOCK_TRAINER_METRICS_TENSORBOARD_H_
