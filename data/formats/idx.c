// IDX, the format of MNIST: two zero bytes, a type code, the rank, and then big-endian sizes.
#include <endian.h>

#include "data/formats/array_file.h"

static const oar_array_layout layouts[] = {
    [0x08] = {'u', 1}, [0x09] = {'i', 1}, [0x0b] = {'i', 2},
    [0x0c] = {'i', 4}, [0x0d] = {'f', 4}, [0x0e] = {'f', 8},
};

oar_error *oar_read_idx_header(oar_span *file, oar_array_layout *layout) {
  uint8_t magic[4];
  OAR_TRY(oar_take_header_bytes(file, magic, sizeof magic));
  uint8_t code = magic[2], rank = magic[3];
  if (code >= sizeof layouts / sizeof *layouts || !layouts[code].kind) {
    return oar_errorf(OAR_ERROR_DATA, "not an IDX file: 0x%02x is no IDX type", code);
  }
  if (rank > OAR_MAX_RANK) {
    return oar_errorf(OAR_ERROR_DATA, "has more than %d axes", OAR_MAX_RANK);
  }
  uint32_t sizes[OAR_MAX_RANK];
  OAR_TRY(oar_take_header_bytes(file, sizes, rank * sizeof *sizes));
  *layout = layouts[code];
  layout->big_endian = true;
  layout->rank = rank;
  for (int axis = 0; axis < rank; axis++) layout->shape[axis] = be32toh(sizes[axis]);
  return NULL;
}
