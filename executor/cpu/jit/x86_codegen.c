// The code is a loop over the rows, in which a few *passes* go along the row one after another. The
// first takes several vectors at a time, with their instructions interleaved to hide latency. The
// later ones take what is left, in smaller and smaller steps.
//
// A pass is straight-line code, so its registers are allocated as it is emitted, by Belady's rule:
// when none is free, the value whose next use is furthest away is evicted. An evicted constant is
// loaded again, and any other value is spilled to the frame.
//
// rdi is the frame, rsi counts the rows down, rdx is the row's length and rcx the column. rax holds
// a stream's row, so there is no limit on the number of streams.
#include "executor/cpu/jit/x86_codegen.h"

#include <limits.h>
#include <stddef.h>

#include "executor/cpu/jit/x86_lanes.h"
#include "executor/cpu/microkernels/prefetch.h"

enum {
  MAX_COPIES = 4,          // The most vectors that the first pass takes at a time.
  MAX_UNROLLED_OPS = 384,  // A longer pass would outgrow the cache of decoded instructions.
  PREFETCH_DISTANCE = 4096,
  MAX_REGISTERS = 32,
  NONE = -1,
  NEVER = INT_MAX,
};

// When an op's result and its arguments are next read, as indices of ops.
typedef struct {
  int first_use;
  int next_uses[OAR_MAX_LANE_ARGUMENTS];
  size_t constant_offset;  // For a constant, its place in the code.
} op_info;

// One copy of an op's result.
typedef struct {
  int op, reg, next_use;
  size_t spill_offset;  // Its place in the frame, or 0 if it has not been spilled.
} value;

typedef struct {
  int copies;  // The vectors that one iteration takes.
  int lanes;   // The elements that each vector takes, or X86_MASKED.
} pass;

typedef struct {
  const oar_lane_program *program;
  oar_x86_assembler assembler;
  op_info *infos;
  value (*values)[MAX_COPIES];
  value *registers[MAX_REGISTERS];  // What each holds, or NULL.
  size_t spills_start, spills_end, frame_bytes;
} generator;

static const oar_lane_op *op_at(const generator *g, int index) {
  return &g->program->ops.items[index];
}

static int op_count(const generator *g) { return (int)g->program->ops.count; }

static bool is_live(const generator *g, int index) {
  return g->infos[index].first_use != NEVER || op_at(g, index)->opcode == OAR_LANE_STORE;
}

// Whether an op has the same result along a row, so that all copies share it.
static bool is_shared(const generator *g, int index) {
  const oar_lane_op *op = op_at(g, index);
  if (op->opcode != OAR_LANE_LOAD) return op->opcode == OAR_LANE_CONSTANT;
  oar_stream_kind kind = g->program->streams.items[op->immediate].kind;
  return kind == OAR_STREAM_PER_ROW || kind == OAR_STREAM_UNIFORM;
}

// ---- Analysis -----------------------------------------------------------------------------------

static void find_uses(generator *g) {
  for (int i = 0; i < op_count(g); i++) g->infos[i].first_use = NEVER;
  for (int i = op_count(g); i-- > 0;) {
    if (!is_live(g, i)) continue;
    const oar_lane_op *op = op_at(g, i);
    for (int k = 0; k < op->argument_count; k++) {
      g->infos[i].next_uses[k] = g->infos[op->arguments[k]].first_use;
    }
    for (int k = 0; k < op->argument_count; k++) g->infos[op->arguments[k]].first_use = i;
  }
}

static bool repeats_argument(const oar_lane_op *op, int position) {
  for (int k = 0; k < position; k++) {
    if (op->arguments[k] == op->arguments[position]) return true;
  }
  return false;
}

