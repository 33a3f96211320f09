// Emits a fused body (passes/schedule/body.h) as a subkernel. What the body reduces decides its
// thread mapping: flat, row or column. kernels/thread_mappings.cu says how each mapping divides the
// work. This file sizes the mapping and emits the code that joins the threads' totals, and sweep.h
// emits the loops over the elements.
#include <inttypes.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
#include "executor/gpu/codegen/sweep.h"
#include "executor/gpu/kernels/tiling.h"
#include "ops/primitive/map.h"
#include "ops/primitive/summation.h"

enum {
  // If the vector width does not divide the elements, a second copy of the code handles the tail.
  // That is not worth its compile time for fewer elements than this, which are not vectorized.
  MIN_ELEMENTS_WITH_TAIL = 1024,
  // When long columns are cut into chunks of rows, a thread reduces at least this many rows.
  MIN_ROWS_PER_THREAD = 16,
  MAX_ROW_CHUNKS = 1024,
};

// Returns the value with which a reduction starts.
static const char *identity_of(const oar_gpu_body_emitter *b, const oar_instruction *reduction) {
  uint64_t element = 0;
  oar_store_float(reduction->dtype, &element, 0,
                  oar_map_identity(reduction->map, reduction->dtype));
  return oar_gpu_literal(b->e, reduction->dtype, &element);
}

// Returns `value` reduced over the threads that share a row or a column.
static const char *reduced_over_threads(const oar_gpu_body_emitter *b,
                                        const oar_instruction *reduction, const char *value) {
  return oar_gpu_format(b->e, "mapping.reduce<%s, %s>(%s)", oar_gpu_type_name(reduction->dtype),
                        oar_gpu_map_function(b->e, reduction->map, reduction->dtype), value);
}

// ---- Bodies with no reduction -------------------------------------------------------------------

static void emit_range(oar_gpu_body_emitter *b, int vector_width, int64_t begin, int64_t end) {
  if (begin == end) return;
  b->subkernel.vector_width = vector_width;
  oar_gpu_begin_flat_subkernel(b->e, b->subkernel, begin, end);
  oar_gpu_emit_sweep(b, 0);
  oar_gpu_end_subkernel(b->e);
}

static void emit_elementwise(oar_gpu_body_emitter *b) {
  int64_t count = b->body->rows * b->body->columns;
  int64_t tail = count % OAR_GPU_MAX_VECTOR_WIDTH;
  int64_t vectorized = count - tail;
  if (tail && count < MIN_ELEMENTS_WITH_TAIL) vectorized = 0;
  emit_range(b, OAR_GPU_MAX_VECTOR_WIDTH, 0, vectorized);
  emit_range(b, 1, vectorized, count);
}

// ---- Bodies that reduce rows --------------------------------------------------------------------

// Fills in `levels`, and returns the highest.
static int assign_levels(const oar_gpu_body_emitter *b) {
  int highest = 0;
  for (int at = 0; at < b->count; at++) {
    const oar_instruction *in = &b->code[at];
    for (int k = 0; k < in->argument_count; k++) {
      b->levels[at] = (int)oar_max(b->levels[at], b->levels[in->arguments[k]]);
    }
    if (in->opcode == OAR_DO_REDUCE_ROW) b->levels[at]++;
    highest = (int)oar_max(highest, b->levels[at]);
  }
  if (b->body->commits) {
    // Any sweep may load a state again, so only the last sweep may change it.
    for (int at = 0; at < b->count; at++) {
      if (b->code[at].opcode == OAR_DO_STORE) b->levels[at] = highest;
    }
  }
  return highest;
}

// Emits what a per_row instruction does before the sweep of `level`. Every thread of a row computes
// the row's values, which saves broadcasting them.
static void emit_row_value(const oar_gpu_body_emitter *b, int at, int level) {
  const oar_instruction *in = &b->code[at];
  bool is_due = b->levels[at] == level;
  switch (in->opcode) {
    case OAR_DO_REDUCE_ROW:
      // Each thread starts its own total before the sweep, and the threads combine them after it.
      if (b->levels[at] == level + 1) oar_gpu_emit_definition(b, at, identity_of(b, in));
      if (is_due) {
        oar_gpu_emit_line(b->e, "v%d = %s;", at,
                          reduced_over_threads(b, in, oar_gpu_variable(b, at)));
      }
      break;
    case OAR_DO_CHECK:
      if (is_due) oar_gpu_emit_check(b, in, "mapping.row");
      break;
    case OAR_DO_STORE: break;  // A row's results are stored after the last sweep.
    case OAR_DO_LOAD:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_ARANGE:
    case OAR_DO_MAP:
    case OAR_DO_CAST:
    case OAR_DO_BROADCAST_ROW:
    case OAR_DO_REDUCE_COLUMN:
    case OAR_DO_MATMUL:
      if (is_due) oar_gpu_emit_definition(b, at, oar_gpu_instruction_value(b, in, "mapping.row"));
      break;
  }
}

