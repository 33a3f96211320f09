// The interpreter's loop: for each tile of a task's block, it runs each step in turn.
#include <string.h>

#include "executor/cpu/kernels/fault.h"
#include "executor/cpu/kernels/interpreter.h"
#include "executor/cpu/kernels/interpreter_instruction.h"

// One tile, as an instruction sees it. For a per_row instruction the domain has a single column.
typedef struct {
  int64_t row, column;  // The top left corner.
  oar_extent extent;
  int64_t domain_columns;
} tile;

// The index in the domain of the first element in row `row` of the tile.
static int64_t first_index(const tile *t, int64_t row) {
  return (t->row + row) * t->domain_columns + t->column;
}

// Where the tile starts in an instruction's operand.
static char *address_of(const oar_prepared_instruction *instruction,
                        const oar_interpreter_task *task, const tile *t) {
  int64_t at = instruction->shape == OAR_MATRIX_EVERYWHERE
                   ? instruction->offset + t->row * instruction->row_stride +
                         t->column * instruction->column_stride
                   : oar_view_locate(&instruction->source->operand.view, first_index(t, 0));
  return task->addresses[instruction->buffer] + at * instruction->element_size;
}

static const char *matmul_address(const oar_prepared_instruction *instruction,
                                  const oar_interpreter_task *task, const tile *t) {
  int64_t at = (t->row - task->block.row) * task->matmul_stride + t->column - task->block.column;
  return task->matmul_result + at * instruction->element_size;
}

static int64_t tile_bytes(const oar_prepared_instruction *instruction, const tile *t) {
  return t->extent.rows * t->extent.columns * instruction->element_size;
}

static bool is_contiguous(oar_extent extent, int64_t row_stride, int64_t column_stride) {
  return (extent.columns == 1 || column_stride == 1) &&
         (extent.rows == 1 || row_stride == extent.columns);
}

// The tile as rows of consecutive indices. A tile that spans the domain's width is one such row.
static oar_extent index_runs(const tile *t) {
  if (t->extent.columns != t->domain_columns) return t->extent;
  return (oar_extent){.rows = 1, .columns = t->extent.rows * t->extent.columns};
}

// ---- Instructions -------------------------------------------------------------------------------
//
// A function that returns a value's address has either filled `out`, or found the value to be dense
// where it already lies.

// Loads a view that is no matrix over the domain. Each call of the microkernel copies as much of
// the view's last two axes as it can.
static void load_any_view(const oar_prepared_instruction *instruction, const char *buffer,
                          const tile *t, char *out) {
  const oar_view *view = &instruction->source->operand.view;
  int last = view->rank - 1;
  int64_t width = view->shape[last];
  int64_t height = last ? view->shape[last - 1] : 1;
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    int64_t index = first_index(t, row);
    int64_t end = index + runs.columns;
    while (index < end) {
      oar_extent part = {.rows = 1, .columns = oar_min(end - index, width - index % width)};
      if (part.columns == width) {
        part.rows = oar_min((end - index) / width, height - index / width % height);
      }
      const char *from = buffer + oar_view_locate(view, index) * instruction->element_size;
      instruction->load(out, from, part, last ? view->strides[last - 1] : 0, view->strides[last]);
      out += part.rows * part.columns * instruction->element_size;
      index += part.rows * part.columns;
    }
  }
}

static const void *load(const oar_prepared_instruction *instruction,
                        const oar_interpreter_task *task, const tile *t, char *out) {
  if (instruction->shape == OAR_MATRIX_NOWHERE) {
    load_any_view(instruction, task->addresses[instruction->buffer], t, out);
    return out;
  }
  const char *from = address_of(instruction, task, t);
  if (!instruction->must_copy &&
      is_contiguous(t->extent, instruction->row_stride, instruction->column_stride)) {
    return from;
  }
  instruction->load(out, from, t->extent, instruction->row_stride, instruction->column_stride);
  return out;
}

