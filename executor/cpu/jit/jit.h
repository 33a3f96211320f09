// A just-in-time compiler for elementwise code on x86-64, with AVX2 or AVX-512. Its values stay in
// registers from the first load to the last store. From the top down, the folder holds:
//
//   lane_program.c    the intermediate form
//   lane_maps.c       the maps and casts of a body, in that form
//   jit.c             a cache of compiled programs, in executable memory
//   x86_codegen.c     loops, unrolling and register allocation
//   x86_lanes.c       instruction selection
//   x86_assembler.c   instruction encoding
#ifndef OARLOCK_EXECUTOR_CPU_JIT_JIT_H_
#define OARLOCK_EXECUTOR_CPU_JIT_JIT_H_

#include "executor/cpu/jit/lane_program.h"
#include "executor/cpu/jit/x86_codegen.h"

// Runs a lane program on every element of its streams, of which there is at least one. `frame`
// starts with a cursor for each stream, and is overwritten. The rows of an uncached stream that is
// stored to must start at cache lines.
typedef void oar_jit_function(oar_stream_cursor *frame, int64_t rows, int64_t columns);

typedef struct {
  oar_jit_function *run;
  size_t frame_bytes;
} oar_compiled_program;

// A compiler, with all that it has compiled. Only one thread may compile with it at a time.
typedef struct {
  int simd_width;  // That of its programs. It is 0 if the compiler cannot be used.
  oar_arena arena;
  oar_hash_table by_program;
  OAR_LIST(struct oar_code_mapping) mappings;
} oar_jit;

// Starts a compiler for vectors of this many lanes. It cannot be used if it has no such vectors, or
// if the system lets no memory become executable.
void oar_jit_start(oar_jit *jit, int simd_width);

// Compiles a program, or finds an equal one. The result lasts as long as the compiler. It is NULL
// if memory ran out, now or while the program was built.
const oar_compiled_program *oar_jit_compile(oar_jit *jit, const oar_lane_program *program);

void oar_jit_free(oar_jit *jit);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_JIT_H_
