// Compiles the kernel sources that OARLOCK_SIM_DUMP collected with the real NVRTC, which needs no
// GPU, and prints each kernel's registers and spills.
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"
#include "executor/gpu/cuda/libraries.h"

static const char option_prefix[] = "// option: ";
static const char *const *architectures = (const char *const[]){"sm_80", "sm_90", NULL};

static struct { int kernels, spilling, failures; } totals;

// Returns the number just before the first `unit` in `text`, or -1 if there is none.
static long number_before(const char *text, const char *unit) {
  const char *digits = strstr(text, unit);
  if (!digits) return -1;
  while (digits > text && digits[-1] != ' ') digits--;
  return strtol(digits, NULL, 10);
}

// Prints a line for each kernel in the log of `ptxas -v`.
static void report(const char *file, const char *architecture, const char *log) {
  static const char opening[] = "Compiling entry function '";
  for (const char *at = strstr(log, opening); at; at = strstr(at, opening)) {
    at += strlen(opening);
    long registers = number_before(at, " registers"), stack = number_before(at, " bytes stack");
    long spilled = number_before(at, " bytes spill stores");
    printf("%-20s %-6s %9ld %6ld %7ld  %.*s\n", file, architecture, registers, stack, spilled,
           (int)strcspn(at, "'"), at);
    totals.kernels++;
    if (spilled) totals.spilling++;
  }
}

static oar_error *compile(const oar_nvrtc *nvrtc, oar_arena *arena, const char *file,
                          const char *source, const char *architecture) {
  OAR_LIST(const char *) options = {0};
  (void)OAR_PUSH(arena, options, oar_arena_printf(arena, "--gpu-architecture=%s", architecture));
  (void)OAR_PUSH(arena, options, "--ptxas-options=-v");
  while (!strncmp(source, option_prefix, strlen(option_prefix))) {
    source += strlen(option_prefix);
    int size = (int)strcspn(source, "\n");
    (void)OAR_PUSH(arena, options, oar_arena_printf(arena, "%.*s", size, source));
    source += size;
    if (*source == '\n') source++;
  }
  nvrtcProgram program;
  if (arena->failed || nvrtc->nvrtcCreateProgram(&program, source, file, 0, NULL, NULL)) {
    return oar_out_of_memory();
  }
  nvrtcResult result = nvrtc->nvrtcCompileProgram(program, (int)options.count, options.items);
  size_t size = 1;
  nvrtc->nvrtcGetProgramLogSize(program, &size);
  char *log = OAR_NEW(arena, char, size);
  if (log) nvrtc->nvrtcGetProgramLog(program, log);
  nvrtc->nvrtcDestroyProgram(&program);
  if (!log) return oar_out_of_memory();
  if (result) {
    totals.failures++;
    fprintf(stderr, "%s: %s for %s\n%s\n", file, nvrtc->nvrtcGetErrorString(result), architecture,
            log);
  } else {
    report(file, architecture, log);
  }
  return NULL;
}

static oar_error *check_file(const oar_nvrtc *nvrtc, const char *folder, const char *file) {
  oar_arena arena = {0};
  oar_text source = {0};
  const char *path = oar_arena_printf(&arena, "%s/%s", folder, file);
  oar_error *error = path ? oar_file_read(path, SIZE_MAX, &source) : oar_out_of_memory();
  for (size_t i = 0; architectures[i] && !error; i++) {
    error = compile(nvrtc, &arena, file, source.size ? source.data : "", architectures[i]);
  }
  oar_text_free(&source);
  oar_arena_free(&arena);
  return error;
}

static int is_source(const struct dirent *entry) {
  const char *dot = strrchr(entry->d_name, '.');
  return dot && !strcmp(dot, ".cu");
}

static oar_error *check_folder(const char *folder) {
  // A compilation that NVRTC takes from its own cache may leave no log to read.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  const oar_nvrtc *nvrtc;
  OAR_TRY(oar_cuda_load_nvrtc(&nvrtc));
  int major, minor;
  // The stand-in NVRTC reports a huge minor version.
  if (nvrtc->nvrtcVersion(&major, &minor) || minor > 99) {
    return oar_errorf(OAR_ERROR_DEVICE, "OARLOCK_CUDA_PATH leads to the simulator's NVRTC");
  }
  struct dirent **entries;
  int count = scandir(folder, &entries, is_source, alphasort);
  if (count < 0) return oar_system_error(folder, "list");
  oar_error *error = count ? NULL : oar_errorf(OAR_ERROR_IO, "%s holds no .cu files", folder);
  if (!error) printf("%-20s target registers  stack spilled  kernel\n", "file");
  for (int i = 0; i < count; i++) {
    if (!error) error = check_file(nvrtc, folder, entries[i]->d_name);
    free(entries[i]);
  }
  free((void *)entries);
  OAR_TRY(error);
  printf("NVRTC %d.%d: %d sources, %d failed compilations, %d of %d compiled kernels spill\n",
         major, minor, count, totals.failures, totals.spilling, totals.kernels);
  return NULL;
}

int main(int count, char **words) {
  bool no_spills = count > 1 && !strcmp(words[1], "--no-spills");
  char **operands = words + (no_spills ? 2 : 1);
  if (!operands[0] || operands[0][0] == '-') {
    fputs("usage: check_kernels [--no-spills] FOLDER [sm_XY...]\n", stderr);
    return 2;
  }
  if (operands[1]) architectures = (const char *const *)operands + 1;
  oar_error *error = check_folder(operands[0]);
  if (!error) return totals.failures || (no_spills && totals.spilling);
  fprintf(stderr, "check_kernels: %s\n", oar_error_message(error));
  oar_error_free(error);
  return 2;
}
