// A run's identity: the settings, learning rates and data that a resumed run must share with the
// run that it continues. Checkpoints store it as JSON. Its values are strings that a message can
// quote, so their wording is part of the format.
#ifndef OARLOCK_TRAINER_FIT_IDENTITY_H_
#define OARLOCK_TRAINER_FIT_IDENTITY_H_

#include <jansson.h>

#include "data/formats/safetensors.h"
#include "trainer/fit/config.h"
#include "trainer/fit/splits.h"

// Builds the identity of a run whose data is open, which reads all of that data. The caller
// releases
// `*identity`, even after an error. `arena` is for scratch memory.
oar_error *oar_run_identity_create(oar_arena *arena, oar_executor *executor,
                                   const oar_fit_config *config, const oar_fit_splits *splits,
                                   json_t **identity);

// Fails, naming the first difference, unless this run may continue from `checkpoint`, whose
// identity is `saved`. It may change the learning rates in `identity` to those in `saved`.
oar_error *oar_run_identity_check(const oar_executor *executor, json_t *identity,
                                  const json_t *saved, const oar_safetensors *checkpoint);

#endif  // OARLOCK_TRAINER_FIT_IDENTITY_H_
