// What the stages of oar_interpreter_prepare() share.
#ifndef OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_PREPARER_H_
#define OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_PREPARER_H_

#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/interpreter_instruction.h"

// How an instruction runs, and how its value is used.
typedef struct {
  int last_use;      // The index of its last reader, or its own index if it has none.
  bool is_compiled;  // It is part of a segment.
  // It fetches a value that segments can read where it lies: a load, a broadcast or a matmul.
  bool is_streamed;
  bool needs_tile;  // Some step reads the value as a dense tile.
} oar_instruction_usage;

typedef struct {
  oar_arena *arena;    // Holds the prepared body.
  oar_arena *scratch;  // Holds all else. Its `failed` also says that compiling ran out of memory.
  oar_jit *jit;
  oar_prepared_body *body;
  int count;
  // These two arrays have `count` entries, in the source's order.
  oar_prepared_instruction *code;
  oar_instruction_usage *usages;
  size_t frame_bytes;  // The most that any segment needs.
} oar_preparer;

// The element type in which an instruction works. It goes by the last argument, since the first of
// `where` is a bool.
static inline oar_dtype oar_working_dtype(const oar_preparer *p,
                                          const oar_prepared_instruction *instruction) {
  int count = instruction->source->argument_count;
  return (count ? &p->code[instruction->arguments[count - 1]] : instruction)->source->dtype;
}

// interpreter_segments.c: the first sets the last three fields of each usage, and the second makes
// the body's steps.
void oar_choose_compiled_instructions(oar_preparer *p);
void oar_make_steps(oar_preparer *p);

// interpreter_scratch.c: chooses the tile, and lays out the scratch memory.
void oar_lay_out_scratch(oar_preparer *p, int64_t block_columns);

#endif  // OARLOCK_EXECUTOR_CPU_KERNELS_INTERPRETER_PREPARER_H_