static const void *load_matmul_result(const oar_prepared_instruction *instruction,
                                      const oar_interpreter_task *task, const tile *t, char *out) {
  const char *from = matmul_address(instruction, task, t);
  if (is_contiguous(t->extent, task->matmul_stride, 1)) return from;
  instruction->load(out, from, t->extent, task->matmul_stride, 1);
  return out;
}

// The arithmetic is unsigned, so that it wraps around.
static void arange(const oar_instruction *source, const tile *t, uint64_t *out) {
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    for (int64_t i = 0; i < runs.columns; i++) {
      uint64_t index = (uint64_t)(first_index(t, row) + i);
      *out++ = (uint64_t)source->start + index * (uint64_t)source->step;
    }
  }
}

static void random_bits(const oar_microkernels *microkernels, const oar_instruction *source,
                        const void *const *arguments, const tile *t, uint32_t *out) {
  uint64_t key = *(const uint64_t *)arguments[0];
  uint64_t stream = *(const uint64_t *)arguments[1];
  int64_t start = source->start;
  if (source->step) start += *(const int64_t *)arguments[2] * source->step;
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    uint64_t first_word = (uint64_t)(start + first_index(t, row));
    microkernels->random_bits(out + row * runs.columns, key, stream, first_word, runs.columns);
  }
}

// Reports the tile's first element whose condition is false.
static void check(const oar_instruction *source, const void *const *arguments, const tile *t,
                  oar_fault *earliest) {
  const char *conditions = arguments[1];
  int64_t columns = t->extent.columns;
  const char *bad = memchr(conditions, false, (size_t)(t->extent.rows * columns));
  if (!bad) return;
  int64_t at = bad - conditions;
  const oar_fault fault = {.op = source->op,
                           .position = first_index(t, at / columns) + at % columns,
                           .value = oar_load_float(source->dtype, arguments[0], at)};
  oar_keep_earliest_fault(earliest, &fault);
}

static void store(const oar_microkernels *microkernels, const oar_prepared_instruction *instruction,
                  const oar_interpreter_task *task, const tile *t, const void *value) {
  char *to = address_of(instruction, task, t);
  if (to == value) return;  // The value has been computed into the buffer already.
  if (!is_contiguous(t->extent, instruction->row_stride, 1)) {
    instruction->store(to, value, t->extent, instruction->row_stride);
  } else if (instruction->is_uncached) {
    microkernels->streaming_copy(to, value, (size_t)tile_bytes(instruction, t));
  } else {
    memcpy(to, value, (size_t)tile_bytes(instruction, t));
  }
}

// Adds a tile to the totals of its columns. At the end of a slab, those are converted and stored.
static void reduce_columns(const oar_prepared_body *body,
                           const oar_prepared_instruction *instruction,
                           const oar_interpreter_task *task, const tile *t, const void *terms) {
  const oar_fused_body *source = body->source;
  const oar_typed_microkernels *typed = body->microkernels->typed;
  int64_t slab = t->row / source->slab_rows, rows_before = t->row % source->slab_rows;
  int64_t rows = t->extent.rows, columns = t->extent.columns;
  char *totals =
      task->scratch + instruction->slot + (t->column - task->block.column) * OAR_COLUMN_TOTAL_BYTES;
  instruction->reduce_columns(totals, terms, t->extent, rows_before);
  if (rows_before + rows < source->slab_rows && t->row + rows < source->rows) return;

  if (instruction->is_compensated) {
    typed->carries[OAR_FLOAT64](totals, (double *)totals + columns, columns);
  }
  oar_dtype dtype = instruction->source->dtype;
  char *to = task->addresses[instruction->buffer] +
             (slab * source->columns + t->column) * instruction->element_size;
  typed->casts[oar_is_floating(dtype) ? OAR_FLOAT64 : dtype][dtype](to, totals, columns);
}