// As many copies as the registers and the instruction cache have room for.
static int choose_copies(const generator *g) {
  enum { FOR_SHARED_VALUES = 3 };
  int live = 0, most_live = 0, ops = 0;
  for (int i = 0; i < op_count(g); i++) {
    if (!is_live(g, i) || is_shared(g, i)) continue;
    const oar_lane_op *op = op_at(g, i);
    for (int k = 0; k < op->argument_count; k++) {
      bool dies = g->infos[i].next_uses[k] == NEVER && !repeats_argument(op, k);
      if (dies && !is_shared(g, op->arguments[k])) live--;
    }
    if (op->opcode != OAR_LANE_STORE) live++;
    most_live = (int)oar_max(most_live, live);
    ops++;
  }
  int registers = oar_x86_value_registers(&g->assembler) - FOR_SHARED_VALUES;
  int copies = MAX_COPIES;
  while (copies > 1 && (copies * most_live > registers || copies * ops > MAX_UNROLLED_OPS)) {
    copies /= 2;
  }
  return copies;
}

// ---- Registers ----------------------------------------------------------------------------------

static value *value_of(const generator *g, int index, int copy) {
  return &g->values[index][is_shared(g, index) ? 0 : copy];
}

static void spill(generator *g, value *v) {
  if (v->spill_offset || op_at(g, v->op)->opcode == OAR_LANE_CONSTANT) return;
  v->spill_offset = g->spills_end;
  g->spills_end += (size_t)oar_x86_vector_bytes(&g->assembler);
  if (g->spills_end > g->frame_bytes) g->frame_bytes = g->spills_end;
  oar_x86_store(&g->assembler, OAR_FLOAT32, g->program->simd_width,
                oar_x86_memory(X86_RDI, 0, v->spill_offset), v->reg);
}

// Gives `v` a register that is not among the bits of `in_use`.
static void allocate(generator *g, value *v, uint32_t in_use) {
  int best = NONE, furthest = NONE;
  for (int reg = 0; reg < oar_x86_value_registers(&g->assembler) && furthest != NEVER; reg++) {
    int next_use = g->registers[reg] ? g->registers[reg]->next_use : NEVER;
    if (in_use >> reg & 1 || next_use <= furthest) continue;
    best = reg;
    furthest = next_use;
  }
  value *evicted = g->registers[best];
  if (evicted && furthest != NEVER) spill(g, evicted);
  if (evicted) evicted->reg = NONE;
  g->registers[best] = v;
  v->reg = best;
}

static void bring_to_register(generator *g, value *v, uint32_t in_use) {
  if (v->reg != NONE) return;
  allocate(g, v, in_use);
  if (v->spill_offset) {
    oar_x86_load(&g->assembler, OAR_FLOAT32, g->program->simd_width, v->reg,
                 oar_x86_memory(X86_RDI, 0, v->spill_offset));
  } else {
    const oar_x86_operand constant = {.kind = X86_CODE,
                                      .offset = (int32_t)g->infos[v->op].constant_offset};
    oar_x86_broadcast(&g->assembler, OAR_FLOAT32, v->reg, constant);
  }
}

// The result takes over the register of an argument that has died, or else gets another.
static int allocate_result(generator *g, value *result, const int *arguments, int count) {
  uint32_t in_use = 0;
  for (int k = 0; k < count; k++) {
    if (g->registers[arguments[k]]->next_use == NEVER) {
      allocate(g, result, ~(1U << arguments[k]));
      return result->reg;
    }
    in_use |= 1U << arguments[k];
  }
  allocate(g, result, in_use);
  return result->reg;
}

// ---- A pass -------------------------------------------------------------------------------------

static oar_x86_operand cursor_field(size_t stream, size_t offset) {
  return oar_x86_memory(X86_RDI, 0, stream * sizeof(oar_stream_cursor) + offset);
}

