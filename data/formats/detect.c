// The magic bytes of the formats that can be read. base/file_kind.h names many others.
#include "data/formats/detect.h"

#include <string.h>

#include "base/file_kind.h"

// A file that ends within the magic bytes matches too, so that it is reported as cut short.
static bool starts_like(oar_span head, const char *magic, size_t size) {
  return memcmp(head.bytes, magic, head.size < size ? head.size : size) == 0;
}

// An archive starts with a member or, if it is empty, with the end of its directory.
static bool is_zip(oar_span head) {
  return head.size >= 4 && (starts_like(head, "PK\3\4", 4) || starts_like(head, "PK\5\6", 4));
}

// Other formats start with two zeros too, but none goes on with a byte in IDX's range of types.
static bool is_idx(oar_span head) {
  if (!starts_like(head, "\0\0", 2)) return false;
  return head.size < 3 || (head.bytes[2] >= 0x08 && head.bytes[2] <= 0x0f);
}

oar_data_format oar_detect_format(oar_span head) {
  if (oar_is_safetensors(head.bytes, head.size)) return OAR_DATA_SAFETENSORS;
  if (is_zip(head)) return OAR_DATA_NPZ;
  if (is_idx(head) || starts_like(head, "\x93NUM", 4)) return OAR_DATA_NPY_OR_IDX;
  return OAR_DATA_TEXT;
}

// Numbers with no header, as NumPy's tofile() writes them, are full of control characters.
bool oar_looks_binary(oar_span head) {
  enum { SAMPLE_SIZE = 512, MAX_CONTROLS = SAMPLE_SIZE / 16 };
  size_t controls = 0;
  for (size_t i = 0; i < head.size && i < SAMPLE_SIZE; i++) {
    if (!oar_is_plain_text(&head.bytes[i], 1)) controls++;
  }
  return controls > MAX_CONTROLS;
}

oar_error *oar_unsupported_format(oar_span head) {
  const char *kind = oar_file_kind(head.bytes, head.size);
  if (!kind) kind = oar_markup_kind(head.bytes, head.size);
  if (!kind) kind = "binary, and of no known format";
  return oar_errorf(OAR_ERROR_DATA, "it is %s; %s", kind,
                    oar_file_advice(head.bytes, head.size, OAR_USE_DATA));
}
