// Emits a fused body (passes/schedule/body.h) as a subkernel. What the body reduces decides its
// thread mapping, and kernels/thread_mappings.cu says how each mapping divides the work.
//
// The code is made of sweeps. A sweep is a loop over a thread's vectors, which loads whole vectors,
// computes each element in registers, and stores whole vectors. Instruction N's value is the
// variable vN. For y = relu(x), the sweep is much like this:
//
//     EACH_VECTOR(i, mapping) {
//       auto vec0 = load<V>(&p0[i]);
//       vec<float, V> vec2;
//       EACH_ELEMENT(k) {
//         float v0 = vec0.elements[k];
//         float v1 = floating_maximum(v0, 0.0f);
//         vec2.elements[k] = v1;
//       }
//       store(&p1[i], vec2);
//     }
//
// A body that reduces rows has a sweep for each level of reductions. A softmax has three: for the
// maximum, for the sum and for the result. Each sweep recomputes what it needs from the operands,
// so no row has to fit in registers.
#include <inttypes.h>
#include <string.h>

#include "executor/gpu/codegen/emit_kernels.h"
#include "executor/gpu/codegen/expressions.h"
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

typedef struct {
  oar_gpu_emitter *e;
  const oar_fused_body *body;
  const oar_instruction *code;  // The body's instructions, or an altered copy of them.
  int count;                    // The number of instructions.
  oar_gpu_subkernel subkernel;
  // Each instruction's level: the longest chain of row reductions that leads to its value.
  int *levels;
  bool *is_in_sweep;      // Whether the sweep that is being emitted runs each instruction.
  bool has_long_columns;  // Whether a thread reduces too many rows for a plain sum.
} body_emitter;

// ---- Operands -----------------------------------------------------------------------------------

// How the elements of one vector lie in a buffer.
typedef enum {
  ACCESS_CONTIGUOUS,  // They are consecutive and aligned, so one access moves them all.
  ACCESS_BROADCAST,   // They are all the same element.
  ACCESS_STRIDED,     // Each needs an access of its own.
} access_pattern;

static access_pattern access_pattern_of(const oar_view *view, int width) {
  if (oar_view_is_uniform(view)) return ACCESS_BROADCAST;
  if (width == 1) return ACCESS_CONTIGUOUS;
  int last = view->rank - 1;
  bool may_cross_rows = last > 0 && view->shape[last] % width != 0;
  if (may_cross_rows) return ACCESS_STRIDED;
  if (view->strides[last] == 0) return ACCESS_BROADCAST;
  if (view->strides[last] != 1 || view->offset % width != 0) return ACCESS_STRIDED;
  for (int axis = 0; axis < last; axis++) {
    if (view->strides[axis] % width != 0) return ACCESS_STRIDED;
  }
  return ACCESS_CONTIGUOUS;
}

static oar_dtype argument_type(const body_emitter *b, const oar_instruction *in, int argument) {
  return b->code[in->arguments[argument]].dtype;
}

// Returns the element that a load reads at `index`. A uniform constant becomes a literal.
static const char *source_element(const body_emitter *b, const oar_instruction *load,
                                  const char *index) {
  const oar_operand *from = &load->operand;
  if (from->buffer->role == OAR_BUFFER_CONSTANT && oar_view_is_uniform(&from->view)) {
    const char *data = oar_known_data(from->buffer->value);
    size_t offset = (size_t)from->view.offset * oar_dtype_size(load->dtype);
    return oar_gpu_literal(b->e, load->dtype, data + offset);
  }
  const char *pointer = oar_gpu_input_pointer(b->e, from->buffer, load->dtype);
  return oar_gpu_format(b->e, "%s[%s]", pointer,
                        oar_gpu_offset_expression(b->e, &from->view, index));
}

// Returns the element that a store or a column reduction writes at `index`.
static const char *destination_element(const body_emitter *b, const oar_instruction *in,
                                       const char *index) {
  const oar_operand *to = &in->operand;
  const char *pointer = oar_gpu_output_pointer(b->e, to->buffer, argument_type(b, in, 0));
  return oar_gpu_format(b->e, "%s[%s]", pointer, oar_gpu_offset_expression(b->e, &to->view, index));
}