// Emits one copy of a load or a store, for which rax has the stream's row.
static void emit_access(generator *g, int index, pass p, int copy, int reg) {
  const oar_lane_op *op = op_at(g, index);
  const oar_stream stream = g->program->streams.items[op->immediate];
  oar_x86_assembler *assembler = &g->assembler;
  size_t size = oar_dtype_size(stream.dtype), offset = (size_t)(copy * p.lanes) * size;
  const oar_x86_operand element = oar_x86_memory(X86_RAX, (int)size, offset);
  bool is_uncached = stream.kind == OAR_STREAM_UNCACHED && p.lanes == g->program->simd_width;

  if (is_shared(g, index)) {
    oar_x86_broadcast(assembler, stream.dtype, reg, oar_x86_memory(X86_RAX, 0, 0));
  } else if (op->opcode == OAR_LANE_LOAD) {
    oar_x86_load(assembler, stream.dtype, p.lanes, reg, element);
    if (is_uncached && offset % OAR_CACHE_LINE == 0) {
      oar_x86_prefetch(assembler, oar_x86_memory(X86_RAX, (int)size, offset + PREFETCH_DISTANCE));
    }
  } else if (is_uncached && size == sizeof(float)) {
    oar_x86_stream(assembler, element, reg);
  } else {
    oar_x86_store(assembler, stream.dtype, p.lanes, element, reg);
  }
}

static void emit_copy(generator *g, int index, pass p, int copy) {
  const oar_lane_op *op = op_at(g, index);
  int arguments[OAR_MAX_LANE_ARGUMENTS] = {0};
  uint32_t in_use = 0;
  for (int k = 0; k < op->argument_count; k++) {
    value *argument = value_of(g, op->arguments[k], copy);
    bring_to_register(g, argument, in_use);
    arguments[k] = argument->reg;
    in_use |= 1U << argument->reg;
    bool is_done = copy == p.copies - 1 || !is_shared(g, argument->op);
    if (is_done) argument->next_use = g->infos[index].next_uses[k];
  }
  if (op->opcode == OAR_LANE_STORE) {
    emit_access(g, index, p, copy, arguments[0]);
    return;
  }
  int result = allocate_result(g, value_of(g, index, copy), arguments, op->argument_count);
  if (op->opcode == OAR_LANE_LOAD) {
    emit_access(g, index, p, copy, result);
  } else {
    oar_x86_compute(&g->assembler, op, result, arguments);
  }
}

static void emit_iteration(generator *g, pass p) {
  memset(g->registers, 0, sizeof g->registers);
  g->spills_end = g->spills_start;
  for (int i = 0; i < op_count(g); i++) {
    for (int copy = 0; copy < p.copies; copy++) {
      g->values[i][copy] = (value){.op = i, .reg = NONE, .next_use = g->infos[i].first_use};
    }
    const oar_lane_op *op = op_at(g, i);
    if (!is_live(g, i) || op->opcode == OAR_LANE_CONSTANT) continue;
    if (op->opcode == OAR_LANE_LOAD || op->opcode == OAR_LANE_STORE) {
      oar_x86_scalar(&g->assembler, X86_MOV, X86_RAX,
                     cursor_field(op->immediate, offsetof(oar_stream_cursor, row)));
    }
    int copies = is_shared(g, i) ? 1 : p.copies;
    for (int copy = 0; copy < copies; copy++) emit_copy(g, i, p, copy);
  }
}

// ---- The loops ----------------------------------------------------------------------------------

// Compares the column that is `step` further on with the row's length.
static void compare_step(oar_x86_assembler *assembler, int step) {
  oar_x86_scalar(assembler, X86_LEA, X86_RAX, oar_x86_memory(X86_RCX, 0, (size_t)step));
  oar_x86_scalar(assembler, X86_CMP, X86_RAX, oar_x86_register(X86_RDX));
}

static void emit_pass(generator *g, pass p) {
  oar_x86_assembler *assembler = &g->assembler;
  int step = p.copies * p.lanes;
  compare_step(assembler, step);
  size_t skip = oar_x86_jump_ahead(assembler, X86_IF_GREATER);
  size_t top = assembler->code.size;
  emit_iteration(g, p);
  oar_x86_add(assembler, X86_RCX, step);
  compare_step(assembler, step);
  oar_x86_jump_back(assembler, X86_IF_LESS_EQUAL, top);
  oar_x86_land(assembler, skip);
}

