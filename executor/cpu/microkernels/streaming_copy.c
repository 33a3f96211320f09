// A copy with streaming (non-temporal) stores. An ordinary store first reads its line into the
// cache, which doubles the memory traffic for a result that is too large to stay there.
#include <string.h>

#include "executor/cpu/microkernels/isa.h"

void FOR_ISA(oar_streaming_copy)(void *out, const void *in, size_t bytes) {
  char *to = out;
  const char *from = in;
#ifdef INTRINSIC
  typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
  // Streaming stores must be aligned, so the bytes before the first whole line are copied plainly.
  size_t head = -(uintptr_t)to % OAR_CACHE_LINE;
  if (head < bytes) {
    memcpy(to, from, head);
    to += head;
    from += head;
    bytes -= head;
    for (; bytes >= VECTOR_BYTES; to += VECTOR_BYTES, from += VECTOR_BYTES, bytes -= VECTOR_BYTES) {
      INTRINSIC(stream_ps)((float *)to, *(const vector *)from);
    }
  }
#endif
  memcpy(to, from, bytes);
}
