// Weights that are sharded over several safetensors files. An index, such as
// model.safetensors.index.json, has a "weight_map" that names the file of each tensor.
#ifndef OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_
#define OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_

#include "base/error.h"
#include "data/formats/safetensors.h"

// Reads either one safetensors file or an index with its shards, and accepts tensors of any type.
// For an index, `file` gets the listed tensors and the merged metadata of all shards. The caller
// frees `file` even if this fails.
oar_error *oar_safetensors_read_weights(const char *path, oar_safetensors *file);

#endif  // OARLOCK_DATA_FORMATS_SAFETENSORS_INDEX_H_
