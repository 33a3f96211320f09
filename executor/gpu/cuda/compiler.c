// An entry of the cache is a request (NVRTC's version, the options and the source), its image, and
// a CRC-32 of both. It is named by the request's CRC-32, and appears whole or not at all. One that
// is damaged, or answers another request, is compiled again and replaced.
#include "executor/gpu/cuda/compiler.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/arena.h"
#include "base/file.h"

enum { LARGEST_ENTRY = 1 << 30 };

// ---- The cache ----------------------------------------------------------------------------------

static uint32_t checksum(const char *bytes, size_t size) {
  return (uint32_t)crc32_z(0, (const Bytef *)bytes, size);
}

// NULL if there is no cache.
static char *entry_path(oar_arena *arena, const oar_text *request) {
  const char *folder = secure_getenv("OARLOCK_CACHE_DIR");
  const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
  if (!folder && caches && *caches) folder = oar_arena_printf(arena, "%s/oarlock", caches);
  if (!folder && home && *home) folder = oar_arena_printf(arena, "%s/.cache/oarlock", home);
  if (!folder || !*folder) return NULL;
  return oar_arena_printf(arena, "%s/%08x.kernels", folder, checksum(request->data, request->size));
}

static bool read_entry(const char *path, const oar_text *request, oar_text *image) {
  oar_text entry = {0};
  uint32_t sum;
  oar_error_free(oar_file_read(path, LARGEST_ENTRY, &entry));
  bool found =
      entry.size > request->size + sizeof sum && !memcmp(entry.data, request->data, request->size);
  if (found) {
    size_t size = entry.size - sizeof sum;
    memcpy(&sum, entry.data + size, sizeof sum);
    found = sum == checksum(entry.data, size);
    if (found) oar_text_append(image, entry.data + request->size, size - request->size);
  }
  oar_text_free(&entry);
  return found;
}

// A cache that cannot be written only costs time.
static void write_entry(char *path, oar_text *request, const oar_text *image) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, S_IRWXU);
  }
  oar_text_append(request, image->data, image->size);
  oar_text_append(request, &(uint32_t){checksum(request->data, request->size)}, sizeof(uint32_t));
  if (!request->failed) oar_error_free(oar_file_write(path, request->data, request->size));
}

// ---- NVRTC --------------------------------------------------------------------------------------

static oar_error *explain(const oar_nvrtc *nvrtc, nvrtcProgram program, nvrtcResult result,
                          oar_arena *arena) {
  size_t size = 0;
  if (program) nvrtc->nvrtcGetProgramLogSize(program, &size);
  char *log = OAR_NEW(arena, char, size + 1);
  if (!log) return oar_out_of_memory();
  if (size) nvrtc->nvrtcGetProgramLog(program, log);
  return oar_errorf(OAR_ERROR_DEVICE, "%s: %.1000s", nvrtc->nvrtcGetErrorString(result), log);
}

// The newest architecture that NVRTC knows and this one can run. If none, NVRTC is left to say so.
static int nearest_known(const oar_nvrtc *nvrtc, int architecture, oar_arena *arena) {
  int count = 0;
  nvrtc->nvrtcGetNumSupportedArchs(&count);
  int *ascending = OAR_NEW(arena, int, (size_t)count);
  if (!ascending || nvrtc->nvrtcGetSupportedArchs(ascending)) return architecture;
  while (count && ascending[count - 1] > architecture) count--;
  return count ? ascending[count - 1] : architecture;
}

typedef struct {
  const char *source;
  bool wants_ptx;
  const char *options[4];
} job;

static oar_error *run_nvrtc(const oar_nvrtc *nvrtc, const job *j, oar_arena *arena,
                            oar_text *image) {
  nvrtcProgram program = NULL;
  size_t size = 0;
  nvrtcResult result = nvrtc->nvrtcCreateProgram(&program, j->source, "oarlock.cu", 0, NULL, NULL);
  if (!result) result = nvrtc->nvrtcCompileProgram(program, OAR_COUNT(j->options), j->options);
  if (!result)
    result = (j->wants_ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(program, &size);
  char *bytes = OAR_NEW(arena, char, size);
  if (!result && !bytes) result = NVRTC_ERROR_OUT_OF_MEMORY;
  if (!result) result = (j->wants_ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(program, bytes);
  if (!result) oar_text_append(image, bytes, size);
  oar_error *error = result ? explain(nvrtc, program, result, arena) : NULL;
  if (program) nvrtc->nvrtcDestroyProgram(&program);
  return error;
}

oar_error *oar_cuda_compile(const oar_nvrtc *nvrtc, const char *source, int architecture,
                            oar_text *image) {
  oar_arena arena = {0};
  int known = nearest_known(nvrtc, architecture, &arena);
  bool wants_ptx = known != architecture;
  oar_phrase target = oar_phrasef("--gpu-architecture=%s_%d", wants_ptx ? "compute" : "sm", known);
  // As on the CPU, no result may depend on whether a multiply and an add were fused.
  const job j = {.source = source,
                 .wants_ptx = wants_ptx,
                 .options = {target.text, "--std=c++17", "--fmad=false", "--disable-warnings"}};
  int major = 0, minor = 0;
  nvrtc->nvrtcVersion(&major, &minor);
  oar_text request = {0};
  oar_text_printf(&request, "NVRTC %d.%d", major, minor);
  for (size_t i = 0; i < OAR_COUNT(j.options); i++) oar_text_printf(&request, " %s", j.options[i]);
  oar_text_printf(&request, "\n%s%c", source, '\0');

  oar_error *error = NULL;
  char *path = request.failed ? NULL : entry_path(&arena, &request);
  if (!path || !read_entry(path, &request, image)) {
    error = run_nvrtc(nvrtc, &j, &arena, image);
    if (!error && !image->failed && path) write_entry(path, &request, image);
  }
  if (!error && image->failed) error = oar_out_of_memory();
  oar_text_free(&request);
  oar_arena_free(&arena);
  return oar_error_prefix(error, "NVRTC %d.%d cannot compile for sm_%d", major, minor,
                          architecture);
}
