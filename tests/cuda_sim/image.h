// The format of the images that the stand-in NVRTC makes and the simulated driver loads, in place
// of cubins and PTX. An image is a sim_image_header followed by a shared object for the host.
#ifndef OARLOCK_TESTS_CUDA_SIM_IMAGE_H_
#define OARLOCK_TESTS_CUDA_SIM_IMAGE_H_

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SIM_IMAGE_MAGIC "CUDASIM"

typedef struct {
  char magic[8];
  uint32_t architecture;     // The compute capability, such as 90 for sm_90.
  uint32_t is_ptx;           // Whether later architectures can also run the image.
  uint64_t size, checksum;   // The shared object's size and hash.
  uint64_t header_checksum;  // The hash of the fields above, which guards `size`.
} sim_image_header;

// Continues an FNV-1a hash over some bytes. Pass 0 to start one.
static inline uint64_t sim_hash(uint64_t hash, const void *bytes, size_t size) {
  hash ^= 0xcbf29ce484222325;
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return hash;
}

static inline uint64_t sim_header_checksum(const sim_image_header *header) {
  return sim_hash(0, header, sizeof *header - sizeof header->header_checksum);
}

// Reads the header of an image of at most `limit` bytes. Returns whether the image is undamaged.
static inline bool sim_image_read(const char *image, size_t limit, sim_image_header *header) {
  if (limit < sizeof *header || strcmp(image, SIM_IMAGE_MAGIC) != 0) return false;
  memcpy(header, image, sizeof *header);
  return header->header_checksum == sim_header_checksum(header) &&
         header->size <= limit - sizeof *header &&
         header->checksum == sim_hash(0, image + sizeof *header, header->size);
}

#endif  // OARLOCK_TESTS_CUDA_SIM_IMAGE_H_
