// Chooses each instruction's loop, and where its value lives.
#include "executor/cpu/kernels/interpreter_instruction.h"

enum { VAST_BYTES = 8 << 20, LARGE_STATE_BYTES = 256 << 10 };

typedef struct {
  int last_use;
  bool is_uniform;  // A load of one element that every reader takes as such.
} usage;

typedef struct {
  size_t offset, bytes;
  int busy_until;
} home;

typedef struct {
  oar_arena *arena;
  oar_prepared_body *body;
  const oar_instruction *code;
  int count;
  usage *usages;
  oar_prepared_instruction *steps;  // By instruction.
  OAR_LIST(home) homes;
} preparer;

static bool takes_uniform(const oar_instruction *reader, int position) {
  if (reader->opcode == OAR_DO_RANDOM_BITS) return true;
  return reader->opcode == OAR_DO_MAP && reader->argument_count > 1 &&
         (reader->map != OAR_MAP_where || position > 0);
}

static void find_usages(preparer *p) {
  for (int i = 0; i < p->count; i++) {
    const oar_instruction *instruction = &p->code[i];
    p->usages[i] = (usage){
        i, instruction->opcode == OAR_DO_LOAD && oar_view_is_uniform(&instruction->operand.view)};
    bool has_uniform = false;
    for (int k = 0; k < instruction->argument_count; k++) {
      usage *argument = &p->usages[instruction->arguments[k]];
      argument->last_use = i;
      argument->is_uniform &= takes_uniform(instruction, k) && !has_uniform;
      has_uniform |= argument->is_uniform && instruction->opcode == OAR_DO_MAP;
    }
  }
}

// Whether a load of `buffer` is still to be read after instruction `index`.
static bool is_read_after(const preparer *p, const oar_buffer *buffer, int index) {
  for (int i = 0; i < p->count; i++) {
    bool loads = p->code[i].opcode == OAR_DO_LOAD && p->code[i].operand.buffer == buffer;
    if (loads && p->usages[i].last_use > index) return true;
  }
  return false;
}

static void locate(const preparer *p, oar_prepared_instruction *step, const oar_operand *operand) {
  const oar_fused_body *source = p->body->source;
  oar_view view = operand->view;
  const int64_t shape[] = {source->rows, step->per_row ? 1 : source->columns};
  step->buffer = operand->buffer->id;
  step->is_vast = operand->buffer->bytes >= VAST_BYTES;
  // What an update reads was last touched a step ago. A product would have prefetched it.
  bool is_lone_update = source->commits && p->body->kernel->kind == OAR_KERNEL_FUSED;
  step->is_cold = step->is_vast || (is_lone_update && operand->buffer->bytes >= LARGE_STATE_BYTES);
  step->offset = view.offset;
  step->is_matrix = oar_product(view.shape, view.rank) == shape[0] * shape[1] &&
                    oar_view_reshape(&view, shape, 2);
  step->row_stride = view.strides[0];
  step->column_stride = view.strides[1];
}

// A value is computed straight into the buffer that it is bound for, unless that would overwrite
// what is still needed.
static void plan_store(preparer *p, int index) {
  const oar_instruction *store = &p->code[index];
  oar_prepared_instruction *source = &p->steps[store->arguments[0]];
  bool can_redirect = source->opcode == OAR_DO_MAP || source->opcode == OAR_DO_CAST;
  // A state was just loaded, so its lines are at hand.
  oar_prepared_instruction *own = &p->steps[index];
  own->is_vast &= store->operand.buffer->role == OAR_BUFFER_TEMPORARY;
  p->body->streams |= own->is_vast;
  if (can_redirect && !own->is_vast && !source->computes_in_place &&
      !is_read_after(p, store->operand.buffer, source->index)) {
    source->computes_in_place = true;
    locate(p, source, &store->operand);
  }
  for (int i = 0; i < index; i++) {
    if (p->code[i].opcode != OAR_DO_LOAD || p->code[i].operand.buffer != store->operand.buffer)
      continue;
    p->steps[i].must_copy = p->usages[i].last_use > index;
  }
}

static void choose_loop(const preparer *p, oar_prepared_instruction *step) {
  const oar_typed_microkernels *loops = p->body->loops->typed;
  const oar_instruction *instruction = step->instruction;
  int count = instruction->argument_count;
  oar_dtype from = count ? p->code[instruction->arguments[count - 1]].dtype : instruction->dtype;
  switch (instruction->opcode) {
    case OAR_DO_MAP: step->map = loops->maps[from][instruction->map]; break;
    case OAR_DO_CAST: step->cast = loops->casts[from][instruction->dtype]; break;
    case OAR_DO_STORE: step->scatter = loops->scatters[from]; break;
    case OAR_DO_REDUCE_ROW:
      step->reduce_rows = loops->row_reductions[from][instruction->map];
      break;
    case OAR_DO_REDUCE_COLUMN:
      step->reduce_columns = loops->column_reductions[from][instruction->map];
      break;
    case OAR_DO_LOAD:
    case OAR_DO_MATMUL:
    case OAR_DO_ARANGE:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_BROADCAST_ROW:
    case OAR_DO_CHECK: step->gather = loops->gathers[from]; break;
  }
}

