// Parses an IDX header: two zero bytes, a type code, the rank, and a 32-bit size for each axis. The
// sizes and the elements are big-endian.
#include "data/formats/idx.h"

#include <endian.h>

#include "base/arena.h"

static const oar_array_layout layouts_by_code[] = {
    [0x08] = {.kind = 'u', .element_size = 1}, [0x09] = {.kind = 'i', .element_size = 1},
    [0x0b] = {.kind = 'i', .element_size = 2}, [0x0c] = {.kind = 'i', .element_size = 4},
    [0x0d] = {.kind = 'f', .element_size = 4}, [0x0e] = {.kind = 'f', .element_size = 8},
};

oar_error *oar_read_idx_header(oar_span *file, oar_array_layout *layout) {
  uint8_t magic[4];
  OAR_TRY(oar_span_take_header(file, magic, sizeof magic));
  uint8_t code = magic[2];
  uint8_t rank = magic[3];
  if (code >= OAR_COUNT(layouts_by_code) || !layouts_by_code[code].kind) {
    return oar_errorf(OAR_ERROR_DATA, "not an IDX file: 0x%02x is not an IDX type code", code);
  }
  if (rank > OAR_MAX_RANK) {
    return oar_errorf(OAR_ERROR_DATA, "has more than %d axes", OAR_MAX_RANK);
  }
  uint32_t sizes[OAR_MAX_RANK];
  OAR_TRY(oar_span_take_header(file, sizes, rank * sizeof *sizes));
  *layout = layouts_by_code[code];
  layout->big_endian = true;
  layout->rank = rank;
  for (int axis = 0; axis < rank; axis++) layout->shape[axis] = be32toh(sizes[axis]);
  return NULL;
}
