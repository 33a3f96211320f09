// A lane program says what one 32-bit lane of a vector does: straight-line code in SSA form, with
// about one machine instruction for each op. It reads and writes *streams*, which are matrices of
// one shape, an element at a time. It knows no sizes or addresses, so many kernels can share it.
//
// A lane holds a float32 or an int32 as it is, a float16 as the float32 of the same value, and a
// bfloat16, a uint8 or a bool with zeros above it.
#ifndef OARLOCK_EXECUTOR_CPU_JIT_LANE_PROGRAM_H_
#define OARLOCK_EXECUTOR_CPU_JIT_LANE_PROGRAM_H_

#include "base/arena.h"
#include "base/hash_table.h"
#include "framework/ir/tensor.h"

typedef enum {
  OAR_LANE_CONSTANT,  // Gives the bits in `immediate`.
  OAR_LANE_LOAD,      // Reads stream number `immediate`.
  OAR_LANE_STORE,     // Writes a to stream number `immediate`.
  OAR_LANE_SELECT,    // Gives c if a and b satisfy the comparison in `immediate`, and d if not.

  // Ops on floats.
  OAR_LANE_ADD,
  OAR_LANE_SUBTRACT,
  OAR_LANE_MULTIPLY,
  OAR_LANE_DIVIDE,
  OAR_LANE_MULTIPLY_ADD,  // a * b + c, rounded once.
  OAR_LANE_LESSER,        // a < b ? a : b
  OAR_LANE_GREATER,       // a > b ? a : b
  OAR_LANE_SQRT,
  OAR_LANE_FLOOR,
  OAR_LANE_ROUND,
  OAR_LANE_ROUND_TO_FLOAT16,
  OAR_LANE_SCALE,  // a * 2^b. Only AVX-512 has it.

  // Ops on integers and bits. A shift by 32 or more shifts everything out.
  OAR_LANE_INT_TO_FLOAT,
  OAR_LANE_INT_ADD,
  OAR_LANE_INT_SUBTRACT,
  OAR_LANE_INT_MULTIPLY,
  OAR_LANE_INT_MINIMUM,
  OAR_LANE_INT_MAXIMUM,
  OAR_LANE_AND,
  OAR_LANE_OR,
  OAR_LANE_XOR,
  OAR_LANE_SHIFT_LEFT,
  OAR_LANE_SHIFT_RIGHT,
} oar_lane_opcode;

// A comparison of floats is false if either is NaN.
typedef enum {
  OAR_IF_EQUAL,
  OAR_IF_GREATER,
  OAR_IF_GREATER_EQUAL,
  OAR_IF_INT_EQUAL,
  OAR_IF_INT_GREATER,
} oar_lane_comparison;

enum { OAR_MAX_LANE_ARGUMENTS = 4 };

// Ops and streams are compared as bytes, so neither has padding.
typedef struct {
  oar_lane_opcode opcode;
  uint32_t immediate;
  int argument_count;
  int arguments[OAR_MAX_LANE_ARGUMENTS];  // a, b, c and d, as indices of earlier ops.
} oar_lane_op;

typedef enum {
  OAR_STREAM_DENSE,     // The elements of a row are consecutive.
  OAR_STREAM_UNCACHED,  // The same, but too large for the cache: loads prefetch, stores bypass it.
  OAR_STREAM_PER_ROW,   // A row repeats one element.
  OAR_STREAM_UNIFORM,   // The whole matrix repeats one element.
} oar_stream_kind;

typedef struct {
  oar_dtype dtype;
  oar_stream_kind kind;
} oar_stream;

// Initialise a program with its first two fields. If memory runs out, `arena->failed` says so.
typedef struct {
  oar_arena *arena;
  int simd_width;  // The lanes of a vector: 8 for AVX2, and 16 for AVX-512.
  OAR_LIST(oar_lane_op) ops;
  OAR_LIST(oar_stream) streams;
  oar_hash_table numbering;  // Finds the earlier op that equals a new one.
} oar_lane_program;

// Appends an op and returns its index, or returns that of an equal op.
int oar_add_lane_op(oar_lane_program *program, oar_lane_op op);

// These add a stream, whose number is the count of those before it, and the op that uses it.
int oar_add_lane_load(oar_lane_program *program, oar_stream stream);
void oar_add_lane_store(oar_lane_program *program, oar_stream stream, int value);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_LANE_PROGRAM_H_