// Maps may overwrite an argument that they are the last to read, as it has their elements' size.
static bool is_free(const preparer *p, const home *candidate,
                    const oar_prepared_instruction *step) {
  if (candidate->busy_until != step->index) return candidate->busy_until < step->index;
  for (int k = 0; step->opcode == OAR_DO_MAP && k < step->instruction->argument_count; k++) {
    const oar_prepared_instruction *argument = &p->steps[step->arguments[k]];
    if (argument->home == candidate->offset) return argument->element_size == step->element_size;
  }
  return false;
}

static void find_home(preparer *p, oar_prepared_instruction *step) {
  oar_extent tile = p->body->tile;
  bool totals = step->opcode == OAR_DO_REDUCE_COLUMN;
  int64_t wanted = totals          ? 2 * tile.columns * (int64_t)sizeof(double)
                   : step->per_row ? tile.rows * step->element_size
                                   : tile.rows * tile.columns * step->element_size;
  home found = {p->body->scratch_bytes, (size_t)oar_round_up(wanted, OAR_CACHE_LINE),
                totals ? p->count : p->usages[step->index].last_use};
  OAR_EACH (candidate, p->homes) {
    // Totals last from tile to tile, so they share with nothing.
    if (totals || candidate->bytes != found.bytes || !is_free(p, candidate, step)) continue;
    candidate->busy_until = found.busy_until;
    step->home = candidate->offset;
    return;
  }
  OAR_PUSH(p->arena, p->homes, found);
  step->home = found.offset;
  p->body->scratch_bytes += found.bytes;
}

static void prepare_step(preparer *p, int index) {
  const oar_instruction *instruction = &p->code[index];
  oar_prepared_instruction *step = &p->steps[index];
  *step = (oar_prepared_instruction){instruction->opcode,
                                     instruction->per_row,
                                     index,
                                     .uniform = -1,
                                     .element_size = (int64_t)oar_dtype_size(instruction->dtype),
                                     .instruction = instruction};
  for (int k = 0; k < instruction->argument_count; k++) {
    step->arguments[k] = instruction->arguments[k];
    if (p->usages[step->arguments[k]].is_uniform) step->uniform = k;
  }
  choose_loop(p, step);
  if (instruction->operand.buffer) locate(p, step, &instruction->operand);
  if (instruction->operand.buffer && step->opcode == OAR_DO_STORE) plan_store(p, index);
  bool has_value = step->opcode != OAR_DO_STORE && step->opcode != OAR_DO_CHECK;
  if (has_value && !p->usages[index].is_uniform) find_home(p, step);
}

bool oar_interpreter_prepare(oar_arena *arena, const oar_kernel *kernel,
                             const oar_microkernels *loops, int64_t widest,
                             oar_prepared_body *body) {
  const oar_fused_body *source = oar_kernel_body(kernel);
  size_t count = source->code.count;
  *body = (oar_prepared_body){.kernel = kernel,
                              .source = source,
                              .loops = loops,
                              .steps = OAR_NEW(arena, oar_prepared_instruction, count)};
  body->tile.columns =
      source->reduces == OAR_REDUCES_ROWS ? widest : oar_min(widest, OAR_TILE_ELEMENTS);
  body->tile.rows = oar_min(source->rows, oar_max(OAR_TILE_ELEMENTS / widest, 1));
  body->scratch_bytes = (size_t)oar_round_up((int64_t)(count * sizeof(void *)), OAR_CACHE_LINE);
  preparer p = {arena,
                body,
                source->code.items,
                (int)count,
                OAR_NEW(arena, usage, count),
                OAR_NEW(arena, oar_prepared_instruction, count)};
  if (!body->steps || !p.usages || !p.steps) return false;

  find_usages(&p);
  for (int i = 0; i < p.count; i++) prepare_step(&p, i);
  for (int i = 0; i < p.count; i++) {
    if (p.usages[i].is_uniform) body->steps[body->step_count++] = p.steps[i];
  }
  body->uniform_count = body->step_count;
  for (int i = 0; i < p.count; i++) {
    if (!p.usages[i].is_uniform) body->steps[body->step_count++] = p.steps[i];
  }
  return !arena->failed;
}
