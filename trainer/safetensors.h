// The safetensors format: an 8-byte length, a JSON header of that length, and the tensors' bytes.
#ifndef OARLOCK_TRAINER_SAFETENSORS_H_
#define OARLOCK_TRAINER_SAFETENSORS_H_

#include <jansson.h>
#include <stdio.h>

#include "base/arena.h"
#include "framework/tensor.h"
#include "trainer/contents.h"

// The safetensors library refuses a longer header.
#define OAR_SAFETENSORS_HEADER_LIMIT 100000000

typedef struct {
  const char *name;
  oar_tensor tensor;
  int64_t offset;  // From the header's end.
} oar_named_tensor;

// Starts as {0}.
typedef struct {
  oar_arena arena;
  json_t *metadata;  // An object of strings, or NULL.
  OAR_LIST(oar_named_tensor) tensors;
  oar_contents contents;
} oar_safetensors;

// The tensors are aligned, and read-only. The caller frees `file` whatever happens.
oar_error *oar_safetensors_read(const char *path, oar_safetensors *file);
// The same for a file in memory, in which the tensors are left as they lie.
oar_error *oar_safetensors_parse(const char *bytes, size_t size, oar_safetensors *file);
void oar_safetensors_free(oar_safetensors *file);

// Sorts the tensors into the order in which the caller must then write their bytes.
oar_error *oar_safetensors_write_header(oar_safetensors *file, FILE *stream);

void oar_safetensors_sort_by_name(oar_safetensors *file);

#endif  // OARLOCK_TRAINER_SAFETENSORS_H_