static void emit_row_stores(const oar_gpu_body_emitter *b) {
  // A row's leader may overwrite a state only once all of the row's threads have loaded it. A
  // reduction does not ensure that: within a warp it is only shuffles, which do not order memory.
  if (b->body->commits) oar_gpu_emit_line(b->e, "__syncthreads();");
  OAR_EACH (in, b->body->code) {
    if (!in->per_row || in->opcode != OAR_DO_STORE) continue;
    oar_gpu_emit_line(b->e, "if (mapping.is_leader) %s = v%d;",
                      oar_gpu_destination_element(b, in, "mapping.row"), in->arguments[0]);
  }
}

static void emit_row_reduction(oar_gpu_body_emitter *b) {
  oar_gpu_emitter *e = b->e;
  const oar_fused_body *body = b->body;
  int64_t vectors_per_row = body->columns / b->subkernel.vector_width;
  int64_t threads_per_row = oar_min(oar_next_power_of_two(vectors_per_row), OAR_GPU_BLOCK_THREADS);
  b->subkernel.blocks = oar_ceil_div(body->rows, OAR_GPU_BLOCK_THREADS / threads_per_row);
  oar_gpu_begin_subkernel(e, b->subkernel);
  oar_gpu_emit_line(
      e, "const row_mapping<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 "> mapping(block);",
      body->rows, body->columns, threads_per_row);
  int highest = assign_levels(b);
  for (int level = 0; level <= highest; level++) {
    for (int at = 0; at < b->count; at++) {
      if (b->code[at].per_row) emit_row_value(b, at, level);
    }
    oar_gpu_emit_sweep(b, level);
  }
  emit_row_stores(b);
  oar_gpu_end_subkernel(e);
}

// ---- Bodies that reduce columns -----------------------------------------------------------------

static void declare_column_totals(const oar_gpu_body_emitter *b, int at) {
  const oar_instruction *in = &b->code[at];
  oar_gpu_emit_line(b->e, "auto totals%d = splat<V>(%s);", at, identity_of(b, in));
  if (oar_gpu_is_long_sum(b, in)) oar_gpu_emit_line(b->e, "auto carried%d = totals%d;", at, at);
}

// Combines the totals of the threads that share some columns, and has their leader store them.
static void store_column_totals(const oar_gpu_body_emitter *b, int at) {
  oar_gpu_emitter *e = b->e;
  const oar_instruction *in = &b->code[at];
  const char *own_total = oar_gpu_format(e, "totals%d.elements[k]", at);
  oar_gpu_emit_line(e, "EACH_ELEMENT(k) {");
  if (oar_gpu_is_long_sum(b, in))
    oar_gpu_emit_line(e, "%s += carried%d.elements[k];", own_total, at);
  oar_gpu_emit_line(e, "auto total = %s;", reduced_over_threads(b, in, own_total));
  oar_gpu_emit_line(e, "if (mapping.is_leader) %s = total;",
                    oar_gpu_destination_element(b, in, "(mapping.result + k)"));
  oar_gpu_emit_line(e, "}");
}

// Emits a subkernel with one block for each tile of `chunk_rows` rows by `width` vectors.
static void emit_column_tiles(oar_gpu_body_emitter *b, int64_t width, int64_t chunk_rows) {
  oar_gpu_emitter *e = b->e;
  const oar_fused_body *body = b->body;
  int64_t tiles_across = oar_ceil_div(body->columns / b->subkernel.vector_width, width);
  b->subkernel.blocks = tiles_across * oar_ceil_div(body->rows, chunk_rows);
  // A thread's index can run up to one block's height past the last row.
  b->subkernel.index_bound =
      oar_max(b->subkernel.index_bound, (body->rows + OAR_GPU_BLOCK_THREADS) * body->columns);
  int64_t height = OAR_GPU_BLOCK_THREADS / width;
  b->has_long_columns = chunk_rows > height * OAR_LONGEST_PLAIN_SUM;

  oar_gpu_begin_subkernel(e, b->subkernel);
  oar_gpu_emit_line(e,
                    "const column_mapping<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                    "> mapping(block);",
                    body->rows, body->columns, width, chunk_rows);
  for (int at = 0; at < b->count; at++) {
    if (b->code[at].opcode == OAR_DO_REDUCE_COLUMN) declare_column_totals(b, at);
  }
  oar_gpu_emit_sweep(b, 0);
  for (int at = 0; at < b->count; at++) {
    if (b->code[at].opcode == OAR_DO_REDUCE_COLUMN) store_column_totals(b, at);
  }
  oar_gpu_end_subkernel(e);
}

