// An instruction, with all that can be decided before it runs.
#ifndef OARLOCK_EXECUTOR_CPU_STEP_H_
#define OARLOCK_EXECUTOR_CPU_STEP_H_

#include "executor/cpu/body.h"

// A body's scratch memory starts with a pointer to each instruction's value.
typedef struct oar_step {
  oar_opcode opcode;
  bool per_row;
  int index;
  int arguments[3];
  int uniform;  // As for oar_map_loop.
  int64_t element_size;
  size_t home;  // Where in the scratch memory its value may go.

  union {
    oar_map_loop *map;
    oar_cast_loop *cast;
    oar_gather_loop *gather;
    oar_scatter_loop *scatter;
    oar_row_loop *reduce_rows;
    oar_column_loop *reduce_columns;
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
} oar_step;

#endif  // OARLOCK_EXECUTOR_CPU_STEP_H_
