// Recognises a file's format from its first bytes. When a user gives a file that Oarlock cannot
// read, such as a spreadsheet in place of a CSV file, the error can then say what the file is and
// how to convert it. Each function takes the first `size` bytes of the file, and returns only
// static strings.
#ifndef OARLOCK_BASE_FILE_KIND_H_
#define OARLOCK_BASE_FILE_KIND_H_

#include <stdbool.h>
#include <stddef.h>

// What the user gave the file as.
typedef enum { OAR_USE_DATA, OAR_USE_WEIGHTS, OAR_USE_MODEL } oar_file_use;

// Names the file's format, such as "a Parquet file". Returns NULL for an unknown format, and for
// UTF-8 text, including markup.
const char *oar_file_kind(const void *start, size_t size);

// Names the format if it is HTML, XML or JSON, which are text but not tables. Otherwise returns
// NULL.
const char *oar_markup_kind(const void *start, size_t size);

// Returns a clause that tells the user how to make the file fit for `use`, such as "unpack it".
const char *oar_file_advice(const void *start, size_t size, oar_file_use use);

bool oar_is_safetensors(const void *start, size_t size);

// Returns whether the bytes hold no ASCII control character below a space, except tabs and line
// ends.
bool oar_is_plain_text(const void *start, size_t size);

#endif  // OARLOCK_BASE_FILE_KIND_H_