// Makes each column reduction write its partial results, one row for each chunk, to a scratch
// buffer. Returns a body that reduces those rows into the original destinations.
static oar_fused_body redirect_to_partials(oar_gpu_body_emitter *b, int64_t chunks) {
  oar_gpu_emitter *e = b->e;
  oar_fused_body combine = {.rows = chunks, .columns = b->body->columns, .slab_rows = chunks};
  oar_instruction *code = oar_arena_copy(&e->arena, b->code, (size_t)b->count, sizeof *code);
  if (!code) return combine;
  b->code = code;

  int64_t count = chunks * combine.columns;
  for (oar_instruction *in = code; in < code + b->count; in++) {
    if (in->opcode != OAR_DO_REDUCE_COLUMN) continue;
    const oar_operand partials = {.buffer = oar_gpu_add_scratch(e, count, in->dtype),
                                  .view = {.rank = 1, .shape = {count}, .strides = {1}}};
    if (!partials.buffer) break;
    const oar_instruction load = {.opcode = OAR_DO_LOAD, .dtype = in->dtype, .operand = partials};
    oar_instruction reduce = *in;
    reduce.arguments[0] = (int)combine.code.count;  // The index that `load` is about to get.
    if (OAR_PUSH(&e->arena, combine.code, load)) (void)OAR_PUSH(&e->arena, combine.code, reduce);
    in->operand = partials;
  }
  return combine;
}

// Returns the width of a block's grid of threads. The grid is wide enough that each row of it reads
// a warp's worth of consecutive elements, and wider if there are too few rows to fill its height.
// It is no wider than the columns need.
static int64_t column_block_width(const oar_gpu_body_emitter *b) {
  int warp_size = b->e->list->plan->schedule.target.simd_width;
  int64_t to_coalesce = warp_size / b->subkernel.vector_width;
  int64_t to_fill_block = OAR_GPU_BLOCK_THREADS / oar_next_power_of_two(b->body->rows);
  int64_t vectors_per_row = b->body->columns / b->subkernel.vector_width;
  return oar_min(oar_max(to_coalesce, to_fill_block), oar_next_power_of_two(vectors_per_row));
}

// Short columns are reduced whole. Long ones are cut into chunks of rows, so that more blocks share
// the work, and a subkernel of the second phase combines the chunks.
static void emit_column_reduction(oar_gpu_body_emitter *b) {
  int64_t rows = b->body->rows;
  int64_t width = column_block_width(b);
  int64_t height = OAR_GPU_BLOCK_THREADS / width;
  bool is_short = rows <= 2 * height * MIN_ROWS_PER_THREAD;
  if (is_short || b->subkernel.phase == OAR_GPU_SECOND_PHASE) {
    emit_column_tiles(b, width, rows);
    return;
  }
  int64_t rows_per_thread =
      oar_max(MIN_ROWS_PER_THREAD, oar_ceil_div(rows, height * MAX_ROW_CHUNKS));
  int64_t chunk_rows = height * rows_per_thread;
  const oar_fused_body combine = redirect_to_partials(b, oar_ceil_div(rows, chunk_rows));
  emit_column_tiles(b, width, chunk_rows);
  oar_gpu_emit_fused_body(b->e, &combine, OAR_GPU_SECOND_PHASE);
}

// ---- Any body -----------------------------------------------------------------------------------

// Describes a body's subkernel, all but its number of blocks.
static oar_gpu_subkernel subkernel_for(const oar_fused_body *body, oar_gpu_phase phase) {
  oar_gpu_subkernel subkernel = {.phase = phase,
                                 .index_bound = body->rows * body->columns,
                                 .vector_width = oar_gpu_vector_width(body->columns)};
  OAR_EACH (in, body->code) {
    const oar_buffer *buffer = in->operand.buffer;
    if (!buffer) continue;
    int64_t elements = (int64_t)(buffer->bytes / oar_dtype_size(in->dtype));
    subkernel.index_bound = oar_max(subkernel.index_bound, elements);
    subkernel.max_buffers++;
  }
  return subkernel;
}

void oar_gpu_emit_fused_body(oar_gpu_emitter *e, const oar_fused_body *body, oar_gpu_phase phase) {
  oar_gpu_body_emitter b = {.e = e,
                            .body = body,
                            .code = body->code.items,
                            .count = (int)body->code.count,
                            .subkernel = subkernel_for(body, phase),
                            .levels = OAR_NEW(&e->arena, int, body->code.count),
                            .is_in_sweep = OAR_NEW(&e->arena, bool, body->code.count)};
  if (e->arena.failed) return;
  if (body->reduces_rows) {
    emit_row_reduction(&b);
  } else if (body->slab_rows) {
    emit_column_reduction(&b);
  } else {
    emit_elementwise(&b);
  }
}
