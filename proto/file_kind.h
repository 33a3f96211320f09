// Names the files that people give in place of another, for the message that refuses one.
#ifndef OARLOCK_PROTO_FILE_KIND_H_
#define OARLOCK_PROTO_FILE_KIND_H_

#include <stdbool.h>
#include <stddef.h>

// Such as "a safetensors checkpoint", judged by a file's first bytes. NULL if it is none we know.
const char *oar_file_kind(const void *start, size_t size);

// Whether the bytes hold no control character but tabs and line ends.
bool oar_is_plain_text(const void *start, size_t size);

#endif  // OARLOCK_PROTO_FILE_KIND_H_
