// Op versions. A stored program lists the version of each op type that it uses, and an op of an
// older version has its attributes upgraded as it is read, so that it keeps its meaning.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_UPGRADE_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_UPGRADE_H_

#include "framework/model_file/reader.h"

// Checks the file's list of versions, and fills `reader->versions`.
void oar_read_op_versions(oar_model_reader *reader);

// Brings an op's `count` attributes from the file's version of its type to the current one, in
// place. `attributes` has room for `capacity`. `first_input` may be NULL. Returns the new count.
size_t oar_upgrade_attributes(oar_model_reader *reader, const Oarlock__Op *op,
                              const oar_value *first_input, oar_attribute *attributes, size_t count,
                              size_t capacity);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_UPGRADE_H_