// ---- Expressions --------------------------------------------------------------------------------

static const char *variable(const body_emitter *b, int at) {
  return oar_gpu_format(b->e, "v%d", at);
}

static const char *random_vector(const body_emitter *b, const oar_instruction *in, int width,
                                 const char *index) {
  const char *key = source_element(b, &b->code[in->arguments[0]], index);
  const char *stream = source_element(b, &b->code[in->arguments[1]], index);
  if (in->start) index = oar_gpu_format(b->e, "%#" PRIx64 "ull + %s", (uint64_t)in->start, index);
  return oar_gpu_format(b->e, "random_bits<%d>(%s, %s, %s)", width, key, stream, index);
}

static const char *map_call(const body_emitter *b, const oar_instruction *in) {
  const char *arguments = variable(b, in->arguments[0]);
  for (int k = 1; k < in->argument_count; k++) {
    arguments = oar_gpu_format(b->e, "%s, v%d", arguments, in->arguments[k]);
  }
  oar_dtype dtype = argument_type(b, in, in->argument_count - 1);
  return oar_gpu_format(b->e, "%s(%s)", oar_gpu_map_function(b->e, in->map, dtype), arguments);
}

// Returns an instruction's value at `index`.
static const char *expression_of(const body_emitter *b, const oar_instruction *in,
                                 const char *index) {
  oar_gpu_emitter *e = b->e;
  switch (in->opcode) {
    case OAR_DO_LOAD: return source_element(b, in, index);
    case OAR_DO_RANDOM_BITS:
      return oar_gpu_format(e, "%s.elements[0]", random_vector(b, in, 1, index));
    case OAR_DO_ARANGE:
      return oar_gpu_format(e, "%#" PRIx64 "ull + %s * %#" PRIx64 "ull", (uint64_t)in->start, index,
                            (uint64_t)in->step);
    case OAR_DO_MAP: return map_call(b, in);
    case OAR_DO_CAST:
      return oar_gpu_cast_expression(e, variable(b, in->arguments[0]), argument_type(b, in, 0),
                                     in->dtype);
    case OAR_DO_BROADCAST_ROW: return variable(b, in->arguments[0]);
    // The BLAS library computes a matmul. The others are statements, which the callers emit.
    case OAR_DO_MATMUL:
    case OAR_DO_REDUCE_ROW:
    case OAR_DO_REDUCE_COLUMN:
    case OAR_DO_CHECK:
    case OAR_DO_STORE: break;
  }
  oar_gpu_refuse_kernel(e, "a matmul epilogue or a misplaced statement");
  return "";
}

// Returns the value with which a reduction starts.
static const char *identity_of(const body_emitter *b, const oar_instruction *reduction) {
  uint64_t element = 0;
  oar_store_float(reduction->dtype, &element, 0,
                  oar_map_identity(reduction->map, reduction->dtype));
  return oar_gpu_literal(b->e, reduction->dtype, &element);
}

// Returns `value` reduced over the threads that share a row or a column.
static const char *reduced_over_threads(const body_emitter *b, const oar_instruction *reduction,
                                        const char *value) {
  return oar_gpu_format(b->e, "mapping.reduce<%s, %s>(%s)", oar_gpu_type_name(reduction->dtype),
                        oar_gpu_map_function(b->e, reduction->map, reduction->dtype), value);
}

// ---- Statements ---------------------------------------------------------------------------------

static void emit_definition(const body_emitter *b, int at, const char *value) {
  oar_gpu_emit_line(b->e, "%s v%d = %s;", oar_gpu_type_name(b->code[at].dtype), at, value);
}

static void emit_check(const body_emitter *b, const oar_instruction *in, const char *index) {
  const char *value = oar_gpu_cast_expression(b->e, variable(b, in->arguments[0]),
                                              argument_type(b, in, 0), OAR_FLOAT64);
  oar_gpu_emit_line(b->e, "if (%s!v%d) report_fault(status, %zu, %s, %s);",
                    in->per_row ? "mapping.is_leader && " : "", in->arguments[1],
                    oar_gpu_fault_index(b->e, in->op), index, value);
}