static void run_instruction(const oar_prepared_body *body,
                            const oar_prepared_instruction *instruction,
                            const oar_interpreter_task *task, const tile *t, oar_extent full) {
  const void **values = (const void **)task->scratch;
  int64_t count = t->extent.rows * t->extent.columns;
  const void *arguments[] = {values[instruction->arguments[0]], values[instruction->arguments[1]],
                             values[instruction->arguments[2]]};
  void *out = task->scratch + instruction->slot;
  if (instruction->computes_into_buffer && is_contiguous(t->extent, instruction->row_stride, 1)) {
    out = address_of(instruction, task, t);
  }
  const void *value = out;
  switch (instruction->opcode) {
    case OAR_DO_LOAD: value = load(instruction, task, t, out); break;
    case OAR_DO_MATMUL: value = load_matmul_result(instruction, task, t, out); break;
    case OAR_DO_ARANGE: arange(instruction->source, t, out); break;
    case OAR_DO_RANDOM_BITS:
      random_bits(body->microkernels, instruction->source, arguments, t, out);
      break;
    case OAR_DO_MAP: instruction->map(out, arguments, instruction->uniform, count); break;
    case OAR_DO_CAST: instruction->cast(out, arguments[0], count); break;
    case OAR_DO_REDUCE_ROW: instruction->reduce_rows(out, arguments[0], full); break;
    case OAR_DO_BROADCAST_ROW: instruction->load(out, arguments[0], t->extent, 1, 0); break;
    case OAR_DO_CHECK: check(instruction->source, arguments, t, task->fault); break;
    case OAR_DO_STORE: store(body->microkernels, instruction, task, t, arguments[0]); break;
    case OAR_DO_REDUCE_COLUMN: reduce_columns(body, instruction, task, t, arguments[0]); break;
  }
  values[instruction->index] = value;
}

// ---- Segments -----------------------------------------------------------------------------------

static oar_stream_cursor cursor_of(const oar_segment_stream *stream,
                                   const oar_interpreter_task *task, const tile *t) {
  const oar_prepared_instruction *instruction = stream->instruction;
  const void **value = (const void **)task->scratch + instruction->index;
  const void *row = NULL;
  int64_t row_stride = t->extent.columns;
  switch (stream->place) {
    case OAR_IN_BUFFER:
      row = address_of(instruction, task, t);
      row_stride = instruction->row_stride;
      break;
    case OAR_IN_MATMUL:
      row = matmul_address(instruction, task, t);
      row_stride = task->matmul_stride;
      break;
    case OAR_IN_VALUE: row = *value; break;
    case OAR_IN_ROW_VALUE:
      row = *value;
      row_stride = 1;
      break;
    case OAR_IN_SLOT: row = *value = task->scratch + instruction->slot; break;
  }
  return (oar_stream_cursor){.row = row, .row_bytes = row_stride * instruction->element_size};
}

static bool has_aligned_stores(const oar_segment *segment, const oar_stream_cursor *cursors,
                               int64_t rows) {
  for (size_t i = 0; i < segment->stream_count; i++) {
    const oar_prepared_instruction *instruction = segment->streams[i].instruction;
    if (instruction->opcode != OAR_DO_STORE || !instruction->is_uncached) continue;
    uintptr_t bits = (uintptr_t)cursors[i].row | (rows > 1 ? (uintptr_t)cursors[i].row_bytes : 0);
    if (bits % OAR_CACHE_LINE) return false;
  }
  return true;
}

// If each row follows the last in every stream, the code runs on the tile as one long row.
static void run_segment(const oar_prepared_body *body, const oar_segment *segment,
                        const oar_interpreter_task *task, const tile *t) {
  oar_stream_cursor *cursors = (oar_stream_cursor *)(task->scratch + body->frame_offset);
  oar_extent extent = t->extent;
  bool is_one_row = true;
  for (size_t i = 0; i < segment->stream_count; i++) {
    const oar_segment_stream *stream = &segment->streams[i];
    const oar_stream_cursor cursor = cursors[i] = cursor_of(stream, task, t);
    bool is_dense = cursor.row_bytes == extent.columns * stream->instruction->element_size;
    is_one_row &=
        stream->kind == OAR_STREAM_UNIFORM || (is_dense && stream->kind != OAR_STREAM_PER_ROW);
  }
  if (is_one_row) extent = (oar_extent){.rows = 1, .columns = extent.rows * extent.columns};
  bool can_stream = segment->run_aligned && has_aligned_stores(segment, cursors, extent.rows);
  (can_stream ? segment->run_aligned : segment->run)(cursors, extent.rows, extent.columns);
}

