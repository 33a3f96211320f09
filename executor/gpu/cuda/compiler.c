// Calls NVRTC, behind a cache of files that several processes may share.
//
// A cache entry is a key (NVRTC's version, the options and the source), the image, and a CRC-32 of
// both. Its file is named after the key's own CRC-32, and appears either whole or not at all. If an
// entry is damaged or has another key, the source is compiled again and the entry is replaced.
#include "executor/gpu/cuda/compiler.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/arena.h"
#include "base/file.h"

enum { MAX_ENTRY_BYTES = 1 << 30 };

typedef struct {
  const char *source;
  bool wants_ptx;
  const char *options[4];
} compilation;

// ---- The cache ----------------------------------------------------------------------------------

static uint32_t checksum(const char *bytes, size_t size) {
  return (uint32_t)crc32_z(0, (const Bytef *)bytes, size);
}

// Returns the path of the entry for `key`, or NULL if the cache is turned off or has no folder.
static char *entry_path(oar_arena *arena, const oar_text *key) {
  const char *folder = secure_getenv("OARLOCK_CACHE_DIR");
  const char *caches = secure_getenv("XDG_CACHE_HOME");
  const char *home = secure_getenv("HOME");
  if (!folder && caches && *caches) folder = oar_arena_printf(arena, "%s/oarlock", caches);
  if (!folder && home && *home) folder = oar_arena_printf(arena, "%s/.cache/oarlock", home);
  if (!folder || !*folder) return NULL;
  return oar_arena_printf(arena, "%s/%08x.kernels", folder, checksum(key->data, key->size));
}

static bool is_valid_entry(const oar_text *entry, const oar_text *key) {
  uint32_t stored;
  if (entry->size <= key->size + sizeof stored) return false;
  if (memcmp(entry->data, key->data, key->size) != 0) return false;
  size_t checked_bytes = entry->size - sizeof stored;
  memcpy(&stored, entry->data + checked_bytes, sizeof stored);
  return stored == checksum(entry->data, checked_bytes);
}

// Appends the cached image for `key` to `image`. Returns whether there is one.
static bool read_entry(const char *path, const oar_text *key, oar_text *image) {
  oar_text entry = {0};
  oar_error_free(oar_file_read(path, MAX_ENTRY_BYTES, &entry));
  bool found = is_valid_entry(&entry, key);
  if (found) {
    oar_text_append(image, entry.data + key->size, entry.size - key->size - sizeof(uint32_t));
  }
  oar_text_free(&entry);
  return found;
}

// Creates the folders above `path`, which is cut short at each slash in turn and then restored.
static void make_parent_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

// Writes an entry, which it builds by appending to `key`. Errors are ignored, since a cache that
// cannot be written only costs time.
static void write_entry(char *path, oar_text *key, const oar_text *image) {
  make_parent_folders(path);
  oar_text *entry = key;
  oar_text_append(entry, image->data, image->size);
  uint32_t sum = checksum(entry->data, entry->size);
  oar_text_append(entry, &sum, sizeof sum);
  if (!entry->failed) oar_error_free(oar_file_write(path, entry->data, entry->size));
}

// ---- NVRTC --------------------------------------------------------------------------------------

// Returns an error with the start of NVRTC's log. `program` may be NULL.
static oar_error *nvrtc_error(const oar_nvrtc *nvrtc, nvrtcProgram program, nvrtcResult result,
                              oar_arena *arena) {
  size_t size = 0;
  if (program) nvrtc->nvrtcGetProgramLogSize(program, &size);
  char *log = OAR_NEW(arena, char, size + 1);
  if (!log) return oar_out_of_memory();
  if (size) nvrtc->nvrtcGetProgramLog(program, log);
  return oar_errorf(OAR_ERROR_DEVICE, "%s: %.1000s", nvrtc->nvrtcGetErrorString(result), log);
}