// Emits the step that takes one more element into a thread's own `total` for a reduction.
static void emit_accumulation(const body_emitter *b, const oar_instruction *in, const char *total) {
  oar_gpu_emit_line(b->e, "%s = %s(%s, v%d);", total,
                    oar_gpu_map_function(b->e, in->map, in->dtype), total, in->arguments[0]);
}

// Whether a column reduction needs compensated summation (kernels/long_sum.cu).
static bool is_long_sum(const body_emitter *b, const oar_instruction *in) {
  return b->has_long_columns && in->map == OAR_MAP_add && oar_is_floating(in->dtype);
}

// ---- Sweeps -------------------------------------------------------------------------------------

static bool is_vector_store(const body_emitter *b, const oar_instruction *in) {
  return in->opcode == OAR_DO_STORE &&
         access_pattern_of(&in->operand.view, b->subkernel.vector_width) == ACCESS_CONTIGUOUS;
}

static const char *vector_load(const body_emitter *b, const oar_instruction *load) {
  switch (access_pattern_of(&load->operand.view, b->subkernel.vector_width)) {
    case ACCESS_CONTIGUOUS:
      return oar_gpu_format(b->e, "load<V>(&%s)", source_element(b, load, "i"));
    case ACCESS_BROADCAST:
      return oar_gpu_format(b->e, "splat<V>(%s)", source_element(b, load, "i"));
    case ACCESS_STRIDED: break;
  }
  return NULL;
}

// Returns an instruction's value for the whole vector at `i`. Only loads and random bits can have
// one. It is NULL for an instruction that is computed element by element.
static const char *vector_expression(const body_emitter *b, const oar_instruction *in) {
  int width = b->subkernel.vector_width;
  if (in->opcode == OAR_DO_LOAD) return vector_load(b, in);
  if (in->opcode == OAR_DO_RANDOM_BITS && in->start % width == 0) {
    return random_vector(b, in, width, "i");
  }
  return NULL;
}

// Emits what an instruction does for element k of the vector at i.
static void emit_element(const body_emitter *b, int at) {
  static const char index[] = "(i + k)";
  oar_gpu_emitter *e = b->e;
  const oar_instruction *in = &b->code[at];
  switch (in->opcode) {
    case OAR_DO_REDUCE_ROW: emit_accumulation(b, in, variable(b, at)); break;
    case OAR_DO_REDUCE_COLUMN: {
      const char *total = oar_gpu_format(e, "totals%d.elements[k]", at);
      emit_accumulation(b, in, total);
      if (is_long_sum(b, in)) {
        oar_gpu_emit_line(
            e, "if ((iteration + 1) %% OAR_SUM_BLOCK == 0) carry(carried%d.elements[k], %s);", at,
            total);
      }
      break;
    }
    case OAR_DO_CHECK: emit_check(b, in, index); break;
    case OAR_DO_STORE:
      if (is_vector_store(b, in)) {
        oar_gpu_emit_line(e, "vec%d.elements[k] = v%d;", at, in->arguments[0]);
      } else {
        oar_gpu_emit_line(e, "%s = v%d;", destination_element(b, in, index), in->arguments[0]);
      }
      break;
    case OAR_DO_LOAD:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_ARANGE:
    case OAR_DO_MAP:
    case OAR_DO_CAST:
    case OAR_DO_BROADCAST_ROW:
    case OAR_DO_MATMUL:
      if (vector_expression(b, in)) {
        emit_definition(b, at, oar_gpu_format(e, "vec%d.elements[k]", at));
      } else {
        emit_definition(b, at, expression_of(b, in, index));
      }
      break;
  }
}

