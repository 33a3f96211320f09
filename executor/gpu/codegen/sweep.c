// Emits a sweep: marks the instructions that it needs by a backward pass over the body, and then
// writes each as a statement. Operands whose strides allow it are moved as whole vectors.
#include "executor/gpu/codegen/sweep.h"

#include <inttypes.h>
#include <string.h>

#include "executor/gpu/codegen/expressions.h"

// ---- Operands -----------------------------------------------------------------------------------

// How the elements of one vector lie in a buffer.
typedef enum {
  ACCESS_CONTIGUOUS,  // Consecutive and aligned elements, which one access moves together.
  ACCESS_BROADCAST,   // One element, repeated.
  ACCESS_STRIDED,     // Elements that each need an access of their own.
} access_pattern;

static access_pattern access_pattern_of(const oar_operand *operand, oar_dtype dtype, int width) {
  const oar_view *view = &operand->view;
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
  // A row of a loop's tensor may start at any element.
  size_t vector_bytes = (size_t)width * oar_dtype_size(dtype);
  return oar_buffer_alignment(operand->buffer) < vector_bytes ? ACCESS_STRIDED : ACCESS_CONTIGUOUS;
}

static oar_dtype argument_type(const oar_gpu_body_emitter *b, const oar_instruction *in,
                               int argument) {
  return b->code[in->arguments[argument]].dtype;
}

// Returns the element that a load reads at `index`. A uniform constant becomes a literal, except in
// a loop. There it could depend on the loop's length, as the 1 / n of a mean's gradient does.
static const char *source_element(const oar_gpu_body_emitter *b, const oar_instruction *load,
                                  const char *index) {
  const oar_operand *from = &load->operand;
  if (from->buffer->role == OAR_BUFFER_CONSTANT && oar_view_is_uniform(&from->view) &&
      !oar_gpu_is_in_loop(b->e)) {
    const char *data = oar_known_data(from->buffer->value);
    size_t offset = (size_t)from->view.offset * oar_dtype_size(load->dtype);
    return oar_gpu_literal(b->e, load->dtype, data + offset);
  }
  const char *pointer = oar_gpu_input_pointer(b->e, from->buffer, load->dtype);
  return oar_gpu_format(b->e, "%s[%s]", pointer,
                        oar_gpu_offset_expression(b->e, &from->view, index));
}

const char *oar_gpu_destination_element(const oar_gpu_body_emitter *b, const oar_instruction *in,
                                        const char *index) {
  const oar_operand *to = &in->operand;
  const char *pointer = oar_gpu_output_pointer(b->e, to->buffer, argument_type(b, in, 0));
  return oar_gpu_format(b->e, "%s[%s]", pointer, oar_gpu_offset_expression(b->e, &to->view, index));
}

// ---- Expressions --------------------------------------------------------------------------------

const char *oar_gpu_variable(const oar_gpu_body_emitter *b, int at) {
  return oar_gpu_format(b->e, "v%d", at);
}

static const char *random_vector(const oar_gpu_body_emitter *b, const oar_instruction *in,
                                 int width, const char *index) {
  const char *key = source_element(b, &b->code[in->arguments[0]], index);
  const char *stream = source_element(b, &b->code[in->arguments[1]], index);
  if (in->argument_count > 2) {
    const char *steps = source_element(b, &b->code[in->arguments[2]], index);
    index = oar_gpu_format(b->e, "%s * %#" PRIx64 "ull + %s", steps, (uint64_t)in->step, index);
  }
  if (in->start) index = oar_gpu_format(b->e, "%#" PRIx64 "ull + %s", (uint64_t)in->start, index);
  return oar_gpu_format(b->e, "random_bits<%d>(%s, %s, %s)", width, key, stream, index);
}

static const char *map_call(const oar_gpu_body_emitter *b, const oar_instruction *in) {
  const char *arguments = oar_gpu_variable(b, in->arguments[0]);
  for (int k = 1; k < in->argument_count; k++) {
    arguments = oar_gpu_format(b->e, "%s, v%d", arguments, in->arguments[k]);
  }
  oar_dtype dtype = argument_type(b, in, in->argument_count - 1);
  return oar_gpu_format(b->e, "%s(%s)", oar_gpu_map_function(b->e, in->map, dtype), arguments);
}