// ---- Tiles and tasks ----------------------------------------------------------------------------

static void run_tile(const oar_prepared_body *body, const oar_interpreter_task *task,
                     const tile *full) {
  const tile rows_only = {
      .row = full->row, .extent = {.rows = full->extent.rows, .columns = 1}, .domain_columns = 1};
  for (size_t i = body->uniform_count; i < body->step_count; i++) {
    const oar_prepared_instruction *instruction = body->steps[i].instruction;
    const oar_segment *segment = body->steps[i].segment;
    if (segment) {
      run_segment(body, segment, task, segment->per_row ? &rows_only : full);
    } else {
      run_instruction(body, instruction, task, instruction->per_row ? &rows_only : full,
                      full->extent);
    }
  }
}

// The rows of the tile that starts at `row`. It stays in one period and in one slab.
static int64_t rows_of_tile(const oar_prepared_body *body, int64_t row, int64_t end_row) {
  const oar_fused_body *source = body->source;
  int64_t rows = oar_min(body->tile.rows, end_row - row), period = body->period_rows;
  if (period < source->rows) rows = oar_min(rows, period - row % period);
  if (source->slab_rows) rows = oar_min(rows, source->slab_rows - row % source->slab_rows);
  return rows;
}

void oar_interpreter_run(const oar_prepared_body *body, const oar_interpreter_task *task) {
  const void **values = (const void **)task->scratch;
  for (size_t i = 0; i < body->uniform_count; i++) {
    const oar_prepared_instruction *uniform = body->steps[i].instruction;
    values[uniform->index] =
        task->addresses[uniform->buffer] + uniform->offset * uniform->element_size;
  }

  const oar_domain_block *block = &task->block;
  int64_t end_row = block->row + block->extent.rows;
  int64_t end_column = block->column + block->extent.columns;
  tile t = {.domain_columns = body->source->columns};
  for (t.row = block->row; t.row < end_row; t.row += t.extent.rows) {
    t.extent.rows = rows_of_tile(body, t.row, end_row);
    for (t.column = block->column; t.column < end_column; t.column += body->tile.columns) {
      t.extent.columns = oar_min(body->tile.columns, end_column - t.column);
      run_tile(body, task, &t);
    }
  }
  if (body->has_streaming_stores) oar_fence_streaming_stores();
}

// ---- Prefetching for an epilogue ----------------------------------------------------------------

static bool is_worth_prefetching(const oar_prepared_instruction *instruction) {
  // A streaming store needs no lines, and the lines of a state are prefetched for its load.
  bool stores_through_cache = instruction->opcode == OAR_DO_STORE && !instruction->is_uncached &&
                              instruction->source->operand.buffer->role == OAR_BUFFER_TEMPORARY;
  if (instruction->opcode != OAR_DO_LOAD && !stores_through_cache) return false;
  // A broadcast operand is small, and a strided one has no contiguous rows to prefetch.
  return !instruction->per_row && instruction->shape == OAR_MATRIX_EVERYWHERE &&
         instruction->column_stride == 1 && instruction->row_stride != 0;
}

void oar_interpreter_push_prefetches(const oar_prepared_body *body,
                                     const oar_interpreter_task *task,
                                     oar_prefetch_stack *prefetches) {
  const tile whole = {
      .row = task->block.row, .column = task->block.column, .extent = task->block.extent};
  for (size_t i = 0; i < body->source->code.count; i++) {
    const oar_prepared_instruction *instruction = &body->code[i];
    if (!is_worth_prefetching(instruction)) continue;
    int64_t size = instruction->element_size;
    oar_push_prefetch(prefetches, address_of(instruction, task, &whole), whole.extent.rows,
                      whole.extent.columns * size, instruction->row_stride * size);
  }
}
