// Turns a lane program into the machine code of an oar_jit_function (jit.h).
#ifndef OARLOCK_EXECUTOR_CPU_JIT_X86_CODEGEN_H_
#define OARLOCK_EXECUTOR_CPU_JIT_X86_CODEGEN_H_

#include "base/text.h"
#include "executor/cpu/jit/lane_program.h"

// Where a stream is at: the address of its current row, and the distance to the next.
typedef struct {
  const void *row;
  int64_t row_bytes;
} oar_stream_cursor;

typedef struct {
  oar_text bytes;      // The constants, and then the instructions. They may be copied anywhere.
  size_t entry;        // The offset of the first instruction.
  size_t frame_bytes;  // The memory that the code needs for its cursors and spilled registers.
} oar_machine_code;

// If memory runs out, the result's `bytes` or the program's arena says so.
oar_machine_code oar_generate_x86(const oar_lane_program *program);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_X86_CODEGEN_H_
