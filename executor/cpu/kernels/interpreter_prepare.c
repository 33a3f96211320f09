// Prepares a body for the interpreter. It chooses each instruction's microkernel, finds the copies
// that can be avoided, and gives each value a scratch slot by linear scan: a slot is reused as soon
// as its value is dead, which keeps the working set small.
#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/interpreter_instruction.h"

enum {
  // A buffer this large will not stay in the cache. Streaming a smaller one would only make the
  // kernel that reads it next fetch it from memory.
  UNCACHED_BYTES = 8 << 20,
  // An update prefetches operands from this size up. For smaller ones it is not worth the
  // instructions.
  PREFETCHED_UPDATE_BYTES = 256 << 10,
};

// How an instruction's value is used.
typedef struct {
  int last_use;     // The index of its last reader, or its own index if it has none.
  bool is_uniform;  // The value is one loaded element, which all its readers can broadcast.
} usage;

typedef struct {
  size_t offset, bytes;
  int busy_until;  // The index of the last instruction that reads the value in the slot.
} scratch_slot;

typedef struct {
  oar_arena *scratch;  // Holds the arrays below, which the prepared body does not keep.
  oar_prepared_body *body;
  bool is_epilogue;
  int count;
  // These three arrays have `count` entries, in the source's order.
  const oar_instruction *code;
  usage *usages;
  oar_prepared_instruction *prepared;
  OAR_LIST(scratch_slot) slots;
} preparer;

// ---- Liveness -----------------------------------------------------------------------------------

// Whether `reader` can take a single element as its argument number `position`.
static bool takes_uniform(const oar_instruction *reader, int position) {
  if (reader->opcode == OAR_DO_RANDOM_BITS) return true;
  if (reader->opcode != OAR_DO_MAP || reader->argument_count == 1) return false;
  return reader->map != OAR_MAP_where || position > 0;
}

// Whether an instruction loads from the memory of `buffer`, perhaps through another alias of it.
static bool is_load_of(const oar_instruction *instruction, const oar_buffer *buffer) {
  return instruction->opcode == OAR_DO_LOAD &&
         oar_canonical_buffer(instruction->operand.buffer) == oar_canonical_buffer(buffer);
}

// Whether the body stores to the memory that a load reads.
static bool is_overwritten(const preparer *p, const oar_instruction *load) {
  for (int i = 0; i < p->count; i++) {
    const oar_instruction *store = &p->code[i];
    if (store->opcode == OAR_DO_STORE && is_load_of(load, store->operand.buffer)) return true;
  }
  return false;
}

static void find_usages(preparer *p) {
  for (int i = 0; i < p->count; i++) {
    const oar_instruction *instruction = &p->code[i];
    bool loads_one_element =
        instruction->opcode == OAR_DO_LOAD && oar_view_is_uniform(&instruction->operand.view);
    // A uniform value stays in its buffer, where a store could change it before its last use.
    p->usages[i] =
        (usage){.last_use = i, .is_uniform = loads_one_element && !is_overwritten(p, instruction)};

    bool map_has_uniform = false;  // A map takes at most one uniform argument.
    for (int k = 0; k < instruction->argument_count; k++) {
      usage *argument = &p->usages[instruction->arguments[k]];
      argument->last_use = i;
      if (!takes_uniform(instruction, k) || map_has_uniform) argument->is_uniform = false;
      if (argument->is_uniform && instruction->opcode == OAR_DO_MAP) map_has_uniform = true;
    }
  }
}

// Whether some value that is loaded from `buffer` is still read after instruction `index`.
static bool is_read_after(const preparer *p, const oar_buffer *buffer, int index) {
  for (int i = 0; i < p->count; i++) {
    if (is_load_of(&p->code[i], buffer) && p->usages[i].last_use > index) return true;
  }
  return false;
}

// ---- Loads and stores ---------------------------------------------------------------------------

// Describes `operand` as a matrix over the domain, if it is one.
static void set_operand(const preparer *p, oar_prepared_instruction *instruction,
                        const oar_operand *operand) {
  const oar_fused_body *source = p->body->source;
  const int64_t shape[] = {source->rows, instruction->per_row ? 1 : source->columns};
  oar_view view = operand->view;
  instruction->buffer = operand->buffer->id;
  instruction->offset = view.offset;
  instruction->is_matrix = oar_product(view.shape, view.rank) == shape[0] * shape[1] &&
                           oar_view_reshape(&view, shape, 2);
  instruction->row_stride = view.strides[0];
  instruction->column_stride = view.strides[1];
}

