// Turns CUDA source into a shared object with the host's C++ compiler. It preprocesses the source,
// finds its kernels, and compiles it between the prelude and a table of those kernels.
#include "tests/cuda_sim/compile.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "tests/cuda_sim/image.h"

#define COMMON_FLAGS "-x c++ -std=c++17 -nostdinc -w -fmax-errors=10 -fno-diagnostics-show-caret "

static const char preprocess_flags[] = COMMON_FLAGS "-E -undef -D__CUDACC__ -D__CUDACC_RTC__";

static const char compile_flags[] = COMMON_FLAGS
    "-O1 -pipe -fPIC -fvisibility=hidden -fno-gnu-unique -fno-exceptions -fno-rtti "
    "-fno-asynchronous-unwind-tables -fno-stack-protector -fno-math-errno -ffp-contract=off "
    "-fno-strict-aliasing -fsigned-char -fsanitize=alignment,bounds -fno-sanitize-recover=all "
    "-shared -nostdlib -Wl,-Bsymbolic,-z,defs -lm -lgcc -lc";

// The files of one compilation, in a folder of its own.
typedef struct {
  oar_arena *arena;
  const char *input, *output, *log;
  oar_text *messages;
} build_files;

static const char *compiler(void) {
  const char *name = getenv("OARLOCK_SIM_CXX");
  return name && *name ? name : "g++";
}

static oar_error *run_compiler(const build_files *files, const char *flags, const char *source,
                               oar_text *output) {
  FILE *input = fopen(files->input, "we");
  if (!input) return oar_system_error(files->input, "create");
  fputs(source, input);
  if (fclose(input)) return oar_system_error(files->input, "write");

  const char *words[64] = {compiler(), files->input, "-o", files->output};
  char *rest = oar_arena_string(files->arena, flags);
  for (size_t count = 4; rest; count++) words[count] = strsep(&rest, " ");

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, files->log, O_WRONLY | O_CREAT, 0600);
  pid_t child;
  int failure = posix_spawnp(&child, words[0], &actions, NULL, (char **)words, environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure) return oar_system_error(words[0], "run the host compiler (OARLOCK_SIM_CXX)");
  int status;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return oar_system_error(words[0], "wait");
  if (status == 0) return oar_file_read(files->output, SIZE_MAX, output);
  OAR_TRY(oar_file_read(files->log, SIZE_MAX, files->messages));
  return oar_errorf(OAR_ERROR_PROGRAM, "%s failed", words[0]);
}

static bool is_word(char c) { return isalnum((unsigned char)c) || c == '_'; }

static const char *after_parentheses(const char *at) {
  int depth = 0;
  do {
    if (*at == '(') depth++;
    if (*at == ')') depth--;
    at++;
  } while (*at && depth);
  return at;
}

// Declares and lists the kernel whose __global__ comes just before `at`. Its name is the first word
// that is followed by a parenthesis and is not an attribute.
static void list_kernel(const char *at, oar_text *declarations, oar_text *list) {
  const char *bounds = "";
  int bounds_size = 0;
  for (const char *open = strchr(at, '('); open; open = strchr(at, '(')) {
    const char *end = open;
    while (end > at && !is_word(end[-1])) end--;
    const char *name = end;
    while (name > at && is_word(name[-1])) name--;
    int size = (int)(end - name);
    if (!strncmp(name, "__launch_bounds__", size)) {
      bounds = open + 1;
      bounds_size = (int)(after_parentheses(open) - bounds) - 1;
    } else if (strncmp(name, "__attribute__", size) != 0) {
      // This declaration makes the compiler refuse a kernel that is not extern "C".
      oar_text_printf(declarations, "extern \"C\" decltype(%.*s) %.*s;\n", size, name, size, name);
      oar_text_printf(list, "SIM_KERNEL(%.*s, %.*s)\n", size, name, bounds_size, bounds);
      return;
    }
    at = after_parentheses(open);
  }
}

