// Each function gets pages of its own, which are written and only then made executable. No page is
// ever both.
#include "executor/cpu/jit/jit.h"

#include <sys/mman.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

typedef struct oar_code_mapping {
  void *start;
  size_t bytes;
} code_mapping;

// Whether the processor has the two extensions that the code uses beside AVX2 or AVX-512.
static bool has_f16c_and_bmi2(void) {
#ifdef __x86_64__
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C) && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

// Returns an executable copy of some bytes, or NULL.
static char *map_code(oar_jit *jit, const void *code, size_t bytes) {
  char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  memcpy(start, code, bytes);
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) == 0 &&
      OAR_PUSH(&jit->arena, jit->mappings, (code_mapping){.start = start, .bytes = bytes})) {
    return start;
  }
  munmap(start, bytes);
  return NULL;
}

void oar_jit_start(oar_jit *jit, int simd_width) {
  *jit = (oar_jit){0};
  bool has_vectors = (simd_width == 8 || simd_width == 16) && has_f16c_and_bmi2();
  if (has_vectors && map_code(jit, "", 1)) jit->simd_width = simd_width;
}

static const oar_compiled_program *compile(oar_jit *jit, const oar_lane_program *program) {
  oar_machine_code code = oar_generate_x86(program);
  bool is_whole = !program->arena->failed && !code.bytes.failed;
  char *start = is_whole ? map_code(jit, code.bytes.data, code.bytes.size) : NULL;
  oar_text_free(&code.bytes);
  if (!start) return NULL;
  const oar_compiled_program compiled = {.run = (oar_jit_function *)(void *)(start + code.entry),
                                         .frame_bytes = code.frame_bytes};
  return oar_arena_copy(&jit->arena, &compiled, 1, sizeof compiled);
}

// The bytes that decide a program's code.
static oar_text key_of(const oar_lane_program *program) {
  oar_text key = {0};
  oar_text_append(&key, &program->ops.count, sizeof program->ops.count);
  oar_text_append(&key, program->ops.items, program->ops.count * sizeof(oar_lane_op));
  oar_text_append(&key, program->streams.items, program->streams.count * sizeof(oar_stream));
  return key;
}

static const oar_compiled_program *find_or_compile(oar_jit *jit, const oar_lane_program *program,
                                                   const oar_text *key) {
  const oar_compiled_program *found = oar_hash_table_find(&jit->by_program, key->data, key->size);
  if (found) return found;
  const oar_compiled_program *compiled = compile(jit, program);
  const void *kept = compiled ? oar_arena_copy(&jit->arena, key->data, key->size, 1) : NULL;
  if (!kept) return NULL;
  return oar_hash_table_insert(&jit->arena, &jit->by_program, kept, key->size, compiled) ? compiled
                                                                                         : NULL;
}

const oar_compiled_program *oar_jit_compile(oar_jit *jit, const oar_lane_program *program) {
  oar_text key = key_of(program);
  bool is_whole = !program->arena->failed && !key.failed;
  const oar_compiled_program *compiled = is_whole ? find_or_compile(jit, program, &key) : NULL;
  oar_text_free(&key);
  return compiled;
}

void oar_jit_free(oar_jit *jit) {
  OAR_EACH (mapping, jit->mappings) munmap(mapping->start, mapping->bytes);
  oar_arena_free(&jit->arena);
}
