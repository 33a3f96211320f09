// Tells the format of a data file from its first bytes. The file's name plays no part.
#ifndef OARLOCK_DATA_FORMATS_DETECT_H_
#define OARLOCK_DATA_FORMATS_DETECT_H_

#include "base/error.h"
#include "data/formats/span.h"

typedef enum {
  OAR_DATA_NPY_OR_IDX,
  OAR_DATA_NPZ,
  OAR_DATA_SAFETENSORS,
  OAR_DATA_TEXT,  // A table or a plain text, and whatever matches no other format.
} oar_data_format;

// Detects the format of a file that is not empty.
oar_data_format oar_detect_format(oar_span head);

// Returns whether a file that is not valid text is binary, and not text with a bad character.
bool oar_looks_binary(oar_span head);

// Makes the error for a file that cannot be used as data. It says what the file is, such as "a
// Parquet file", and how to convert it.
OAR_NEVER_NULL oar_error *oar_unsupported_format(oar_span head);

#endif  // OARLOCK_DATA_FORMATS_DETECT_H_
