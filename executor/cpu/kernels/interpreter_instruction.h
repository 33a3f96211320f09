// The interpreter's own form of a body, which only interpreter_*.c see.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_

#include "executor/cpu/jit/jit.h"
#include "executor/cpu/microkernels/microkernels.h"
#include "passes/schedule/body.h"

// Where two strides describe an operand.
typedef enum {
  OAR_MATRIX_EVERYWHERE,
  OAR_MATRIX_IN_EACH_PERIOD,  // See `period_rows` in oar_prepared_body.
  OAR_MATRIX_NOWHERE,
} oar_operand_shape;

// An instruction, with everything about it that can be decided before it runs.
//
// A task's scratch memory starts with an array that points to each instruction's value in the
// current tile. The frame of compiled code and the slots follow. A value need not be in its slot: a
// contiguous load just points into its buffer.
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
  oar_operand_shape shape;

  // The value is one loaded element, which all the microkernels that read it can broadcast.
  bool is_uniform;
  // A load must copy its tile, because a store overwrites the buffer while the value is live.
  bool must_copy;
  // A map or a cast may write its value straight to where a later store would put it. The operand
  // above is then that store's.
  bool computes_into_buffer;
  // The buffer is unlikely to be in the cache. A load prefetches, and a store bypasses the cache.
  bool is_uncached;
  bool is_compensated;  // A column reduction sums float64.

  const oar_instruction *source;
} oar_prepared_instruction;

// The room for each column's total, as oar_reduce_columns_microkernel needs it.
enum { OAR_COLUMN_TOTAL_BYTES = 2 * sizeof(double) };

// Where compiled code finds a stream.
typedef enum {
  OAR_IN_BUFFER,     // In the operand of a load or a store.
  OAR_IN_MATMUL,     // In the block of the matmul's result.
  OAR_IN_VALUE,      // In a tile that an earlier step has left.
  OAR_IN_ROW_VALUE,  // The same for a per_row value, which is repeated along the row.
  OAR_IN_SLOT,       // In the slot that the code fills for later steps.
} oar_stream_place;

typedef struct {
  oar_stream_place place;
  oar_stream_kind kind;
  const oar_prepared_instruction *instruction;
} oar_segment_stream;

// A run of instructions that has been compiled into one loop.
typedef struct {
  oar_jit_function *run;
  // If there are uncached stores, a version that bypasses the cache, and needs aligned rows.
  oar_jit_function *run_aligned;
  bool per_row;
  size_t stream_count;
  const oar_segment_stream *streams;
} oar_segment;

// The interpreter takes a tile through one step after another. One of the two fields is set.
typedef struct oar_interpreter_step {
  const oar_prepared_instruction *instruction;  // To be run by its microkernel.
  const oar_segment *segment;
} oar_interpreter_step;

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_INSTRUCTION_H_
