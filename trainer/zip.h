// As much of the zip format as NumPy's .npz needs: members that are stored, which can then be read
// where they lie, or deflated, and of any size.
#ifndef OARLOCK_TRAINER_ZIP_H_
#define OARLOCK_TRAINER_ZIP_H_

#include "base/arena.h"
#include "trainer/contents.h"

typedef struct {
  const char *name;
  oar_span packed;
  uint64_t size;
  uint32_t checksum;
  int method;
} oar_zip_member;

typedef OAR_LIST(oar_zip_member) oar_zip_members;

oar_error *oar_zip_list(oar_arena *arena, oar_span archive, oar_zip_members *members);

// Gives the member's bytes, in the archive or in `arena`.
oar_error *oar_zip_unpack(oar_arena *arena, const oar_zip_member *member, oar_span *bytes);

#endif  // OARLOCK_TRAINER_ZIP_H_
