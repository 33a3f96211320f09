// Cuts a body into steps. Each run of instructions that the JIT compiler can take becomes a
// segment, and any other instruction is a call of its microkernel.
//
// The instructions keep their order, except that a microkernel which needs nothing from the segment
// that is being built runs before it, and so does not cut it in two.
#include "executor/cpu/jit/lane_maps.h"
#include "executor/cpu/kernels/interpreter_preparer.h"

// ---- What is compiled ---------------------------------------------------------------------------

static bool has_one_column(const oar_preparer *p, const oar_prepared_instruction *instruction) {
  return instruction->per_row || p->body->source->columns == 1;
}

static bool can_stream(const oar_preparer *p, const oar_prepared_instruction *instruction) {
  if (instruction->opcode == OAR_DO_MATMUL || instruction->opcode == OAR_DO_BROADCAST_ROW) {
    return true;
  }
  if (instruction->opcode != OAR_DO_LOAD || instruction->must_copy) return false;
  bool has_simple_rows = instruction->column_stride == 0 || instruction->column_stride == 1;
  return instruction->shape != OAR_MATRIX_NOWHERE &&
         (has_simple_rows || has_one_column(p, instruction));
}

static bool can_compile(const oar_preparer *p, const oar_prepared_instruction *instruction) {
  const oar_instruction *source = instruction->source;
  oar_dtype dtype = oar_working_dtype(p, instruction);
  if (source->opcode == OAR_DO_MAP) return oar_has_lane_map(source->map, dtype);
  if (source->opcode == OAR_DO_CAST) return oar_has_lane_cast(dtype, source->dtype);
  const oar_instruction_usage *stored = &p->usages[instruction->arguments[0]];
  return source->opcode == OAR_DO_STORE && (stored->is_compiled || stored->is_streamed);
}

void oar_choose_compiled_instructions(oar_preparer *p) {
  for (int i = 0; i < p->count; i++) {
    const oar_prepared_instruction *instruction = &p->code[i];
    oar_instruction_usage *usage = &p->usages[i];
    if (p->jit->simd_width && oar_fits_lane(instruction->source->dtype)) {
      usage->is_streamed = can_stream(p, instruction);
      usage->is_compiled = can_compile(p, instruction);
    }
    for (int k = 0; k < instruction->source->argument_count; k++) {
      oar_instruction_usage *argument = &p->usages[instruction->arguments[k]];
      bool is_at_hand = usage->is_compiled && (argument->is_streamed || argument->is_compiled);
      if (!is_at_hand) argument->needs_tile = true;
    }
  }
}

// ---- Segments -----------------------------------------------------------------------------------

enum { NO_OP = -1 };

typedef struct {
  oar_preparer *p;
  OAR_LIST(oar_interpreter_step) steps;
  OAR_LIST(int) members;  // The instructions of the segment that is being built.
  oar_lane_program program;
  OAR_LIST(oar_segment_stream) streams;
  int *ops;  // For each instruction, the op of `program` that has its value, or NO_OP.
} step_builder;

static void start_segment(step_builder *s) {
  s->members.count = s->streams.count = 0;
  s->program = (oar_lane_program){.arena = s->p->scratch, .simd_width = s->p->jit->simd_width};
  for (int i = 0; i < s->p->count; i++) s->ops[i] = NO_OP;
}

static oar_stream add_stream(step_builder *s, oar_segment_stream stream) {
  OAR_PUSH(s->p->scratch, s->streams, stream);
  return (oar_stream){.dtype = stream.instruction->source->dtype, .kind = stream.kind};
}

static oar_stream_kind kind_of_load(const oar_preparer *p, const oar_prepared_instruction *load) {
  if (oar_view_is_uniform(&load->source->operand.view)) return OAR_STREAM_UNIFORM;
  if (load->column_stride == 0 && !has_one_column(p, load)) return OAR_STREAM_PER_ROW;
  return load->is_uncached && load->row_stride ? OAR_STREAM_UNCACHED : OAR_STREAM_DENSE;
}

static oar_segment_stream stream_to_read(const oar_preparer *p, int index) {
  oar_segment_stream stream = {
      .place = OAR_IN_VALUE, .kind = OAR_STREAM_DENSE, .instruction = &p->code[index]};
  if (!p->usages[index].is_streamed) return stream;
  if (stream.instruction->opcode == OAR_DO_LOAD) {
    stream.place = OAR_IN_BUFFER;
    stream.kind = kind_of_load(p, stream.instruction);
  } else if (stream.instruction->opcode == OAR_DO_BROADCAST_ROW) {
    stream.place = OAR_IN_ROW_VALUE;
    stream.kind = OAR_STREAM_PER_ROW;
    stream.instruction = &p->code[stream.instruction->arguments[0]];
  } else {
    stream.place = OAR_IN_MATMUL;
  }
  return stream;
}

// The op that has an instruction's value. A value from outside the segment is loaded at first use.
static int op_of(step_builder *s, int index) {
  if (s->ops[index] == NO_OP) {
    s->ops[index] = oar_add_lane_load(&s->program, add_stream(s, stream_to_read(s->p, index)));
  }
  return s->ops[index];
}

