// An instruction, with all that can be decided before it runs.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_

#include "executor/cpu/kernels/interpreter.h"

// A body's scratch memory starts with a pointer to each instruction's value.
typedef struct oar_prepared_instruction {
  oar_opcode opcode;
  bool per_row;
  int index;
  int arguments[3];
  int uniform;  // As for oar_map_microkernel.
  int64_t element_size;
  size_t home;  // Where in the scratch memory its value may go.

  union {
    oar_map_microkernel *map;
    oar_cast_microkernel *cast;
    oar_load_microkernel *gather;
    oar_store_microkernel *scatter;
    oar_reduce_rows_microkernel *reduce_rows;
    oar_reduce_columns_microkernel *reduce_columns;
  };

  // What it loads or stores or, if it `computes_in_place`, where a later step would store it.
  size_t buffer;
  int64_t offset, row_stride, column_stride;
  bool is_matrix;  // If not, a load's view has no such strides.
  bool must_copy;  // A load of what is overwritten while it is still needed.
  bool computes_in_place;
  bool is_vast;  // Too large for the cache, so that a store goes around it.
  bool is_cold;  // Unlikely to be in the cache, so that a load reads ahead.

  const oar_instruction *instruction;
} oar_prepared_instruction;

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
