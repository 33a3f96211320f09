// The checkpoint format: a safetensors file with an executor's state as its tensors, and with
// metadata that includes a version and a checksum. docs/files.md specifies it.
#ifndef OARLOCK_TRAINER_CHECKPOINT_FORMAT_H_
#define OARLOCK_TRAINER_CHECKPOINT_FORMAT_H_

#include "base/text.h"
#include "data/formats/safetensors.h"

#define OAR_CHECKPOINT_VERSION "1"

// The keys of the metadata.
#define OAR_METADATA_VERSION "oarlock_format_version"
#define OAR_METADATA_CHECKSUM "oarlock_checksum"
#define OAR_METADATA_PROGRAM "oarlock_program"     // The model, as text.
#define OAR_METADATA_PREPROCESSING "oarlock_data"  // See data/table/preprocessing.h.
#define OAR_METADATA_SPLIT "oarlock_split"         // See trainer/input/split_record.h.
#define OAR_METADATA_RUN "oarlock_run"             // See trainer/fit/run_record.h.

// Returns the metadata's value for `key`, or NULL. The string belongs to `file`.
const char *oar_checkpoint_metadata(const oar_safetensors *file, const char *key);

// Lists the names and types of the executor's state as the tensors of `file`, with no data.
oar_error *oar_checkpoint_list_state(oar_executor *executor, oar_safetensors *file);

// Finds a tensor's bytes: its own data or, if it has none, the executor's state of that name. Bytes
// from the executor last only until the executor's next call. Reading the state one tensor at a
// time means that saving never holds a second copy of all of it.
oar_error *oar_checkpoint_tensor_bytes(oar_executor *executor, const oar_named_tensor *entry,
                                       const void **bytes);

// Computes the checksum, and leaves the tensors sorted by name. `executor` may be NULL if every
// tensor has its data.
oar_error *oar_checkpoint_checksum(oar_executor *executor, oar_safetensors *file,
                                   oar_phrase *checksum);

// Checks the version and the checksum of a file that was read from `path`. A file that another
// program wrote has neither, and passes.
oar_error *oar_checkpoint_verify(const char *path, oar_safetensors *file);

// Reads and verifies a file. The caller frees `file`, even after an error.
oar_error *oar_checkpoint_read(const char *path, oar_safetensors *file);

#endif  // OARLOCK_TRAINER_CHECKPOINT_FORMAT_H_
