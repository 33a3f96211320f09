// The interpreter's own form of an instruction, which only interpreter_*.c see.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_

#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/body.h"

// An instruction, with everything about it that can be decided before it runs.
//
// A task's scratch memory starts with an array that points to each instruction's value in the
// current tile, and the slots follow. A value need not be in its slot: a contiguous load just
// points into its buffer.
typedef struct oar_prepared_instruction {
  oar_opcode opcode;
  bool per_row;
  int index;         // The index in the source body, and so in the array of values.
  int arguments[3];  // The arguments' indices. Unused entries are 0.
  int uniform;       // Which argument is a single element, as oar_map_microkernel takes it.
  int64_t element_size;
  size_t slot;  // The offset in scratch memory where the value may be written.

  // The microkernel, by opcode.
  union {
    oar_map_microkernel *map;
    oar_cast_microkernel *cast;
    oar_load_microkernel *load;  // For a load, a matmul's result and a broadcast.
    oar_store_microkernel *store;
    oar_reduce_rows_microkernel *reduce_rows;
    oar_reduce_columns_microkernel *reduce_columns;
  };

  // The operand that the instruction loads or stores, as a matrix over the domain.
  size_t buffer;  // The buffer's id.
  int64_t offset, row_stride, column_stride;
  bool is_matrix;  // False for a load whose view two strides cannot describe.

  // A load must copy its tile, because a store overwrites the buffer while the value is live.
  bool must_copy;
  // A map or a cast may write its value straight to where a later store would put it. The operand
  // above is then that store's.
  bool computes_into_buffer;
  // A store bypasses the cache, because its buffer is too large to stay there.
  bool streams;
  // A load prefetches the next tile, because its buffer is unlikely to be in the cache.
  bool prefetches_next_tile;

  const oar_instruction *source;
} oar_prepared_instruction;

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
