// The simulator's "cubin" or "PTX": this header, then a shared object for the host.
#ifndef OARLOCK_TESTS_CUDA_SIM_IMAGE_H_
#define OARLOCK_TESTS_CUDA_SIM_IMAGE_H_

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SIM_IMAGE_MAGIC "CUDASIM"

typedef struct {
  char magic[8];
  uint32_t architecture;  // 90 for sm_90.
  uint32_t is_ptx;        // Then later architectures can run it too.
  uint64_t size, checksum;
  uint64_t header_checksum;  // Of the fields above, so that a damaged size is not followed.
} sim_image_header;

// FNV-1a, to be started with 0.
static inline uint64_t sim_hash(uint64_t hash, const void *bytes, size_t size) {
  hash ^= 0xcbf29ce484222325;
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return hash;
}

static inline uint64_t sim_header_checksum(const sim_image_header *header) {
  return sim_hash(0, header, sizeof *header - sizeof header->header_checksum);
}

// Whether `image`, of at most `limit` bytes, is whole.
static inline bool sim_image_read(const char *image, size_t limit, sim_image_header *header) {
  if (limit < sizeof *header || strcmp(image, SIM_IMAGE_MAGIC) != 0) return false;
  memcpy(header, image, sizeof *header);
  return header->header_checksum == sim_header_checksum(header) &&
         header->size <= limit - sizeof *header &&
         header->checksum == sim_hash(0, image + sizeof *header, header->size);
}

#endif  // OARLOCK_TESTS_CUDA_SIM_IMAGE_H_
