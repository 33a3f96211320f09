// Emits the instructions of a fused body, whatever its thread mapping.
//
// The code is made of sweeps. A sweep is a loop over a thread's vectors, which loads whole vectors,
// computes each element in registers, and stores whole vectors. Instruction N's value is the
// variable vN. For y = relu(x), the sweep is much like this:
//
//     EACH_VECTOR(i, mapping) {
//       auto vec0 = load<V>(&p0[i]);
//       vec<float, V> vec2;
//       EACH_ELEMENT(k) {
//         float v0 = vec0.elements[k];
//         float v1 = floating_maximum(v0, 0.0f);
//         vec2.elements[k] = v1;
//       }
//       store(&p1[i], vec2);
//     }
//
// A body that reduces rows has a sweep for each level of reductions. A softmax has three: for the
// maximum, for the sum and for the result. Each sweep recomputes what it needs from the operands,
// so no row has to fit in registers.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_SWEEP_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_SWEEP_H_

#include "executor/gpu/codegen/emitter.h"
#include "passes/schedule/body.h"

// A body that is being emitted. Its arrays, and all the code that is returned below, live in the
// arena of `e`.
typedef struct {
  oar_gpu_emitter *e;
  const oar_fused_body *body;
  const oar_instruction *code;  // The body's instructions, or an altered copy of them.
  int count;                    // The number of instructions.
  oar_gpu_subkernel subkernel;
  // Each instruction's level: the longest chain of row reductions that leads to its value.
  int *levels;
  bool *is_in_sweep;      // Whether the sweep that is being emitted runs each instruction.
  bool has_long_columns;  // Whether a thread reduces too many rows for a plain sum.
} oar_gpu_body_emitter;

// Emits the sweep of `level`, unless it would be empty. A body that reduces no rows has only level
// 0.
void oar_gpu_emit_sweep(const oar_gpu_body_emitter *b, int level);

// ---- For the code before and after a sweep ------------------------------------------------------

// Returns the name of the variable that holds the value of instruction `at`.
const char *oar_gpu_variable(const oar_gpu_body_emitter *b, int at);

// Returns an expression for an instruction's value at `index`.
const char *oar_gpu_instruction_value(const oar_gpu_body_emitter *b, const oar_instruction *in,
                                      const char *index);

// Returns the element that a store or a column reduction writes at `index`.
const char *oar_gpu_destination_element(const oar_gpu_body_emitter *b, const oar_instruction *in,
                                        const char *index);

// Declares the variable of instruction `at`, and sets it to `value`.
void oar_gpu_emit_definition(const oar_gpu_body_emitter *b, int at, const char *value);

// Emits a check, which reports a fault at `index` if its condition is false.
void oar_gpu_emit_check(const oar_gpu_body_emitter *b, const oar_instruction *in,
                        const char *index);

// Whether a column reduction needs compensated summation (kernels/long_sum.cu).
bool oar_gpu_is_long_sum(const oar_gpu_body_emitter *b, const oar_instruction *in);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_SWEEP_H_