// Joins the prelude, the preprocessed source, and the list of its kernels.
static oar_error *write_module(const char *expanded, char **module) {
  static const char keyword[] = "__global__";
  oar_text text = {0}, list = {0};
  oar_text_printf(&text, "#line 1 \"prelude\"\n%s%s\n#line 1 \"kernels\"\n", sim_prelude, expanded);
  oar_text_printf(&list, "SIM_EXPORT const sim_kernel sim_kernels[] = {\n");
  for (const char *at = strstr(expanded, keyword); at; at = strstr(at, keyword)) {
    at += strlen(keyword);
    list_kernel(at, &text, &list);
  }
  oar_text_printf(&list, "{}};\n");
  oar_text_append(&text, list.data, list.size);
  oar_text_free(&list);
  return oar_text_finish(&text, module);
}

// The source is preprocessed alone first, so that kernels which macros make are found too.
static oar_error *build(const build_files *files, const char *source, int architecture,
                        oar_text *image) {
  oar_text expanded = {0}, object = {0};
  char *module = NULL;
  const char *flags =
      oar_arena_printf(files->arena, "%s -D__CUDA_ARCH__=%d0", preprocess_flags, architecture);
  oar_error *error = run_compiler(files, flags, source, &expanded);
  if (!error) error = write_module(expanded.size ? expanded.data : "", &module);
  if (!error) error = run_compiler(files, compile_flags, module, &object);
  if (!error) {
    sim_image_header header = {.magic = SIM_IMAGE_MAGIC,
                               .architecture = architecture,
                               .size = object.size,
                               .checksum = sim_hash(0, object.data, object.size)};
    header.header_checksum = sim_header_checksum(&header);
    oar_text_append(image, &header, sizeof header);
    oar_text_append(image, object.data, object.size);
  }
  free(module);
  oar_text_free(&expanded);
  oar_text_free(&object);
  return error;
}

// The cache holds code that will be run, so the default folder must be the user's alone.
static oar_error *find_cache(oar_arena *arena, const char **folder) {
  const char *setting = getenv("OARLOCK_SIM_CACHE");
  bool chosen = setting && *setting;
  *folder = chosen ? setting : oar_arena_printf(arena, P_tmpdir "/oarlock-sim-%d", (int)geteuid());
  if (mkdir(*folder, 0700) && errno != EEXIST) return oar_system_error(*folder, "create");
  struct stat status;
  if (chosen || (!lstat(*folder, &status) && status.st_uid == geteuid() &&
                 !(status.st_mode & (S_IWGRP | S_IWOTH)))) {
    return NULL;
  }
  return oar_errorf(OAR_ERROR_IO, "%s is not yours alone: set OARLOCK_SIM_CACHE", *folder);
}

static oar_error *compile_cached(oar_arena *arena, const char *source, int architecture,
                                 oar_text *image, oar_text *messages) {
  const char *cache;
  OAR_TRY(find_cache(arena, &cache));
  const char *inputs[] = {compiler(), preprocess_flags, compile_flags, sim_prelude, source};
  uint64_t key = architecture;
  for (size_t i = 0; i < OAR_COUNT(inputs); i++) key = sim_hash(key, inputs[i], strlen(inputs[i]));
  const char *entry = oar_arena_printf(arena, "%s/%016" PRIx64 ".image", cache, key);

  sim_image_header header;
  oar_error_free(oar_file_read(entry, SIZE_MAX, image));
  if (sim_image_read(image->data, image->size, &header)) return NULL;
  oar_text_free(image);

  char *folder = oar_arena_printf(arena, "%s/build-XXXXXX", cache);
  if (!mkdtemp(folder)) return oar_system_error(folder, "create");
  build_files files = {.arena = arena,
                       .input = oar_arena_printf(arena, "%s/input.cc", folder),
                       .output = oar_arena_printf(arena, "%s/output", folder),
                       .log = oar_arena_printf(arena, "%s/log", folder),
                       .messages = messages};
  oar_error *error = build(&files, source, architecture, image);
  unlink(files.input);
  unlink(files.output);
  unlink(files.log);
  rmdir(folder);
  return error ? error : oar_file_write(entry, image->data, image->size);
}

oar_error *sim_compile(const char *source, int architecture, oar_text *image, oar_text *messages) {
  oar_arena arena = {0};
  oar_error *error = compile_cached(&arena, source, architecture, image, messages);
  oar_arena_free(&arena);
  return error;
}
