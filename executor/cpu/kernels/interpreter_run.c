#include "executor/cpu/kernels/interpreter_instruction.h"

// One tile, as a step sees it: a per_row step has a single column.
typedef struct {
  int64_t row, column;
  oar_extent extent;
  int64_t row_length;  // Of the whole domain.
} tile;

static int64_t first_index(const tile *t, int64_t row) {
  return (t->row + row) * t->row_length + t->column;
}

static char *address_of(const oar_prepared_instruction *step, const oar_interpreter_task *task,
                        const tile *t) {
  int64_t at = step->offset + t->row * step->row_stride + t->column * step->column_stride;
  return task->addresses[step->buffer] + at * step->element_size;
}

static bool is_contiguous(oar_extent extent, int64_t row_stride, int64_t column_stride) {
  return (extent.columns == 1 || column_stride == 1) &&
         (extent.rows == 1 || row_stride == extent.columns);
}

// The tile as runs of consecutive indices, which is one run if it spans whole rows.
static oar_extent index_runs(const tile *t) {
  bool whole = t->extent.columns == t->row_length;
  return whole ? (oar_extent){1, t->extent.rows * t->extent.columns} : t->extent;
}

// For a view that is no matrix over the domain: as much of its last two axes as can be at a time.
static void load_runs(const oar_prepared_instruction *step, const char *buffer, const tile *t,
                      char *out) {
  const oar_view *view = &step->instruction->operand.view;
  int last = view->rank - 1;
  int64_t length = view->shape[last], height = last ? view->shape[last - 1] : 1;
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    int64_t index = first_index(t, row), end = index + runs.columns;
    while (index < end) {
      oar_extent part = {1, oar_min(end - index, length - index % length)};
      if (part.columns == length) {
        part.rows = oar_min((end - index) / length, height - index / length % height);
      }
      step->gather(out, buffer + oar_view_locate(view, index) * step->element_size, part,
                   last ? view->strides[last - 1] : 0, view->strides[last]);
      out += part.rows * part.columns * step->element_size;
      index += part.rows * part.columns;
    }
  }
}

static void prefetch_next(const char *tile_start, int64_t bytes) {
  for (int64_t at = bytes; at < 2 * bytes; at += OAR_CACHE_LINE) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie beyond the buffer.
    __builtin_prefetch((const void *)((uintptr_t)tile_start + (uintptr_t)at), 0, 2);
  }
}

static const void *load(const oar_prepared_instruction *step, const oar_interpreter_task *task,
                        const tile *t, char *out) {
  if (!step->is_matrix) {
    load_runs(step, task->addresses[step->buffer], t, out);
    return out;
  }
  const char *from = address_of(step, task, t);
  if (!step->must_copy && is_contiguous(t->extent, step->row_stride, step->column_stride)) {
    if (step->is_cold) prefetch_next(from, t->extent.rows * t->extent.columns * step->element_size);
    return from;
  }
  step->gather(out, from, t->extent, step->row_stride, step->column_stride);
  return out;
}

static const void *take_product(const oar_prepared_instruction *step,
                                const oar_interpreter_task *task, const tile *t, char *out) {
  int64_t at = (t->row - task->region.row) * task->product_stride + t->column - task->region.column;
  const char *from = task->product + at * step->element_size;
  if (is_contiguous(t->extent, task->product_stride, 1)) return from;
  step->gather(out, from, t->extent, task->product_stride, 1);
  return out;
}

static void count_up(const oar_instruction *instruction, const tile *t, uint64_t *out) {
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    for (int64_t i = 0; i < runs.columns; i++) {
      uint64_t index = (uint64_t)(first_index(t, row) + i);
      *out++ = (uint64_t)instruction->start + index * (uint64_t)instruction->step;
    }
  }
}

static void draw_bits(const oar_microkernels *loops, int64_t start, const void *const *arguments,
                      const tile *t, uint32_t *out) {
  uint64_t key = *(const uint64_t *)arguments[0], stream = *(const uint64_t *)arguments[1];
  oar_extent runs = index_runs(t);
  for (int64_t row = 0; row < runs.rows; row++) {
    loops->random_bits(out + row * runs.columns, key, stream,
                       (uint64_t)(start + first_index(t, row)), runs.columns);
  }
}

void oar_keep_earliest_fault(oar_fault *earliest, const oar_fault *fault) {
  const oar_op *known = earliest->op;
  if (!fault->op || (known && known->index < fault->op->index)) return;
  if (known != fault->op || fault->position < earliest->position) *earliest = *fault;
}

static void check(const oar_instruction *instruction, const void *const *arguments, const tile *t,
                  oar_fault *earliest) {
  int64_t columns = t->extent.columns;
  const char *bad = memchr(arguments[1], false, (size_t)(t->extent.rows * columns));
  if (!bad) return;
  int64_t at = bad - (const char *)arguments[1];
  const oar_fault fault = {instruction->op, first_index(t, at / columns) + at % columns,
                           oar_load_float(instruction->dtype, arguments[0], at)};
  oar_keep_earliest_fault(earliest, &fault);
}