// Returns the newest architecture that NVRTC supports and that is not newer than `architecture`.
// If there is none, it returns `architecture`, so that NVRTC reports the problem.
static int nearest_supported(const oar_nvrtc *nvrtc, int architecture, oar_arena *arena) {
  int count = 0;
  nvrtc->nvrtcGetNumSupportedArchs(&count);
  int *ascending = OAR_NEW(arena, int, (size_t)count);
  if (!ascending || nvrtc->nvrtcGetSupportedArchs(ascending)) return architecture;
  while (count && ascending[count - 1] > architecture) count--;
  return count ? ascending[count - 1] : architecture;
}

static nvrtcResult copy_image(const oar_nvrtc *nvrtc, nvrtcProgram program, bool wants_ptx,
                              oar_arena *arena, oar_text *image) {
  size_t size = 0;
  nvrtcResult result =
      wants_ptx ? nvrtc->nvrtcGetPTXSize(program, &size) : nvrtc->nvrtcGetCUBINSize(program, &size);
  if (result) return result;
  char *bytes = OAR_NEW(arena, char, size);
  if (!bytes) return NVRTC_ERROR_OUT_OF_MEMORY;
  result = wants_ptx ? nvrtc->nvrtcGetPTX(program, bytes) : nvrtc->nvrtcGetCUBIN(program, bytes);
  if (!result) oar_text_append(image, bytes, size);
  return result;
}

static oar_error *run_nvrtc(const oar_nvrtc *nvrtc, const compilation *job, oar_arena *arena,
                            oar_text *image) {
  nvrtcProgram program = NULL;
  nvrtcResult result =
      nvrtc->nvrtcCreateProgram(&program, job->source, "oarlock.cu", 0, NULL, NULL);
  if (!result) result = nvrtc->nvrtcCompileProgram(program, OAR_COUNT(job->options), job->options);
  if (!result) result = copy_image(nvrtc, program, job->wants_ptx, arena, image);
  oar_error *error = result ? nvrtc_error(nvrtc, program, result, arena) : NULL;
  if (program) nvrtc->nvrtcDestroyProgram(&program);
  return error;
}

// `version` is NVRTC's name and version, which is part of the cache's key.
static oar_error *compile_with_cache(const oar_nvrtc *nvrtc, const char *version,
                                     const compilation *job, oar_arena *arena, oar_text *image) {
  oar_text key = {0};
  oar_text_printf(&key, "%s", version);
  for (size_t i = 0; i < OAR_COUNT(job->options); i++) {
    oar_text_printf(&key, " %s", job->options[i]);
  }
  oar_text_printf(&key, "\n%s%c", job->source, '\0');

  oar_error *error = NULL;
  char *path = key.failed ? NULL : entry_path(arena, &key);
  if (!path || !read_entry(path, &key, image)) {
    error = run_nvrtc(nvrtc, job, arena, image);
    if (!error && !image->failed && path) write_entry(path, &key, image);
  }
  oar_text_free(&key);
  if (!error && image->failed) error = oar_out_of_memory();
  return error;
}

oar_error *oar_cuda_compile(const oar_nvrtc *nvrtc, const char *source, int architecture,
                            oar_text *image) {
  oar_arena arena = {0};
  int major = 0, minor = 0;
  nvrtc->nvrtcVersion(&major, &minor);
  oar_phrase version = oar_phrasef("NVRTC %d.%d", major, minor);
  int supported = nearest_supported(nvrtc, architecture, &arena);
  bool wants_ptx = supported != architecture;
  oar_phrase target =
      oar_phrasef("--gpu-architecture=%s_%d", wants_ptx ? "compute" : "sm", supported);
  const compilation job = {
      .source = oar_arena_printf(&arena, "%s%s", oar_cuda_prelude, source),
      .wants_ptx = wants_ptx,
      // As on the CPU, no result may depend on whether the compiler fuses a multiply and an add.
      .options = {target.text, "--std=c++17", "--fmad=false", "--disable-warnings"},
  };
  oar_error *error = job.source ? compile_with_cache(nvrtc, version.text, &job, &arena, image)
                                : oar_out_of_memory();
  oar_arena_free(&arena);
  return oar_error_prefix(error, "%s cannot compile for sm_%d", version.text, architecture);
}
