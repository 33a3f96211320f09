// Weights in several safetensors files, with an index such as model.safetensors.index.json whose
// "weight_map" gives each tensor's file.
#ifndef OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_
#define OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_

#include "data/formats/safetensors.h"

oar_error *oar_safetensors_read_weights(const char *path, oar_safetensors *file);

#endif  // OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_
