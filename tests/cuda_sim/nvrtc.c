// The stand-in for NVRTC. Like the real one, it needs no driver.
#include <inttypes.h>
#include <nvrtc.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/arena.h"
#include "base/file.h"
#include "tests/cuda_sim/compile.h"
#include "tests/cuda_sim/image.h"

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier)
  oar_arena arena;
  const char *source, *name, *log;
  oar_text image;
  bool is_ptx;
};

// These options change only the speed, the messages or the last bits of real code. The real NVRTC
// checks their values when it is given the dumped source.
static const char *const ignored_options[] = {
    "--std=",
    "-std=",
    "--fmad=",
    "-fmad=",
    "--ftz=",
    "-ftz=",
    "--prec-div=",
    "--prec-sqrt=",
    "--ptxas-options",
    "-Xptxas",
    "--restrict",
    "--generate-line-info",
    "-lineinfo",
    "-default-device",
    "--diag-suppress",
    "--disable-warnings",
    "--minimal",
    "--device-as-default-execution-space",
    "--extra-device-vectorization",
};

// The architectures that NVRTC 13.0 supports.
static const int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  *numArchs = OAR_COUNT(architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  memcpy(supportedArchs, architectures, sizeof architectures);
  return NVRTC_SUCCESS;
}

// The minor number is a hash of the prelude, and is larger than any real one. So a cache that is
// keyed by the version never confuses these images with real cubins, or with an older prelude's.
nvrtcResult nvrtcVersion(int *major, int *minor) {
  if (!major || !minor) return NVRTC_ERROR_INVALID_INPUT;
  *major = 13;
  *minor = 100000 + (int)(sim_hash(0, sim_prelude, strlen(sim_prelude)) % 900000);
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
#define NAME(code) \
  case code: return #code
  switch (result) {
    NAME(NVRTC_SUCCESS);
    NAME(NVRTC_ERROR_OUT_OF_MEMORY);
    NAME(NVRTC_ERROR_INVALID_INPUT);
    NAME(NVRTC_ERROR_INVALID_PROGRAM);
    NAME(NVRTC_ERROR_INVALID_OPTION);
    NAME(NVRTC_ERROR_COMPILATION);
    default: return "NVRTC_ERROR unknown";
  }
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
  if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
  if (!src) return NVRTC_ERROR_INVALID_INPUT;
  if (numHeaders || headers || includeNames) {
    fputs("cuda-sim: nvrtcCreateProgram: kernel source must include nothing\n", stderr);
    return NVRTC_ERROR_INVALID_INPUT;
  }
  nvrtcProgram program = calloc(1, sizeof *program);
  if (!program) return NVRTC_ERROR_OUT_OF_MEMORY;
  program->source = oar_arena_string(&program->arena, src);
  program->name = oar_arena_string(&program->arena, name ? name : "default_program");
  program->log = "";
  *prog = program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  if (!prog || !*prog) return NVRTC_ERROR_INVALID_PROGRAM;
  oar_arena_free(&(*prog)->arena);
  oar_text_free(&(*prog)->image);
  free(*prog);
  *prog = NULL;
  return NVRTC_SUCCESS;
}

// Returns what follows `prefix` in `option`, or NULL if the option starts otherwise.
static const char *after(const char *option, const char *prefix) {
  return strncmp(option, prefix, strlen(prefix)) ? NULL : option + strlen(prefix);
}

typedef struct {
  int architecture;
  bool wants_ptx;
  oar_text source;  // The macros that the options define, and then the program.
  oar_text dump;    // The other options as comments, and then the program.
  oar_text messages;
} request;

// Returns an option's value if it has either of two spellings, and otherwise NULL.
static const char *value_of(const char *option, const char *long_form, const char *short_form) {
  const char *value = after(option, long_form);
  return value ? value : after(option, short_form);
}

