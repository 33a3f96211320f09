// Instruction selection: the AVX2 or AVX-512 instructions for each op of a lane program, once its
// registers have been chosen.
#ifndef OARLOCK_EXECUTOR_CPU_JIT_X86_LANES_H_
#define OARLOCK_EXECUTOR_CPU_JIT_X86_LANES_H_

#include "executor/cpu/jit/lane_program.h"
#include "executor/cpu/jit/x86_assembler.h"

enum {
  X86_TAIL_MASK = 2,  // The mask register that says which lanes are left at the end of a row.
  X86_MASKED = 0,     // As a number of lanes: those that X86_TAIL_MASK selects.
};

static inline int oar_x86_vector_bytes(const oar_x86_assembler *assembler) {
  return assembler->is_avx512 ? 64 : 32;
}

// The vector registers that may hold values. The functions below use the next one for themselves.
static inline int oar_x86_value_registers(const oar_x86_assembler *assembler) {
  return assembler->is_avx512 ? 31 : 15;
}

// Emits an op that does not touch memory. `result` may be the register of an argument.
void oar_x86_compute(oar_x86_assembler *assembler, const oar_lane_op *op, int result,
                     const int *arguments);

// These move the first `lanes` lanes of a register, which is all of them, X86_MASKED in AVX-512, or
// a smaller power of two in AVX2. They touch no other element in memory.
void oar_x86_load(oar_x86_assembler *assembler, oar_dtype dtype, int lanes, int to,
                  oar_x86_operand from);
void oar_x86_store(oar_x86_assembler *assembler, oar_dtype dtype, int lanes, oar_x86_operand to,
                   int from);

// Loads one element into every lane.
void oar_x86_broadcast(oar_x86_assembler *assembler, oar_dtype dtype, int to, oar_x86_operand from);

// Stores a whole register, bypassing the cache. The address must be a multiple of its size.
void oar_x86_stream(oar_x86_assembler *assembler, oar_x86_operand to, int from);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_X86_LANES_H_
