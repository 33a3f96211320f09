// Lays out a task's scratch memory. Each value that one step leaves for another gets a slot, by
// linear scan: a slot is reused as soon as its value is dead, which keeps the working set small.
// The fewer slots there are, the larger a tile can be.
#include "executor/cpu/kernels/interpreter_preparer.h"

enum {
  // A larger tile is dispatched less often, but its slots should stay in the L1 cache.
  MIN_TILE_ELEMENTS = 1024,
  MAX_TILE_ELEMENTS = 4096,
  MAX_SLOT_BYTES = 16 << 10,
};

typedef struct {
  size_t offset, bytes;
  size_t busy_until;  // The last step that reads the value in the slot.
} scratch_slot;

typedef struct {
  oar_preparer *p;
  size_t *last_steps;  // For each instruction, the last step that reads its tile.
  OAR_LIST(scratch_slot) slots;
} slot_allocator;

static size_t in_whole_lines(int64_t bytes) { return (size_t)oar_round_up(bytes, OAR_CACHE_LINE); }

static void find_last_steps(slot_allocator *a) {
  const oar_prepared_body *body = a->p->body;
  for (size_t step = 0; step < body->step_count; step++) {
    const oar_prepared_instruction *instruction = body->steps[step].instruction;
    const oar_segment *segment = body->steps[step].segment;
    for (int k = 0; instruction && k < instruction->source->argument_count; k++) {
      a->last_steps[instruction->arguments[k]] = step;
    }
    for (size_t i = 0; segment && i < segment->stream_count; i++) {
      const oar_segment_stream *stream = &segment->streams[i];
      if (stream->place != OAR_IN_BUFFER) a->last_steps[stream->instruction->index] = step;
    }
  }
}

// Whether `instruction` may write its value to `slot` in this step. A microkernel for a map may
// overwrite an argument of which it is the last reader, if their elements have the same size.
static bool is_free(const slot_allocator *a, const scratch_slot *slot, size_t step,
                    const oar_prepared_instruction *instruction) {
  if (slot->busy_until != step) return slot->busy_until < step;
  if (instruction->opcode != OAR_DO_MAP || a->p->body->steps[step].segment) return false;
  for (int k = 0; k < instruction->source->argument_count; k++) {
    const oar_prepared_instruction *argument = &a->p->code[instruction->arguments[k]];
    if (argument->slot == slot->offset) return argument->element_size == instruction->element_size;
  }
  return false;
}

static void give_slot(slot_allocator *a, size_t step, int index) {
  oar_prepared_body *body = a->p->body;
  oar_prepared_instruction *instruction = &a->p->code[index];
  int64_t elements = body->tile.rows * (instruction->per_row ? 1 : body->tile.columns);
  const scratch_slot added = {.offset = body->scratch_bytes,
                              .bytes = in_whole_lines(elements * instruction->element_size),
                              .busy_until = a->last_steps[index]};
  OAR_EACH (slot, a->slots) {
    if (slot->bytes != added.bytes || !is_free(a, slot, step, instruction)) continue;
    slot->busy_until = added.busy_until;
    instruction->slot = slot->offset;
    return;
  }
  OAR_PUSH(a->p->scratch, a->slots, added);
  instruction->slot = added.offset;
  body->scratch_bytes += added.bytes;
}

// Gives out the slots for the body's tile, and returns their bytes.
static size_t give_slots(slot_allocator *a) {
  oar_prepared_body *body = a->p->body;
  size_t start = body->scratch_bytes = body->frame_offset + a->p->frame_bytes;
  a->slots.count = 0;
  for (size_t step = body->uniform_count; step < body->step_count; step++) {
    const oar_prepared_instruction *instruction = body->steps[step].instruction;
    const oar_segment *segment = body->steps[step].segment;
    if (instruction && oar_opcode_has_value(instruction->opcode)) {
      give_slot(a, step, instruction->index);
    }
    for (size_t i = 0; segment && i < segment->stream_count; i++) {
      const oar_segment_stream *stream = &segment->streams[i];
      if (stream->place == OAR_IN_SLOT) give_slot(a, step, stream->instruction->index);
    }
  }
  return body->scratch_bytes - start;
}

// The totals of a column reduction last from tile to tile, so they share their slot with nothing.
static void give_slots_to_totals(oar_preparer *p, int64_t block_columns) {
  for (int i = 0; i < p->count; i++) {
    if (p->code[i].opcode != OAR_DO_REDUCE_COLUMN) continue;
    p->code[i].slot = p->body->scratch_bytes;
    p->body->scratch_bytes += in_whole_lines(block_columns * OAR_COLUMN_TOTAL_BYTES);
  }
}

// A tile is as wide as it can be, for long contiguous runs, and takes more rows only if the block
// is narrow. A row that is reduced must lie in one tile.
static oar_extent tile_of(const oar_fused_body *source, int64_t block_columns, int64_t elements) {
  int64_t min_rows = oar_min(source->rows, oar_body_transposes(source) ? OAR_TRANSPOSED_ROWS : 1);
  int64_t max_columns = oar_round_up(elements / min_rows, OAR_CACHE_LINE);
  int64_t columns = source->reduces_rows ? block_columns : oar_min(block_columns, max_columns);
  return (oar_extent){.rows = oar_min(source->rows, oar_max(elements / columns, 1)),
                      .columns = columns};
}

void oar_lay_out_scratch(oar_preparer *p, int64_t block_columns) {
  oar_prepared_body *body = p->body;
  slot_allocator a = {.p = p, .last_steps = OAR_NEW(p->scratch, size_t, (size_t)p->count)};
  if (!a.last_steps) return;
  find_last_steps(&a);
  body->frame_offset = in_whole_lines(p->count * (int64_t)sizeof(void *));
  for (int64_t elements = MAX_TILE_ELEMENTS; elements >= MIN_TILE_ELEMENTS; elements /= 2) {
    body->tile = tile_of(body->source, block_columns, elements);
    if (give_slots(&a) <= MAX_SLOT_BYTES) break;
  }
  // A body that keeps all its values in registers needs no tiles.
  if (!a.slots.count)
    body->tile = (oar_extent){.rows = body->source->rows, .columns = block_columns};
  give_slots_to_totals(p, block_columns);
}
