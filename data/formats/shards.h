// Weights in several safetensors files, with an index such as model.safetensors.index.json whose
// "weight_map" gives each tensor's file.
#ifndef OARLOCK_DATA_FORMATS_SHARDS_H_
#define OARLOCK_DATA_FORMATS_SHARDS_H_

#include "data/formats/safetensors.h"

// `file` holds the contents of an index. Gives it the tensors that the index lists, and the
// metadata of all their files.
oar_error *oar_read_shards(oar_safetensors *file);

#endif  // OARLOCK_DATA_FORMATS_SHARDS_H_