// Marks the instructions that the sweep of a level runs: the row reductions of the next level, this
// level's stores, checks and column reductions, and all that they need. Returns whether there are
// any.
static bool mark_sweep(const body_emitter *b, int level) {
  bool any = false;
  memset(b->is_in_sweep, 0, (size_t)b->count * sizeof *b->is_in_sweep);
  for (int at = b->count - 1; at >= 0; at--) {
    const oar_instruction *in = &b->code[at];
    if (in->opcode == OAR_DO_REDUCE_ROW) {
      b->is_in_sweep[at] = b->levels[at] == level + 1;
    } else if (in->per_row) {
      b->is_in_sweep[at] = false;  // Values for a whole row are computed between the sweeps.
    } else if (!oar_opcode_has_value(in->opcode)) {
      b->is_in_sweep[at] = b->levels[at] == level;
    }
    if (!b->is_in_sweep[at]) continue;
    any = true;
    if (in->opcode == OAR_DO_RANDOM_BITS) continue;  // It loads its key and its stream itself.
    for (int k = 0; k < in->argument_count; k++) b->is_in_sweep[in->arguments[k]] = true;
  }
  return any;
}

// Declares the vector that an instruction loads or stores, if it has one.
static void declare_vector(const body_emitter *b, int at) {
  const oar_instruction *in = &b->code[at];
  const char *value = vector_expression(b, in);
  if (value) oar_gpu_emit_line(b->e, "auto vec%d = %s;", at, value);
  if (is_vector_store(b, in)) {
    oar_gpu_emit_line(b->e, "vec<%s, V> vec%d;", oar_gpu_type_name(argument_type(b, in, 0)), at);
  }
}

static void emit_sweep(const body_emitter *b, int level) {
  oar_gpu_emitter *e = b->e;
  if (!mark_sweep(b, level)) return;
  oar_gpu_emit_line(e, "EACH_VECTOR(i, mapping) {");
  for (int at = 0; at < b->count; at++) {
    if (b->is_in_sweep[at]) declare_vector(b, at);
  }
  oar_gpu_emit_line(e, "EACH_ELEMENT(k) {");
  for (int at = 0; at < b->count; at++) {
    if (b->is_in_sweep[at]) emit_element(b, at);
  }
  oar_gpu_emit_line(e, "}");
  for (int at = 0; at < b->count; at++) {
    if (!b->is_in_sweep[at] || !is_vector_store(b, &b->code[at])) continue;
    oar_gpu_emit_line(e, "store(&%s, vec%d);", destination_element(b, &b->code[at], "i"), at);
  }
  oar_gpu_emit_line(e, "}");
}

// ---- Bodies with no reduction -------------------------------------------------------------------

static void emit_range(body_emitter *b, int vector_width, int64_t begin, int64_t end) {
  if (begin == end) return;
  b->subkernel.vector_width = vector_width;
  oar_gpu_begin_flat_subkernel(b->e, b->subkernel, begin, end);
  emit_sweep(b, 0);
  oar_gpu_end_subkernel(b->e);
}

static void emit_elementwise(body_emitter *b) {
  int64_t count = b->body->rows * b->body->columns;
  int64_t tail = count % OAR_GPU_MAX_VECTOR_WIDTH;
  int64_t vectorized = count - tail;
  if (tail && count < MIN_ELEMENTS_WITH_TAIL) vectorized = 0;
  emit_range(b, OAR_GPU_MAX_VECTOR_WIDTH, 0, vectorized);
  emit_range(b, 1, vectorized, count);
}

// ---- Bodies that reduce rows --------------------------------------------------------------------

// Fills in `levels`, and returns the highest.
static int assign_levels(const body_emitter *b) {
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
static void emit_row_value(const body_emitter *b, int at, int level) {
  const oar_instruction *in = &b->code[at];
  bool is_due = b->levels[at] == level;
  switch (in->opcode) {
    case OAR_DO_REDUCE_ROW:
      // Each thread starts its own total before the sweep, and the threads combine them after it.
      if (b->levels[at] == level + 1) emit_definition(b, at, identity_of(b, in));
      if (is_due) {
        oar_gpu_emit_line(b->e, "v%d = %s;", at, reduced_over_threads(b, in, variable(b, at)));
      }
      break;
    case OAR_DO_CHECK:
      if (is_due) emit_check(b, in, "mapping.row");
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
      if (is_due) emit_definition(b, at, expression_of(b, in, "mapping.row"));
      break;
  }
}

static void emit_row_stores(const body_emitter *b) {
  // A row's leader may overwrite a state only once all of the row's threads have loaded it. A
  // reduction does not ensure that: within a warp it is only shuffles, which do not order memory.
  if (b->body->commits) oar_gpu_emit_line(b->e, "__syncthreads();");
  OAR_EACH (in, b->body->code) {
    if (!in->per_row || in->opcode != OAR_DO_STORE) continue;
    oar_gpu_emit_line(b->e, "if (mapping.is_leader) %s = v%d;",
                      destination_element(b, in, "mapping.row"), in->arguments[0]);
  }
}

static void emit_row_reduction(body_emitter *b) {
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
    emit_sweep(b, level);
  }
  emit_row_stores(b);
  oar_gpu_end_subkernel(e);
}