static void write_stream(step_builder *s, oar_stream_place place, int index, int op) {
  const oar_segment_stream stream = {
      .place = place, .kind = OAR_STREAM_DENSE, .instruction = &s->p->code[index]};
  oar_add_lane_store(&s->program, add_stream(s, stream), op);
}

// Adds an instruction to the program. `last` is the segment's last instruction.
static void lower_member(step_builder *s, int index, int last) {
  const oar_prepared_instruction *instruction = &s->p->code[index];
  const oar_instruction *source = instruction->source;
  int arguments[3] = {0};
  for (int k = 0; k < source->argument_count; k++) {
    arguments[k] = op_of(s, instruction->arguments[k]);
  }
  if (source->opcode == OAR_DO_STORE) {
    write_stream(s, OAR_IN_BUFFER, index, arguments[0]);
    return;
  }
  oar_dtype dtype = oar_working_dtype(s->p, instruction);
  s->ops[index] = source->opcode == OAR_DO_MAP
                      ? oar_add_lane_map(&s->program, source->map, dtype, arguments)
                      : oar_add_lane_cast(&s->program, dtype, source->dtype, arguments[0]);
  const oar_instruction_usage *usage = &s->p->usages[index];
  if (usage->needs_tile || usage->last_use > last)
    write_stream(s, OAR_IN_SLOT, index, s->ops[index]);
}

static oar_jit_function *compile(step_builder *s) {
  const oar_compiled_program *compiled = oar_jit_compile(s->p->jit, &s->program);
  if (!compiled) {
    s->p->scratch->failed = true;
    return NULL;
  }
  if (compiled->frame_bytes > s->p->frame_bytes) s->p->frame_bytes = compiled->frame_bytes;
  return compiled->run;
}

// Marks the program's stores to uncached buffers as such. Returns whether it has any.
static bool mark_uncached_stores(step_builder *s) {
  bool has_any = false;
  for (size_t i = 0; i < s->streams.count && !s->p->scratch->failed; i++) {
    const oar_prepared_instruction *instruction = s->streams.items[i].instruction;
    if (instruction->opcode != OAR_DO_STORE || !instruction->is_uncached) continue;
    s->program.streams.items[i].kind = OAR_STREAM_UNCACHED;
    has_any = true;
  }
  return has_any;
}

static void finish_segment(step_builder *s) {
  if (!s->members.count) return;
  oar_arena *arena = s->p->arena;
  int last = s->members.items[s->members.count - 1];
  OAR_EACH (member, s->members) lower_member(s, *member, last);
  oar_segment segment = {.run = compile(s),
                         .per_row = s->p->code[last].per_row,
                         .stream_count = s->streams.count,
                         .streams = oar_arena_copy(arena, s->streams.items, s->streams.count,
                                                   sizeof *segment.streams)};
  if (mark_uncached_stores(s)) segment.run_aligned = compile(s);

  const oar_interpreter_step step = {.segment = oar_arena_copy(arena, &segment, 1, sizeof segment)};
  OAR_PUSH(s->p->scratch, s->steps, step);
  start_segment(s);
}

// ---- Steps --------------------------------------------------------------------------------------

static bool reads_member(const step_builder *s, const oar_prepared_instruction *instruction) {
  for (int k = 0; k < instruction->source->argument_count && s->members.count; k++) {
    int argument = instruction->arguments[k];
    if (s->p->usages[argument].is_compiled && argument >= s->members.items[0]) return true;
  }
  return false;
}

static void add_member(step_builder *s, const oar_prepared_instruction *instruction) {
  bool fits = !s->members.count || s->p->code[s->members.items[0]].per_row == instruction->per_row;
  if (!fits) finish_segment(s);
  OAR_PUSH(s->p->scratch, s->members, instruction->index);
}

// What writes a buffer waits for the segment, which may have to read that buffer first.
static void add_microkernel(step_builder *s, const oar_prepared_instruction *instruction) {
  bool writes_buffer = instruction->opcode == OAR_DO_STORE || instruction->computes_into_buffer;
  if (writes_buffer || reads_member(s, instruction)) finish_segment(s);
  OAR_PUSH(s->p->scratch, s->steps, (oar_interpreter_step){.instruction = instruction});
}

void oar_make_steps(oar_preparer *p) {
  step_builder s = {.p = p, .ops = OAR_NEW(p->scratch, int, (size_t)p->count)};
  if (!s.ops) return;
  start_segment(&s);
  for (int i = 0; i < p->count; i++) {
    if (p->code[i].is_uniform && p->usages[i].needs_tile) add_microkernel(&s, &p->code[i]);
  }
  p->body->uniform_count = s.steps.count;

  for (int i = 0; i < p->count; i++) {
    const oar_prepared_instruction *instruction = &p->code[i];
    const oar_instruction_usage *usage = &p->usages[i];
    bool has_effect = !oar_opcode_has_value(instruction->opcode);
    if (usage->is_compiled) {
      add_member(&s, instruction);
    } else if (has_effect || (usage->needs_tile && !instruction->is_uniform)) {
      add_microkernel(&s, instruction);
    }
  }
  finish_segment(&s);
  p->body->steps = oar_arena_copy(p->arena, s.steps.items, s.steps.count, sizeof *s.steps.items);
  p->body->step_count = s.steps.count;
  if (p->arena->failed) p->scratch->failed = true;
}