// Takes the elements at the end of a row that fill no vector.
static void emit_tail(generator *g) {
  oar_x86_assembler *assembler = &g->assembler;
  oar_x86_scalar(assembler, X86_MOV, X86_RAX, oar_x86_register(X86_RDX));
  oar_x86_scalar(assembler, X86_SUB, X86_RAX, oar_x86_register(X86_RCX));
  size_t skip = oar_x86_jump_ahead(assembler, X86_IF_LESS_EQUAL);
  if (assembler->is_avx512) {
    oar_x86_mask_of_count(assembler, X86_TAIL_MASK);
    emit_iteration(g, (pass){.copies = 1, .lanes = X86_MASKED});
  } else {
    emit_pass(g, (pass){.copies = 1, .lanes = 4});
    emit_pass(g, (pass){.copies = 1, .lanes = 1});
  }
  oar_x86_land(assembler, skip);
}

static void advance_cursors(generator *g) {
  for (size_t i = 0; i < g->program->streams.count; i++) {
    if (g->program->streams.items[i].kind == OAR_STREAM_UNIFORM) continue;
    oar_x86_scalar(&g->assembler, X86_MOV, X86_RAX,
                   cursor_field(i, offsetof(oar_stream_cursor, row_bytes)));
    oar_x86_scalar(&g->assembler, X86_ADD_TO_MEMORY, X86_RAX,
                   cursor_field(i, offsetof(oar_stream_cursor, row)));
  }
}

static void emit_function(generator *g) {
  oar_x86_assembler *assembler = &g->assembler;
  int copies = choose_copies(g), width = g->program->simd_width;
  oar_x86_enter(assembler);
  size_t next_row = assembler->code.size;
  oar_x86_scalar(assembler, X86_XOR, X86_RCX, oar_x86_register(X86_RCX));
  if (copies > 1) emit_pass(g, (pass){.copies = copies, .lanes = width});
  emit_pass(g, (pass){.copies = 1, .lanes = width});
  emit_tail(g);

  oar_x86_add(assembler, X86_RSI, -1);
  size_t finish = oar_x86_jump_ahead(assembler, X86_IF_LESS_EQUAL);
  advance_cursors(g);
  oar_x86_add(assembler, X86_RSI, 0);
  oar_x86_jump_back(assembler, X86_IF_GREATER, next_row);
  oar_x86_land(assembler, finish);
  oar_x86_return(assembler);
}

static void emit_constants(generator *g) {
  oar_text *code = &g->assembler.code;
  for (int i = 0; i < op_count(g); i++) {
    const oar_lane_op *op = op_at(g, i);
    if (op->opcode != OAR_LANE_CONSTANT) continue;
    g->infos[i].constant_offset = code->size;
    oar_text_append(code, &op->immediate, sizeof op->immediate);
  }
  while (code->size % OAR_CACHE_LINE && !code->failed) oar_text_append(code, "", 1);
}

oar_machine_code oar_generate_x86(const oar_lane_program *program) {
  size_t cursor_bytes = program->streams.count * sizeof(oar_stream_cursor);
  generator g = {
      .program = program,
      .assembler = {.is_avx512 = program->simd_width == 16},
      .infos = OAR_NEW(program->arena, op_info, program->ops.count),
      .values = oar_arena_allocate(program->arena, program->ops.count, sizeof *g.values),
      .spills_start = (size_t)oar_round_up((int64_t)cursor_bytes, OAR_CACHE_LINE),
  };
  if (program->arena->failed) return (oar_machine_code){0};
  g.frame_bytes = g.spills_start;
  find_uses(&g);
  emit_constants(&g);
  size_t entry = g.assembler.code.size;
  emit_function(&g);
  return (oar_machine_code){
      .bytes = g.assembler.code, .entry = entry, .frame_bytes = g.frame_bytes};
}
