#include "proto/file_kind.h"

#include <string.h>

#define SIGNATURE(offset, bytes, kind) \
  { offset, bytes, sizeof(bytes) - 1, kind }

static const char utf16[] = "text in UTF-16 rather than UTF-8";
static const char utf32[] = "text in UTF-32 rather than UTF-8";

static const struct {
  size_t offset;
  const char *bytes;
  size_t size;
  const char *kind;
} signatures[] = {
    SIGNATURE(4, "\0\0\0\0{", "a safetensors checkpoint"),
    SIGNATURE(0, "\x1f\x8b", "a gzip archive"),
    SIGNATURE(0, "PK\3\4", "a zip archive (as .npz and .pt files are)"),
    SIGNATURE(0, "\x93NUMPY", "a NumPy array"),
    SIGNATURE(0, "\0\0\x08", "an IDX array"),
    SIGNATURE(0, "\xff\xfe\0\0", utf32),
    SIGNATURE(0, "\0\0\xfe\xff", utf32),
    SIGNATURE(0, "\xff\xfe", utf16),
    SIGNATURE(0, "\xfe\xff", utf16),
};

// Without a byte-order mark, Latin letters in UTF-16 show as a NUL in every other byte.
static bool is_bare_utf16(const char *bytes, size_t size) {
  return size >= 4 && !bytes[0] != !bytes[1] && !bytes[0] == !bytes[2] && !bytes[1] == !bytes[3];
}

const char *oar_file_kind(const void *start, size_t size) {
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
    if (size < signatures[i].offset + signatures[i].size) continue;
    const char *bytes = (const char *)start + signatures[i].offset;
    if (memcmp(bytes, signatures[i].bytes, signatures[i].size) == 0) return signatures[i].kind;
  }
  return is_bare_utf16(start, size) ? utf16 : NULL;
}

bool oar_is_plain_text(const void *start, size_t size) {
  const unsigned char *bytes = start;
  for (size_t i = 0; i < size; i++) {
    if (bytes[i] < ' ' && bytes[i] != '\t' && bytes[i] != '\n' && bytes[i] != '\r') return false;
  }
  return true;
}