const char *oar_gpu_instruction_value(const oar_gpu_body_emitter *b, const oar_instruction *in,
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
      return oar_gpu_cast_expression(e, oar_gpu_variable(b, in->arguments[0]),
                                     argument_type(b, in, 0), in->dtype);
    case OAR_DO_BROADCAST_ROW: return oar_gpu_variable(b, in->arguments[0]);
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

// ---- Statements ---------------------------------------------------------------------------------

void oar_gpu_emit_definition(const oar_gpu_body_emitter *b, int at, const char *value) {
  oar_gpu_emit_line(b->e, "%s v%d = %s;", oar_gpu_type_name(b->code[at].dtype), at, value);
}

void oar_gpu_emit_check(const oar_gpu_body_emitter *b, const oar_instruction *in,
                        const char *index) {
  const char *value = oar_gpu_cast_expression(b->e, oar_gpu_variable(b, in->arguments[0]),
                                              argument_type(b, in, 0), OAR_FLOAT64);
  oar_gpu_emit_line(b->e, "if (%s!v%d) report_fault(status, %s, %s, %s);",
                    in->per_row ? "mapping.is_leader && " : "", in->arguments[1],
                    oar_gpu_fault_site(b->e, in->op), index, value);
}

// Emits the statement that takes one more element into a thread's own `total` for a reduction.
static void emit_accumulation(const oar_gpu_body_emitter *b, const oar_instruction *in,
                              const char *total) {
  oar_gpu_emit_line(b->e, "%s = %s(%s, v%d);", total,
                    oar_gpu_map_function(b->e, in->map, in->dtype), total, in->arguments[0]);
}

bool oar_gpu_is_long_sum(const oar_gpu_body_emitter *b, const oar_instruction *in) {
  return b->has_long_columns && in->map == OAR_MAP_add && oar_is_floating(in->dtype);
}

// ---- Sweeps -------------------------------------------------------------------------------------

static bool is_vector_store(const oar_gpu_body_emitter *b, const oar_instruction *in) {
  return in->opcode == OAR_DO_STORE &&
         access_pattern_of(&in->operand, argument_type(b, in, 0), b->subkernel.vector_width) ==
             ACCESS_CONTIGUOUS;
}

static const char *vector_load(const oar_gpu_body_emitter *b, const oar_instruction *load) {
  switch (access_pattern_of(&load->operand, load->dtype, b->subkernel.vector_width)) {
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
static const char *vector_expression(const oar_gpu_body_emitter *b, const oar_instruction *in) {
  int width = b->subkernel.vector_width;
  if (in->opcode == OAR_DO_LOAD) return vector_load(b, in);
  if (in->opcode == OAR_DO_RANDOM_BITS && in->start % width == 0 && in->step % width == 0) {
    return random_vector(b, in, width, "i");
  }
  return NULL;
}

// Emits what an instruction does for element k of the vector at i.
static void emit_element(const oar_gpu_body_emitter *b, int at) {
  static const char index[] = "(i + k)";
  oar_gpu_emitter *e = b->e;
  const oar_instruction *in = &b->code[at];
  switch (in->opcode) {
    case OAR_DO_REDUCE_ROW: emit_accumulation(b, in, oar_gpu_variable(b, at)); break;
    case OAR_DO_REDUCE_COLUMN: {
      const char *total = oar_gpu_format(e, "totals%d.elements[k]", at);
      emit_accumulation(b, in, total);
      if (oar_gpu_is_long_sum(b, in)) {
        oar_gpu_emit_line(
            e, "if ((iteration + 1) %% OAR_SUM_BLOCK == 0) carry(carried%d.elements[k], %s);", at,
            total);
      }
      break;
    }
    case OAR_DO_CHECK: oar_gpu_emit_check(b, in, index); break;
    case OAR_DO_STORE:
      if (is_vector_store(b, in)) {
        oar_gpu_emit_line(e, "vec%d.elements[k] = v%d;", at, in->arguments[0]);
      } else {
        oar_gpu_emit_line(e, "%s = v%d;", oar_gpu_destination_element(b, in, index),
                          in->arguments[0]);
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
        oar_gpu_emit_definition(b, at, oar_gpu_format(e, "vec%d.elements[k]", at));
      } else {
        oar_gpu_emit_definition(b, at, oar_gpu_instruction_value(b, in, index));
      }
      break;
  }
}

// Marks the instructions that the sweep of a level runs: the row reductions of the next level, this
// level's stores, checks and column reductions, and all that they need. Returns whether there are
// any.
static bool mark_sweep(const oar_gpu_body_emitter *b, int level) {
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
    // A random_bits instruction loads its key and its stream itself.
    if (in->opcode == OAR_DO_RANDOM_BITS) continue;
    for (int k = 0; k < in->argument_count; k++) b->is_in_sweep[in->arguments[k]] = true;
  }
  return any;
}

// Declares the vector that an instruction loads or stores, if it has one.
static void declare_vector(const oar_gpu_body_emitter *b, int at) {
  const oar_instruction *in = &b->code[at];
  const char *value = vector_expression(b, in);
  if (value) oar_gpu_emit_line(b->e, "auto vec%d = %s;", at, value);
  if (is_vector_store(b, in)) {
    oar_gpu_emit_line(b->e, "vec<%s, V> vec%d;", oar_gpu_type_name(argument_type(b, in, 0)), at);
  }
}

void oar_gpu_emit_sweep(const oar_gpu_body_emitter *b, int level) {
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
    oar_gpu_emit_line(e, "store(&%s, vec%d);", oar_gpu_destination_element(b, &b->code[at], "i"),
                      at);
  }
  oar_gpu_emit_line(e, "}");
}
