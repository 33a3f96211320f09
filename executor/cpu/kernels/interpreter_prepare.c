// Prepares a body for the interpreter. This file chooses each instruction's microkernel, describes
// its operand, and finds the copies that can be avoided.
#include "executor/cpu/kernels/interpreter_preparer.h"

enum {
  // A buffer this large will not stay in the cache. Streaming a smaller one would only make the
  // kernel that reads it next fetch it from memory.
  UNCACHED_BYTES = 8 << 20,
  // A fused kernel prefetches operands from this size up. For smaller ones it is not worth the
  // instructions.
  PREFETCHED_BYTES = 256 << 10,
  // Shorter periods would make the tiles too small.
  MIN_PERIOD_ELEMENTS = 256,
};

// ---- Operands -----------------------------------------------------------------------------------

// Tries to describe a load's view as a matrix in each period of rows. A value for each sample and
// channel, broadcast over the pixels, is such a view.
static bool find_period(oar_prepared_body *body, oar_prepared_instruction *load) {
  const oar_view *view = &load->source->operand.view;
  int last = view->rank - 1;
  int64_t columns = body->source->columns, rows_in_last_axis = view->shape[last] / columns;
  if (load->per_row || view->shape[last] % columns) return false;
  bool is_one_row = rows_in_last_axis == 1;
  int64_t period =
      oar_gcd(body->period_rows, is_one_row ? view->shape[last - 1] : rows_in_last_axis);
  if (period * columns < MIN_PERIOD_ELEMENTS) return false;
  body->period_rows = period;
  load->column_stride = view->strides[last];
  load->row_stride = is_one_row ? view->strides[last - 1] : columns * load->column_stride;
  return true;
}

static void describe_operand(oar_prepared_body *body, oar_prepared_instruction *instruction) {
  const oar_fused_body *source = body->source;
  const int64_t shape[] = {source->rows, instruction->per_row ? 1 : source->columns};
  oar_view view = instruction->source->operand.view;
  instruction->buffer = instruction->source->operand.buffer->id;
  instruction->offset = view.offset;
  if (instruction->opcode == OAR_DO_REDUCE_COLUMN) return;
  if (oar_view_reshape(&view, shape, 2)) {
    instruction->row_stride = view.strides[0];
    instruction->column_stride = view.strides[1];
  } else {
    bool has_period = find_period(body, instruction);
    instruction->shape = has_period ? OAR_MATRIX_IN_EACH_PERIOD : OAR_MATRIX_NOWHERE;
  }
}

// ---- Instructions -------------------------------------------------------------------------------

static void choose_microkernel(const oar_preparer *p, oar_prepared_instruction *instruction) {
  const oar_typed_microkernels *typed = p->body->microkernels->typed;
  const oar_instruction *source = instruction->source;
  oar_dtype dtype = oar_working_dtype(p, instruction);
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
      instruction->is_compensated = dtype == OAR_FLOAT64 && source->map == OAR_MAP_add;
      break;
    case OAR_DO_ARANGE:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_CHECK: break;  // These do not depend on an element type.
  }
}

// The columns of float32 are reduced in float64 anyway, so they need no cast to that type first.
static void skip_widening(const oar_preparer *p, oar_prepared_instruction *reduction) {
  const oar_prepared_instruction *terms = &p->code[reduction->arguments[0]];
  bool widens = terms->opcode == OAR_DO_CAST && terms->source->dtype == OAR_FLOAT64;
  if (widens && oar_working_dtype(p, terms) == OAR_FLOAT32) {
    reduction->arguments[0] = terms->arguments[0];
  }
}

static void describe_instruction(oar_preparer *p, int index) {
  const oar_instruction *source = &p->body->source->code.items[index];
  oar_prepared_instruction *instruction = &p->code[index];
  *instruction = (oar_prepared_instruction){.opcode = source->opcode,
                                            .per_row = source->per_row,
                                            .index = index,
                                            .uniform = OAR_NO_UNIFORM_ARGUMENT,
                                            .element_size = (int64_t)oar_dtype_size(source->dtype),
                                            .source = source};
  for (int k = 0; k < source->argument_count; k++) instruction->arguments[k] = source->arguments[k];
  if (source->opcode == OAR_DO_REDUCE_COLUMN) skip_widening(p, instruction);
  choose_microkernel(p, instruction);
  if (source->operand.buffer) describe_operand(p->body, instruction);
}

// A segment may read a per_row value whenever it needs that value's broadcast.
static void find_last_uses(oar_preparer *p) {
  for (int i = 0; i < p->count; i++) p->usages[i].last_use = i;
  for (int i = p->count; i-- > 0;) {
    const oar_prepared_instruction *reader = &p->code[i];
    int use = reader->opcode == OAR_DO_BROADCAST_ROW ? p->usages[i].last_use : i;
    for (int k = 0; k < reader->source->argument_count; k++) {
      int *last_use = &p->usages[reader->arguments[k]].last_use;
      if (use > *last_use) *last_use = use;
    }
  }
}

// ---- Loads and stores ---------------------------------------------------------------------------

// Whether an instruction loads from the memory that a store writes, perhaps through another alias.
static bool loads_memory_of(const oar_prepared_instruction *load,
                            const oar_prepared_instruction *store) {
  return load->opcode == OAR_DO_LOAD && store->opcode == OAR_DO_STORE &&
         oar_canonical_buffer(load->source->operand.buffer) ==
             oar_canonical_buffer(store->source->operand.buffer);
}