// ---- Bodies that reduce columns -----------------------------------------------------------------

static void declare_column_totals(const body_emitter *b, int at) {
  const oar_instruction *in = &b->code[at];
  oar_gpu_emit_line(b->e, "auto totals%d = splat<V>(%s);", at, identity_of(b, in));
  if (is_long_sum(b, in)) oar_gpu_emit_line(b->e, "auto carried%d = totals%d;", at, at);
}

// Combines the totals of the threads that share some columns, and has their leader store them.
static void store_column_totals(const body_emitter *b, int at) {
  oar_gpu_emitter *e = b->e;
  const oar_instruction *in = &b->code[at];
  const char *own_total = oar_gpu_format(e, "totals%d.elements[k]", at);
  oar_gpu_emit_line(e, "EACH_ELEMENT(k) {");
  if (is_long_sum(b, in)) oar_gpu_emit_line(e, "%s += carried%d.elements[k];", own_total, at);
  oar_gpu_emit_line(e, "auto total = %s;", reduced_over_threads(b, in, own_total));
  oar_gpu_emit_line(e, "if (mapping.is_leader) %s = total;",
                    destination_element(b, in, "(mapping.result + k)"));
  oar_gpu_emit_line(e, "}");
}

// Emits a subkernel with one block for each tile of `chunk_rows` rows by `width` vectors.
static void emit_column_tiles(body_emitter *b, int64_t width, int64_t chunk_rows) {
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
  emit_sweep(b, 0);
  for (int at = 0; at < b->count; at++) {
    if (b->code[at].opcode == OAR_DO_REDUCE_COLUMN) store_column_totals(b, at);
  }
  oar_gpu_end_subkernel(e);
}

// Makes each column reduction write its partial results, one row for each chunk, to a scratch
// buffer. Returns a body that reduces those rows into the original destinations.
static oar_fused_body redirect_to_partials(body_emitter *b, int64_t chunks) {
  oar_gpu_emitter *e = b->e;
  oar_fused_body combine = {
      .rows = chunks, .columns = b->body->columns, .reduces = OAR_REDUCES_COLUMNS};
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
static int64_t column_block_width(const body_emitter *b) {
  int warp_size = b->e->list->plan->schedule.target.simd_width;
  int64_t to_coalesce = warp_size / b->subkernel.vector_width;
  int64_t to_fill_block = OAR_GPU_BLOCK_THREADS / oar_next_power_of_two(b->body->rows);
  int64_t vectors_per_row = b->body->columns / b->subkernel.vector_width;
  return oar_min(oar_max(to_coalesce, to_fill_block), oar_next_power_of_two(vectors_per_row));
}

// Short columns are reduced whole. Long ones are cut into chunks of rows, so that more blocks share
// the work, and a subkernel of the second phase combines the chunks.
static void emit_column_reduction(body_emitter *b) {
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
  body_emitter b = {.e = e,
                    .body = body,
                    .code = body->code.items,
                    .count = (int)body->code.count,
                    .subkernel = subkernel_for(body, phase),
                    .levels = OAR_NEW(&e->arena, int, body->code.count),
                    .is_in_sweep = OAR_NEW(&e->arena, bool, body->code.count)};
  if (e->arena.failed) return;
  switch (body->reduces) {
    case OAR_REDUCES_NOTHING: emit_elementwise(&b); break;
    case OAR_REDUCES_ROWS: emit_row_reduction(&b); break;
    case OAR_REDUCES_COLUMNS: emit_column_reduction(&b); break;
  }
}
