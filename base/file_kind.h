// Names the files that people give in place of another, for the message that refuses one. A file is
// judged by its first bytes.
#ifndef OARLOCK_BASE_FILE_KIND_H_
#define OARLOCK_BASE_FILE_KIND_H_

#include <stdbool.h>
#include <stddef.h>

typedef enum { OAR_USE_DATA, OAR_USE_WEIGHTS, OAR_USE_MODEL } oar_file_use;

// Such as "a Parquet file". NULL if it is none we know, or is text.
const char *oar_file_kind(const void *start, size_t size);
// The same for HTML, XML and JSON, which are text, but no table.
const char *oar_markup_kind(const void *start, size_t size);

// What to do with a file of a known kind that was given for this use, as a clause.
const char *oar_file_advice(const void *start, size_t size, oar_file_use use);

bool oar_is_safetensors(const void *start, size_t size);

// Whether the bytes hold no control character but tabs and line ends.
bool oar_is_plain_text(const void *start, size_t size);

#endif  // OARLOCK_BASE_FILE_KIND_H_
