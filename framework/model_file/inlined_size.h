// Limits on the size of a program once its functions are inlined. A small file with nested calls or
// a large `repeat` could otherwise take any amount of time and memory to read.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_INLINED_SIZE_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_INLINED_SIZE_H_

#include "framework/model_file/reader.h"

// Fails, before anything is built, if inlining would give too many ops, or too many bytes of names
// or attributes. `reader->functions` must be filled.
void oar_model_reader_check_size(oar_model_reader *reader);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_INLINED_SIZE_H_