static bool is_likely_uncached(const preparer *p, const oar_buffer *buffer) {
  if (buffer->bytes >= UNCACHED_BYTES) return true;
  // What an update reads was last touched a step ago. In an epilogue, the matmul prefetches it.
  bool is_separate_update = p->body->source->commits && !p->is_epilogue;
  return is_separate_update && buffer->bytes >= PREFETCHED_UPDATE_BYTES;
}

static void plan_store(preparer *p, oar_prepared_instruction *store) {
  const oar_operand *operand = &store->source->operand;
  const oar_buffer *buffer = operand->buffer;

  // An update in place is not streamed, because it has just loaded the same lines into the cache.
  bool is_in_place = buffer->role == OAR_BUFFER_STATE || is_read_after(p, buffer, -1);
  store->streams = buffer->bytes >= UNCACHED_BYTES && !is_in_place;
  if (store->streams) p->body->has_streaming_stores = true;

  // The producer writes straight to the buffer, unless that would overwrite what is still needed.
  oar_prepared_instruction *producer = &p->prepared[store->arguments[0]];
  bool can_redirect = producer->opcode == OAR_DO_MAP || producer->opcode == OAR_DO_CAST;
  if (can_redirect && !store->streams && !producer->computes_into_buffer &&
      !is_read_after(p, buffer, producer->index)) {
    producer->computes_into_buffer = true;
    set_operand(p, producer, operand);
  }

  // An earlier load of the buffer cannot just point into it, if its value outlives this store.
  for (int i = 0; i < store->index; i++) {
    if (!is_load_of(&p->code[i], buffer)) continue;
    p->prepared[i].must_copy = p->usages[i].last_use > store->index;
  }
}

// ---- Scratch slots ------------------------------------------------------------------------------

// Whether `instruction` may write its value to `slot`. A map may overwrite an argument of which it
// is the last reader, provided that their elements have the same size.
static bool is_free(const preparer *p, const scratch_slot *slot,
                    const oar_prepared_instruction *instruction) {
  if (slot->busy_until != instruction->index) return slot->busy_until < instruction->index;
  if (instruction->opcode != OAR_DO_MAP) return false;
  for (int k = 0; k < instruction->source->argument_count; k++) {
    const oar_prepared_instruction *argument = &p->prepared[instruction->arguments[k]];
    if (argument->slot == slot->offset) return argument->element_size == instruction->element_size;
  }
  return false;
}

// Adds a slot at the end of the scratch memory, and returns its offset.
static size_t add_slot(preparer *p, size_t bytes, int busy_until) {
  const scratch_slot slot = {
      .offset = p->body->scratch_bytes, .bytes = bytes, .busy_until = busy_until};
  OAR_PUSH(p->scratch, p->slots, slot);
  p->body->scratch_bytes += bytes;
  return slot.offset;
}

static size_t in_whole_lines(int64_t bytes) { return (size_t)oar_round_up(bytes, OAR_CACHE_LINE); }

// Finds a slot for an instruction's value, and returns its offset.
static size_t find_value_slot(preparer *p, const oar_prepared_instruction *instruction) {
  oar_extent tile = p->body->tile;
  int64_t elements = instruction->per_row ? tile.rows : tile.rows * tile.columns;
  size_t bytes = in_whole_lines(elements * instruction->element_size);
  int last_use = p->usages[instruction->index].last_use;
  OAR_EACH (slot, p->slots) {
    if (slot->bytes != bytes || !is_free(p, slot, instruction)) continue;
    slot->busy_until = last_use;
    return slot->offset;
  }
  return add_slot(p, bytes, last_use);
}

// The totals of a column reduction last from tile to tile, so they share their slot with nothing.
// oar_reduce_columns_microkernel needs two doubles for each column.
static size_t add_totals_slot(preparer *p) {
  size_t bytes = in_whole_lines(2 * p->body->tile.columns * (int64_t)sizeof(double));
  return add_slot(p, bytes, p->count);
}

// ---- Instructions -------------------------------------------------------------------------------

