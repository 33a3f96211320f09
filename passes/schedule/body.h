// The body of a fused kernel: straight-line code in SSA form, which runs once for each element of a
// [rows, columns] domain.
//
// An instruction has a value for each element, whose index is row * columns + column. If it is
// `per_row`, it has a value for each row instead, whose index is the row. Its arguments are per_row
// exactly if it is, except in OAR_DO_REDUCE_ROW and OAR_DO_BROADCAST_ROW. Only loads, stores, casts
// and checks see half types.
#ifndef OARLOCK_PASSES_SCHEDULE_BODY_H_
#define OARLOCK_PASSES_SCHEDULE_BODY_H_

#include "ops/primitive/scalar_maps.h"
#include "passes/schedule/buffer.h"

typedef enum {
  OAR_DO_LOAD,    // Reads `operand`, whose view is coalesced.
  OAR_DO_MATMUL,  // Gives the result of the matmul whose epilogue this body is.
  OAR_DO_ARANGE,  // Gives start + index * step, with wrap-around.
  // Gives word start + n * step + index of a Philox stream. Its arguments are scalar loads of the
  // key, the stream and n, which is 0 if it is left out.
  OAR_DO_RANDOM_BITS,
  OAR_DO_MAP,            // Applies `map`, in the element type of its last argument.
  OAR_DO_CAST,           // Changes the element type. A half type is cast only to or from float32.
  OAR_DO_REDUCE_ROW,     // Folds each row of its argument with `map`, and is per_row.
  OAR_DO_BROADCAST_ROW,  // Repeats its per_row argument along the row.
  OAR_DO_CHECK,          // Fails the step where its second argument is false, naming the first.
  OAR_DO_STORE,          // Writes its argument to `operand`.
  // Folds each column of each slab with `map`, and writes a row of results to `operand` for each.
  OAR_DO_REDUCE_COLUMN,
} oar_opcode;

// Whether later instructions can take this one as an argument.
static inline bool oar_opcode_has_value(oar_opcode opcode) {
  return opcode != OAR_DO_CHECK && opcode != OAR_DO_STORE && opcode != OAR_DO_REDUCE_COLUMN;
}

typedef struct {
  oar_opcode opcode;
  oar_dtype dtype;
  bool per_row;
  oar_map map;
  int argument_count;
  int arguments[3];  // Indices of earlier instructions.
  oar_operand operand;
  int64_t start, step;
  const oar_op *op;  // The op that the instruction comes from. NULL for a plain copy.
} oar_instruction;

typedef OAR_LIST(oar_instruction) oar_instruction_list;

typedef struct {
  oar_instruction_list code;
  int64_t rows, columns;  // Neither is 0.

  // What the body reduces decides how a device may divide the domain.
  bool reduces_rows;  // Only such a body has per_row instructions.
  // Columns are reduced in *slabs* of this many rows, of which the last may have fewer. It is 0 if
  // none is reduced. Unless the target `reduces_slabs`, it is all the rows, and no row is reduced.
  int64_t slab_rows;

  // The body writes state, so it must not run once the step has failed. It loads an element of a
  // state only before it stores to that same element.
  bool commits;
} oar_fused_body;

static inline bool oar_body_reduces(const oar_fused_body *body) {
  return body->reduces_rows || body->slab_rows;
}

#endif  // OARLOCK_PASSES_SCHEDULE_BODY_H_