static void store(const oar_microkernels *loops, const oar_prepared_instruction *step,
                  const oar_interpreter_task *task, const tile *t, const void *value) {
  char *to = address_of(step, task, t);
  if (step->is_vast && is_contiguous(t->extent, step->row_stride, 1)) {
    loops->stream(to, value, (size_t)(t->extent.rows * t->extent.columns * step->element_size));
  } else if (to != value) {
    step->scatter(to, value, t->extent, step->row_stride);
  }
}

static void run_tile(const oar_prepared_body *body, const oar_interpreter_task *task,
                     const tile *full) {
  const tile rows_only = {full->row, 0, {full->extent.rows, 1}, 1};
  const void **values = (const void **)task->scratch;
  const oar_prepared_instruction *end = body->steps + body->step_count;
  for (const oar_prepared_instruction *step = body->steps + body->uniform_count; step < end;
       step++) {
    const tile *t = step->per_row ? &rows_only : full;
    int64_t count = t->extent.rows * t->extent.columns;
    const void *arguments[] = {values[step->arguments[0]], values[step->arguments[1]],
                               values[step->arguments[2]]};
    void *out = task->scratch + step->home;
    if (step->computes_in_place && is_contiguous(t->extent, step->row_stride, 1)) {
      out = address_of(step, task, t);
    }
    const void *value = out;
    switch (step->opcode) {
      case OAR_DO_LOAD: value = load(step, task, t, out); break;
      case OAR_DO_MATMUL: value = take_product(step, task, t, out); break;
      case OAR_DO_ARANGE: count_up(step->instruction, t, out); break;
      case OAR_DO_RANDOM_BITS:
        draw_bits(body->loops, step->instruction->start, arguments, t, out);
        break;
      case OAR_DO_MAP: step->map(out, arguments, step->uniform, count); break;
      case OAR_DO_CAST: step->cast(out, arguments[0], count); break;
      case OAR_DO_REDUCE_ROW: step->reduce_rows(out, arguments[0], full->extent); break;
      case OAR_DO_BROADCAST_ROW: step->gather(out, arguments[0], t->extent, 1, 0); break;
      case OAR_DO_CHECK: check(step->instruction, arguments, t, task->fault); break;
      case OAR_DO_STORE: store(body->loops, step, task, t, arguments[0]); break;
      case OAR_DO_REDUCE_COLUMN:
        step->reduce_columns(out, arguments[0], t->extent, t->row == 0);
        break;
    }
    values[step->index] = value;
  }
}

static void store_totals(const oar_prepared_body *body, const oar_interpreter_task *task) {
  for (const oar_prepared_instruction *step = body->steps; step < body->steps + body->step_count;
       step++) {
    if (step->opcode != OAR_DO_REDUCE_COLUMN) continue;
    oar_dtype dtype = step->instruction->dtype;
    body->loops->typed->casts[oar_is_floating(dtype) ? OAR_FLOAT64 : dtype][dtype](
        task->addresses[step->buffer] + task->region.column * step->element_size,
        task->scratch + step->home, task->region.extent.columns);
  }
}

void oar_interpreter_run(const oar_prepared_body *body, const oar_interpreter_task *task) {
  const void **values = (const void **)task->scratch;
  for (const oar_prepared_instruction *step = body->steps; step < body->steps + body->uniform_count;
       step++) {
    values[step->index] = task->addresses[step->buffer] + step->offset * step->element_size;
  }
  const oar_domain_block *region = &task->region;
  int64_t last_row = region->row + region->extent.rows;
  int64_t last_column = region->column + region->extent.columns;
  tile t = {.row_length = body->source->columns};
  for (t.row = region->row; t.row < last_row; t.row += body->tile.rows) {
    t.extent.rows = oar_min(body->tile.rows, last_row - t.row);
    for (t.column = region->column; t.column < last_column; t.column += body->tile.columns) {
      t.extent.columns = oar_min(body->tile.columns, last_column - t.column);
      run_tile(body, task, &t);
    }
  }
  if (body->streams) oar_fence_streaming_stores();
  if (body->source->reduces == OAR_REDUCES_COLUMNS) store_totals(body, task);
}

void oar_interpreter_push_prefetches(const oar_prepared_body *body,
                                     const oar_interpreter_task *task, oar_prefetch_stack *ahead) {
  const tile all = {task->region.row, task->region.column, task->region.extent};
  for (size_t i = body->uniform_count; i < body->step_count; i++) {
    const oar_prepared_instruction *step = &body->steps[i];
    bool touches = step->opcode == OAR_DO_LOAD ||
                   (step->opcode == OAR_DO_STORE && !step->is_vast &&
                    step->instruction->operand.buffer->role == OAR_BUFFER_TEMPORARY);
    if (!touches || step->per_row || !step->is_matrix || step->column_stride != 1 ||
        !step->row_stride)
      continue;
    oar_extent bytes = {all.extent.rows, all.extent.columns * step->element_size};
    oar_push_prefetch(ahead, address_of(step, task, &all), bytes,
                      step->row_stride * step->element_size);
  }
}