// Whether some value that is loaded from a store's memory is still read after instruction `index`.
static bool is_read_after(const oar_preparer *p, const oar_prepared_instruction *store, int index) {
  for (int i = 0; i < p->count; i++) {
    if (loads_memory_of(&p->code[i], store) && p->usages[i].last_use > index) return true;
  }
  return false;
}

static void plan_store(oar_preparer *p, oar_prepared_instruction *store, bool is_epilogue) {
  // A store is not streamed if its lines have just been loaded, or prefetched for an epilogue.
  const oar_buffer *buffer = store->source->operand.buffer;
  bool is_in_place = buffer->role == OAR_BUFFER_STATE || is_read_after(p, store, -1);
  store->is_uncached = buffer->bytes >= UNCACHED_BYTES && !is_in_place && !is_epilogue;
  if (store->is_uncached) p->body->has_streaming_stores = true;

  // An earlier load of the buffer cannot just point into it, if its value outlives this store.
  for (int i = 0; i < store->index; i++) {
    oar_prepared_instruction *load = &p->code[i];
    if (!loads_memory_of(load, store)) continue;
    load->must_copy = p->usages[i].last_use > store->index;
    load->is_uniform = false;
  }
}

// An epilogue leaves prefetching to the kernel before it.
static void plan_load(oar_prepared_instruction *load, bool is_epilogue) {
  const oar_operand *operand = &load->source->operand;
  load->is_uniform = oar_view_is_uniform(&operand->view);
  load->is_uncached = !is_epilogue && operand->buffer->bytes >= PREFETCHED_BYTES;
}

// A microkernel writes straight to a store's buffer, unless that would overwrite what is needed.
static void redirect_producer(oar_preparer *p, const oar_prepared_instruction *store) {
  oar_prepared_instruction *producer = &p->code[store->arguments[0]];
  if (producer->opcode != OAR_DO_MAP && producer->opcode != OAR_DO_CAST) return;
  if (store->is_uncached || producer->computes_into_buffer) return;
  if (is_read_after(p, store, producer->index)) return;
  producer->computes_into_buffer = true;
  producer->buffer = store->buffer;
  producer->row_stride = store->row_stride;
  producer->column_stride = store->column_stride;
}

// ---- Uniform arguments --------------------------------------------------------------------------

// Whether `reader` can take a single element as its argument number `position`.
static bool takes_uniform(const oar_instruction *reader, int position) {
  if (reader->opcode == OAR_DO_RANDOM_BITS) return true;
  if (reader->opcode != OAR_DO_MAP || reader->argument_count == 1) return false;
  if (reader->map == OAR_MAP_power) return false;  // Only its loop over two tiles is vectorised.
  return reader->map != OAR_MAP_where || position > 0;
}

static void find_uniform_arguments(oar_preparer *p) {
  for (int i = 0; i < p->count; i++) {
    const oar_instruction *reader = p->code[i].source;
    bool map_has_uniform = false;  // A map takes at most one uniform argument.
    for (int k = 0; k < reader->argument_count && !p->usages[i].is_compiled; k++) {
      oar_prepared_instruction *argument = &p->code[p->code[i].arguments[k]];
      if (!takes_uniform(reader, k) || map_has_uniform) argument->is_uniform = false;
      if (argument->is_uniform && reader->opcode == OAR_DO_MAP) map_has_uniform = true;
    }
  }
  for (oar_prepared_instruction *reader = p->code; reader < p->code + p->count; reader++) {
    for (int k = 0; k < reader->source->argument_count; k++) {
      if (p->code[reader->arguments[k]].is_uniform) reader->uniform = k;
    }
  }
}

// ---- The stages ---------------------------------------------------------------------------------

static void prepare(oar_preparer *p, bool is_epilogue, int64_t block_columns) {
  for (int i = 0; i < p->count; i++) describe_instruction(p, i);
  find_last_uses(p);
  for (int i = 0; i < p->count; i++) {
    if (p->code[i].opcode == OAR_DO_LOAD) plan_load(&p->code[i], is_epilogue);
    if (p->code[i].opcode == OAR_DO_STORE) plan_store(p, &p->code[i], is_epilogue);
  }
  oar_choose_compiled_instructions(p);
  for (int i = 0; i < p->count; i++) {
    if (p->code[i].opcode == OAR_DO_STORE && !p->usages[i].is_compiled) {
      redirect_producer(p, &p->code[i]);
    }
  }
  find_uniform_arguments(p);
  oar_make_steps(p);
  if (!p->scratch->failed) oar_lay_out_scratch(p, block_columns);
}

bool oar_interpreter_prepare(oar_arena *arena, const oar_cpu_job *job, int64_t block_columns,
                             oar_prepared_body *body) {
  const oar_fused_body *source = oar_kernel_body(job->kernel);
  size_t count = source->code.count;
  oar_arena scratch = {0};
  oar_preparer p = {.arena = arena,
                    .scratch = &scratch,
                    .jit = job->jit,
                    .body = body,
                    .count = (int)count,
                    .code = OAR_NEW(arena, oar_prepared_instruction, count),
                    .usages = OAR_NEW(&scratch, oar_instruction_usage, count)};
  *body = (oar_prepared_body){.source = source,
                              .microkernels = job->microkernels,
                              .code = p.code,
                              .period_rows = source->rows};
  if (p.code && p.usages) prepare(&p, job->kernel->kind != OAR_KERNEL_FUSED, block_columns);
  bool is_prepared = !arena->failed && !scratch.failed;
  oar_arena_free(&scratch);
  return is_prepared;
}
