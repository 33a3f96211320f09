// Fingerprints of data sets, by which a run tells whether its data has changed since a checkpoint.
#ifndef OARLOCK_TRAINER_INPUT_FINGERPRINT_H_
#define OARLOCK_TRAINER_INPUT_FINGERPRINT_H_

#include <jansson.h>

#include "data/dataset.h"

// Returns a new JSON object with a string for each input, which gives the type, shape and checksum
// of its data. The keys read well in a message, such as `input "x"`. NULL means out of memory.
json_t *oar_dataset_fingerprint(const oar_dataset *dataset);

#endif  // OARLOCK_TRAINER_INPUT_FINGERPRINT_H_
