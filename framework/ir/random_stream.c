// Derives the ids of random streams with CRC-32.
#include "framework/ir/random_stream.h"

#include <string.h>
#include <zlib.h>

uint32_t oar_random_stream_of(const char *name) {
  return (uint32_t)crc32_z(0, (const unsigned char *)name, strlen(name));
}

uint32_t oar_child_random_stream(uint32_t parent, uint32_t ordinal) {
  // Continue the parent's CRC, as if its name went on with a slash and three bytes.
  const unsigned char suffix[] = {'/', ordinal & 255, ordinal >> 8 & 255, ordinal >> 16 & 255};
  return (uint32_t)crc32(parent, suffix, sizeof suffix);
}