static void choose_microkernel(const preparer *p, oar_prepared_instruction *instruction) {
  const oar_typed_microkernels *typed = p->body->microkernels->typed;
  const oar_instruction *source = instruction->source;
  // A microkernel goes by the type of the last argument, since the first of `where` is a bool.
  int count = source->argument_count;
  oar_dtype dtype = count ? p->code[source->arguments[count - 1]].dtype : source->dtype;
  switch (source->opcode) {
    case OAR_DO_LOAD:
    case OAR_DO_MATMUL:
    case OAR_DO_BROADCAST_ROW: instruction->load = typed->loads[dtype]; break;
    case OAR_DO_MAP: instruction->map = typed->maps[dtype][source->map]; break;
    case OAR_DO_CAST: instruction->cast = typed->casts[dtype][source->dtype]; break;
    case OAR_DO_STORE: instruction->store = typed->stores[dtype]; break;
    case OAR_DO_REDUCE_ROW:
      instruction->reduce_rows = typed->row_reductions[dtype][source->map];
      break;
    case OAR_DO_REDUCE_COLUMN:
      instruction->reduce_columns = typed->column_reductions[dtype][source->map];
      break;
    case OAR_DO_ARANGE:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_CHECK: break;  // These do not depend on an element type.
  }
}

static void prepare_instruction(preparer *p, int index) {
  const oar_instruction *source = &p->code[index];
  oar_prepared_instruction *instruction = &p->prepared[index];
  *instruction = (oar_prepared_instruction){.opcode = source->opcode,
                                            .per_row = source->per_row,
                                            .index = index,
                                            .uniform = OAR_NO_UNIFORM_ARGUMENT,
                                            .element_size = (int64_t)oar_dtype_size(source->dtype),
                                            .source = source};
  for (int k = 0; k < source->argument_count; k++) {
    instruction->arguments[k] = source->arguments[k];
    if (p->usages[source->arguments[k]].is_uniform) instruction->uniform = k;
  }
  choose_microkernel(p, instruction);

  if (source->operand.buffer) {
    set_operand(p, instruction, &source->operand);
    if (source->opcode == OAR_DO_STORE) plan_store(p, instruction);
    if (source->opcode == OAR_DO_LOAD) {
      instruction->prefetches_next_tile = is_likely_uncached(p, source->operand.buffer);
    }
  }

  if (source->opcode == OAR_DO_REDUCE_COLUMN) {
    instruction->slot = add_totals_slot(p);
  } else if (oar_opcode_has_value(source->opcode) && !p->usages[index].is_uniform) {
    instruction->slot = find_value_slot(p, instruction);
  }
}

// A tile is as wide as it can be, for long contiguous runs, and takes more rows only if the block
// is narrow. A row that is reduced must lie in one tile.
static oar_extent choose_tile(const oar_fused_body *source, int64_t block_columns) {
  bool needs_whole_rows = source->reduces == OAR_REDUCES_ROWS;
  return (oar_extent){
      .rows = oar_min(source->rows, oar_max(OAR_TILE_ELEMENTS / block_columns, 1)),
      .columns = needs_whole_rows ? block_columns : oar_min(block_columns, OAR_TILE_ELEMENTS)};
}

// Copies the instructions to the prepared body, with the uniform loads first.
static void hoist_uniform_loads(const preparer *p) {
  oar_prepared_body *body = p->body;
  for (int i = 0; i < p->count; i++) {
    if (p->usages[i].is_uniform) body->instructions[body->instruction_count++] = p->prepared[i];
  }
  body->uniform_count = body->instruction_count;
  for (int i = 0; i < p->count; i++) {
    if (!p->usages[i].is_uniform) body->instructions[body->instruction_count++] = p->prepared[i];
  }
}

bool oar_interpreter_prepare(oar_arena *arena, const oar_kernel *kernel,
                             const oar_microkernels *microkernels, int64_t block_columns,
                             oar_prepared_body *body) {
  const oar_fused_body *source = oar_kernel_body(kernel);
  size_t count = source->code.count;
  size_t value_array_bytes = in_whole_lines((int64_t)(count * sizeof(void *)));
  *body = (oar_prepared_body){.source = source,
                              .microkernels = microkernels,
                              .instructions = OAR_NEW(arena, oar_prepared_instruction, count),
                              .tile = choose_tile(source, block_columns),
                              .scratch_bytes = value_array_bytes};
  oar_arena scratch = {0};
  preparer p = {.scratch = &scratch,
                .body = body,
                .is_epilogue = kernel->kind == OAR_KERNEL_MATMUL,
                .count = (int)count,
                .code = source->code.items,
                .usages = OAR_NEW(&scratch, usage, count),
                .prepared = OAR_NEW(&scratch, oar_prepared_instruction, count)};
  if (body->instructions && !scratch.failed) {
    find_usages(&p);
    for (int i = 0; i < p.count; i++) prepare_instruction(&p, i);
    hoist_uniform_loads(&p);
  }
  bool is_prepared = body->instructions && !scratch.failed;
  oar_arena_free(&scratch);
  return is_prepared;
}