// Returns whether the option is supported.
static bool read_option(const char *option, request *r) {
  const char *value = value_of(option, "--gpu-architecture=", "-arch=");
  if (value) {
    r->wants_ptx = after(value, "compute_");
    const char *number = after(value, r->wants_ptx ? "compute_" : "sm_");
    r->architecture = number ? (int)strtol(number, NULL, 10) : -1;
    bool is_known = false;
    for (size_t i = 0; i < OAR_COUNT(architectures); i++)
      is_known |= architectures[i] == r->architecture;
    return is_known;
  }
  oar_text_printf(&r->dump, "// option: %s\n", option);
  value = value_of(option, "--define-macro=", "-D");
  if (value) {
    int size = (int)strcspn(value, "=");
    oar_text_printf(&r->source, "#define %.*s %s\n", size, value,
                    value[size] ? value + size + 1 : "1");
    return true;
  }
  for (size_t i = 0; i < OAR_COUNT(ignored_options); i++) {
    if (after(option, ignored_options[i])) return true;
  }
  return false;
}

static oar_error *dump(nvrtcProgram program, oar_text *text) {
  const char *folder = getenv("OARLOCK_SIM_DUMP");
  if (!folder || !*folder) return NULL;
  mkdir(folder, 0777);
  oar_text_printf(text, "%s", program->source);
  const char *path = oar_arena_printf(&program->arena, "%s/%016" PRIx64 ".cu", folder,
                                      sim_hash(0, text->data, text->size));
  return oar_file_write(path, text->data, text->size);
}

static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options,
                           request *r) {
  for (int i = 0; i < count; i++) {
    if (read_option(options[i], r)) continue;
    program->log = oar_arena_printf(&program->arena, "cuda-sim: unsupported option %s", options[i]);
    return NVRTC_ERROR_INVALID_OPTION;
  }
  if (!r->architecture) {
    program->log = "cuda-sim: a cubin needs --gpu-architecture=sm_XY";
    return NVRTC_ERROR_INVALID_OPTION;
  }
  oar_text_printf(&r->source, "#line 1 \"%s\"\n%s\n", program->name, program->source);
  oar_error *error = sim_compile(r->source.data, r->architecture, &program->image, &r->messages);
  program->is_ptx = r->wants_ptx;
  if (!error) error = dump(program, &r->dump);
  if (!error) return NVRTC_SUCCESS;
  program->log =
      oar_arena_printf(&program->arena, "%scuda-sim: %s", r->messages.size ? r->messages.data : "",
                       oar_error_message(error));
  oar_error_free(error);
  return NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
  if (numOptions < 0 || (numOptions && !options)) return NVRTC_ERROR_INVALID_INPUT;
  prog->log = "";
  oar_text_free(&prog->image);
  request r = {0};
  nvrtcResult result = compile(prog, numOptions, options, &r);
  oar_text_free(&r.source);
  oar_text_free(&r.dump);
  oar_text_free(&r.messages);
  return result;
}

static nvrtcResult copy_out(void *to, const void *from, size_t size) {
  if (!to) return NVRTC_ERROR_INVALID_INPUT;
  if (size) memcpy(to, from, size);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
  if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
  return copy_out(logSizeRet, &(size_t){strlen(prog->log) + 1}, sizeof(size_t));
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
  return prog ? copy_out(log, prog->log, strlen(prog->log) + 1) : NVRTC_ERROR_INVALID_PROGRAM;
}

// For a virtual architecture there is no cubin.
static size_t cubin_size(nvrtcProgram program) { return program->is_ptx ? 0 : program->image.size; }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
  if (!prog) return NVRTC_ERROR_INVALID_PROGRAM;
  return copy_out(cubinSizeRet, &(size_t){cubin_size(prog)}, sizeof(size_t));
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
  return prog ? copy_out(cubin, prog->image.data, cubin_size(prog)) : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
  return prog ? copy_out(ptxSizeRet, &prog->image.size, sizeof(size_t))
              : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
  sim_image_header header;
  if (!prog || !sim_image_read(prog->image.data, prog->image.size, &header)) {
    return NVRTC_ERROR_INVALID_PROGRAM;
  }
  header.is_ptx = true;
  header.header_checksum = sim_header_checksum(&header);
  nvrtcResult result = copy_out(ptx, prog->image.data, prog->image.size);
  return result ? result : copy_out(ptx, &header, sizeof header);
}
