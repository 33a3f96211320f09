// Prints a body as a part of a kernel.
//
// A sweep is a loop over a thread's packs: loads, then the arithmetic for each lane, then stores.
// A body that reduces rows has a sweep for each level of reductions. Each recomputes what it needs
// from the operands, so that no row has to fit into registers.
#include "executor/gpu/codegen/emitter.h"
#include "ops/primitive/map.h"
#include "ops/primitive/summation.h"

enum {
  LANES = 4,                // Also the words in a Philox block.
  FEWEST_WITH_TAIL = 1024,  // Fewer elements are not worth a second copy of the code.
  SLAB_TURNS = 16,          // Rows that one thread folds, if a column is cut into slabs.
  MOST_SLABS = 1024,
};

typedef struct {
  oar_gpu_emitter *w;
  const oar_fused_body *fused;
  const oar_instruction *body;
  int count;
  oar_gpu_subkernel part;
  int *levels;            // How many rounds of row reductions each instruction waits for.
  bool *needed;           // By the current sweep.
  bool has_long_columns;  // A thread folds too many rows for a plain sum.
} printer;

// ---- Operands -----------------------------------------------------------------------------------

// oar_view_locate() as code. It wraps on the way where a stride is negative.
static const char *locate(oar_gpu_emitter *w, const oar_view *view, const char *index) {
  const char *sum = oar_gpu_format(w, "%" PRId64 "u", view->offset);
  for (int axis = 0; axis < view->rank; axis++) {
    int64_t stride = view->strides[axis], size = stride < 0 ? -stride : stride;
    if (!stride) continue;
    int64_t inner = oar_product(view->shape + axis + 1, view->rank - axis - 1);
    const char *term = inner > 1 ? oar_gpu_format(w, "%s / %" PRId64 "u", index, inner) : index;
    if (axis) term = oar_gpu_format(w, "%s %% %" PRId64 "u", term, view->shape[axis]);
    if (size > 1) term = oar_gpu_format(w, "%s * %" PRId64 "u", term, size);
    bool is_first = strcmp(sum, "0u") == 0 && stride > 0;
    sum = is_first ? term : oar_gpu_format(w, "%s %c %s", sum, stride < 0 ? '-' : '+', term);
  }
  return sum;
}

// How a pack's elements lie in a buffer.
typedef enum { TOGETHER, REPEATED, APART } spacing;

static spacing spacing_of(const oar_view *view, int lanes) {
  if (oar_view_is_uniform(view)) return REPEATED;
  if (lanes == 1) return TOGETHER;
  int last = view->rank - 1;
  if (last && view->shape[last] % lanes) return APART;
  if (view->strides[last] == 0) return REPEATED;
  for (int axis = 0; axis < last; axis++) {
    if (view->strides[axis] % lanes) return APART;
  }
  return view->strides[last] == 1 && view->offset % lanes == 0 ? TOGETHER : APART;
}

static const char *literal(oar_gpu_emitter *w, oar_dtype dtype, const void *element) {
  uint64_t bits = 0;
  memcpy(&bits, element, oar_dtype_size(dtype));
  if (dtype == OAR_FLOAT32) return oar_gpu_format(w, "oar_float_of(%#" PRIx64 ")", bits);
  if (dtype == OAR_FLOAT64) return oar_gpu_format(w, "__longlong_as_double(%#" PRIx64 ")", bits);
  return oar_gpu_format(w, "(%s)%#" PRIx64, oar_gpu_type_name(dtype), bits);
}

static const char *identity_of(oar_gpu_emitter *w, const oar_instruction *reduction) {
  uint64_t element = 0;
  oar_store_float(reduction->dtype, &element, 0,
                  oar_map_identity(reduction->map, reduction->dtype));
  return literal(w, reduction->dtype, &element);
}

static const char *element_loaded(const printer *p, const oar_instruction *load,
                                  const char *index) {
  const oar_operand *from = &load->operand;
  if (from->buffer->role == OAR_BUFFER_CONSTANT && oar_view_is_uniform(&from->view)) {
    const char *data = oar_known_data(from->buffer->value);
    return literal(p->w, load->dtype,
                   data + (size_t)from->view.offset * oar_dtype_size(load->dtype));
  }
  return oar_gpu_format(p->w, "%s[%s]", oar_gpu_input_pointer(p->w, from->buffer, load->dtype),
                        locate(p->w, &from->view, index));
}

// ---- Instructions -------------------------------------------------------------------------------

static oar_dtype argument_type(const printer *p, const oar_instruction *in, int argument) {
  return p->body[in->arguments[argument]].dtype;
}

static const char *random_pack(const printer *p, const oar_instruction *in, int lanes,
                               const char *index) {
  const char *key = element_loaded(p, &p->body[in->arguments[0]], index);
  const char *stream = element_loaded(p, &p->body[in->arguments[1]], index);
  if (in->start) index = oar_gpu_format(p->w, "%#" PRIx64 "ull + %s", (uint64_t)in->start, index);
  return oar_gpu_format(p->w, "random_bits<%d>(%s, %s, %s)", lanes, key, stream, index);
}

static const char *map_applied(const printer *p, const oar_instruction *in) {
  const char *call =
      oar_gpu_map_function(p->w, in->map, argument_type(p, in, in->argument_count - 1));
  for (int k = 0; k < in->argument_count; k++) {
    call = oar_gpu_format(p->w, "%s%sv%d", call, k ? ", " : "(", in->arguments[k]);
  }
  return oar_gpu_format(p->w, "%s)", call);
}

static const char *value_at(const printer *p, const oar_instruction *in, const char *index) {
  oar_gpu_emitter *w = p->w;
  switch (in->opcode) {
    case OAR_DO_LOAD: return element_loaded(p, in, index);
    case OAR_DO_RANDOM_BITS: return oar_gpu_format(w, "%s.lanes[0]", random_pack(p, in, 1, index));
    case OAR_DO_ARANGE:
      return oar_gpu_format(w, "%#" PRIx64 "ull + %s * %#" PRIx64 "ull", (uint64_t)in->start, index,
                            (uint64_t)in->step);
    case OAR_DO_MAP: return map_applied(p, in);
    case OAR_DO_CAST:
      return oar_gpu_cast_expression(w, oar_gpu_format(w, "v%d", in->arguments[0]),
                                     argument_type(p, in, 0), in->dtype);
    case OAR_DO_BROADCAST_ROW: return oar_gpu_format(w, "v%d", in->arguments[0]);
    // cuBLAS computes a matmul, and the rest are statements, which the callers print.
    case OAR_DO_MATMUL:
    case OAR_DO_REDUCE_ROW:
    case OAR_DO_REDUCE_COLUMN:
    case OAR_DO_CHECK:
    case OAR_DO_STORE: break;
  }
  oar_gpu_refuse_kernel(w, "an instruction that is not an expression");
  return "";
}

static void print_check(const printer *p, const oar_instruction *in, const char *index) {
  const char *subject = oar_gpu_format(p->w, "v%d", in->arguments[0]);
  oar_gpu_emit_line(p->w, "if (%s!v%d) report(ledger, %zu, %s, %s);",
                    in->per_row ? "team.leads && " : "", in->arguments[1],
                    oar_gpu_fault_index(p->w, in->op), index,
                    oar_gpu_cast_expression(p->w, subject, argument_type(p, in, 0), OAR_FLOAT64));
}

// Where a store, or a column reduction, puts its element.
static const char *target_at(const printer *p, const oar_instruction *in, const char *index) {
  return oar_gpu_format(p->w, "%s[%s]",
                        oar_gpu_output_pointer(p->w, in->operand.buffer, argument_type(p, in, 0)),
                        locate(p->w, &in->operand.view, index));
}

// ---- Sweeps -------------------------------------------------------------------------------------

static bool is_packed_store(const printer *p, const oar_instruction *in) {
  return in->opcode == OAR_DO_STORE && spacing_of(&in->operand.view, p->part.lanes) == TOGETHER;
}

// What a load or random bits give for the whole pack. NULL for what is computed lane by lane.
static const char *whole_pack(const printer *p, const oar_instruction *in) {
  if (in->opcode == OAR_DO_RANDOM_BITS) {
    return in->start % p->part.lanes ? NULL : random_pack(p, in, p->part.lanes, "i");
  }
  if (in->opcode != OAR_DO_LOAD) return NULL;
  spacing spaced = spacing_of(&in->operand.view, p->part.lanes);
  if (spaced == APART) return NULL;
  return oar_gpu_format(p->w, spaced == TOGETHER ? "load<V>(&%s)" : "repeat<V>(%s)",
                        element_loaded(p, in, "i"));
}

static bool is_long_sum(const printer *p, const oar_instruction *in) {
  return p->has_long_columns && in->map == OAR_MAP_add && oar_is_floating(in->dtype);
}

static void print_lane(const printer *p, int at) {
  static const char index[] = "(i + k)";
  oar_gpu_emitter *w = p->w;
  const oar_instruction *in = &p->body[at];
  if (in->opcode == OAR_DO_REDUCE_ROW || in->opcode == OAR_DO_REDUCE_COLUMN) {
    const char *total = oar_gpu_format(w, in->per_row ? "v%d" : "totals%d.lanes[k]", at);
    oar_gpu_emit_line(w, "%s = %s(%s, v%d);", total, oar_gpu_map_function(w, in->map, in->dtype),
                      total, in->arguments[0]);
    if (!is_long_sum(p, in)) return;
    oar_gpu_emit_line(w, "if ((turn + 1) %% OAR_SUM_BLOCK == 0) carry(carried%d.lanes[k], %s);", at,
                      total);
  } else if (in->opcode == OAR_DO_CHECK) {
    print_check(p, in, index);
  } else if (is_packed_store(p, in)) {
    oar_gpu_emit_line(w, "pack%d.lanes[k] = v%d;", at, in->arguments[0]);
  } else if (in->opcode == OAR_DO_STORE) {
    oar_gpu_emit_line(w, "%s = v%d;", target_at(p, in, index), in->arguments[0]);
  } else if (whole_pack(p, in)) {
    oar_gpu_emit_line(w, "%s v%d = pack%d.lanes[k];", oar_gpu_type_name(in->dtype), at, at);
  } else {
    oar_gpu_emit_line(w, "%s v%d = %s;", oar_gpu_type_name(in->dtype), at, value_at(p, in, index));
  }
}

// Marks what the sweep of this level runs. False if that is nothing.
static bool choose_sweep(const printer *p, int level) {
  bool any = false;
  memset(p->needed, 0, (size_t)p->count * sizeof *p->needed);
  for (int at = p->count; at-- > 0;) {
    const oar_instruction *in = &p->body[at];
    if (in->opcode == OAR_DO_REDUCE_ROW) {
      p->needed[at] = p->levels[at] == level + 1;
    } else if (in->per_row) {
      p->needed[at] = false;
    } else if (!oar_opcode_has_value(in->opcode)) {
      p->needed[at] = p->levels[at] == level;
    }
    if (!p->needed[at]) continue;
    any = true;
    if (in->opcode == OAR_DO_RANDOM_BITS) continue;  // It reads its own key and stream.
    for (int k = 0; k < in->argument_count; k++) p->needed[in->arguments[k]] = true;
  }
  return any;
}

static void print_sweep(const printer *p, int level) {
  oar_gpu_emitter *w = p->w;
  if (!choose_sweep(p, level)) return;
  oar_gpu_emit_line(w, "EACH_PACK(i, team) {");
  for (int at = 0; at < p->count; at++) {
    const oar_instruction *in = &p->body[at];
    const char *pack = p->needed[at] ? whole_pack(p, in) : NULL;
    if (pack) oar_gpu_emit_line(w, "auto pack%d = %s;", at, pack);
    if (!p->needed[at] || !is_packed_store(p, in)) continue;
    oar_gpu_emit_line(w, "pack<%s, V> pack%d;", oar_gpu_type_name(argument_type(p, in, 0)), at);
  }
  oar_gpu_emit_line(w, "EACH_LANE(k) {");
  for (int at = 0; at < p->count; at++) {
    if (p->needed[at]) print_lane(p, at);
  }
  oar_gpu_emit_line(w, "}");
  for (int at = 0; at < p->count; at++) {
    if (!p->needed[at] || !is_packed_store(p, &p->body[at])) continue;
    oar_gpu_emit_line(w, "store(&%s, pack%d);", target_at(p, &p->body[at], "i"), at);
  }
  oar_gpu_emit_line(w, "}");
}

static const char *folded(const printer *p, const oar_instruction *reduction, const char *value) {
  return oar_gpu_format(p->w, "team.fold<%s, %s>(%s)", oar_gpu_type_name(reduction->dtype),
                        oar_gpu_map_function(p->w, reduction->map, reduction->dtype), value);
}

// ---- Bodies with no reduction -------------------------------------------------------------------

static void print_range(printer *p, int lanes, int64_t begin, int64_t end) {
  if (begin == end) return;
  p->part.lanes = lanes;
  oar_gpu_begin_flat_subkernel(p->w, p->part, begin, end);
  print_sweep(p, 0);
  oar_gpu_end_subkernel(p->w);
}

static void print_flat(printer *p) {
  int64_t count = p->fused->rows * p->fused->columns;
  int64_t packed = count % LANES && count < FEWEST_WITH_TAIL ? 0 : count / LANES * LANES;
  print_range(p, LANES, 0, packed);
  print_range(p, 1, packed, count);
}

// ---- Bodies that reduce rows --------------------------------------------------------------------

// Returns the last level.
static int find_levels(const printer *p) {
  int last = 0;
  for (int at = 0; at < p->count; at++) {
    const oar_instruction *in = &p->body[at];
    for (int k = 0; k < in->argument_count; k++) {
      p->levels[at] = (int)oar_max(p->levels[at], p->levels[in->arguments[k]]);
    }
    p->levels[at] += in->opcode == OAR_DO_REDUCE_ROW;
    last = (int)oar_max(last, p->levels[at]);
  }
  // Any sweep may load a state again, so only the last may change it.
  for (int at = 0; at < p->count && p->fused->commits; at++) {
    if (p->body[at].opcode == OAR_DO_STORE) p->levels[at] = last;
  }
  return last;
}

// Every thread of a row computes the row's values.
static void print_row_values(const printer *p, int level) {
  oar_gpu_emitter *w = p->w;
  for (int at = 0; at < p->count; at++) {
    const oar_instruction *in = &p->body[at];
    if (!in->per_row || in->opcode == OAR_DO_STORE) continue;
    const char *type = oar_gpu_type_name(in->dtype);
    if (in->opcode == OAR_DO_REDUCE_ROW && p->levels[at] == level + 1) {
      oar_gpu_emit_line(w, "%s v%d = %s;", type, at, identity_of(w, in));
    } else if (p->levels[at] != level) {
      continue;
    } else if (in->opcode == OAR_DO_REDUCE_ROW) {
      oar_gpu_emit_line(w, "v%d = %s;", at, folded(p, in, oar_gpu_format(w, "v%d", at)));
    } else if (in->opcode == OAR_DO_CHECK) {
      print_check(p, in, "team.row");
    } else {
      oar_gpu_emit_line(w, "%s v%d = %s;", type, at, value_at(p, in, "team.row"));
    }
  }
}

static void print_rows(printer *p) {
  oar_gpu_emitter *w = p->w;
  const oar_fused_body *fused = p->fused;
  int64_t width =
      oar_min(oar_next_power_of_two(fused->columns / p->part.lanes), OAR_GPU_BLOCK_THREADS);
  p->part.blocks = oar_ceil_div(fused->rows, OAR_GPU_BLOCK_THREADS / width);
  oar_gpu_begin_subkernel(w, p->part);
  oar_gpu_emit_line(w, "const row_team<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 "> team(block);",
                    fused->rows, fused->columns, width);
  for (int level = 0, last = find_levels(p); level <= last; level++) {
    print_row_values(p, level);
    print_sweep(p, level);
  }
  // A row's leader may overwrite a state only once all the row's threads have loaded it. A fold
  // does not see to that: within a warp it is only shuffles, which order no memory.
  if (fused->commits) oar_gpu_emit_line(w, "__syncthreads();");
  OAR_EACH (in, fused->code) {
    if (!in->per_row || in->opcode != OAR_DO_STORE) continue;
    oar_gpu_emit_line(w, "if (team.leads) %s = v%d;", target_at(p, in, "team.row"),
                      in->arguments[0]);
  }
  oar_gpu_end_subkernel(w);
}

// ---- Bodies that reduce columns -----------------------------------------------------------------

static void print_slabs(printer *p, int64_t width, int64_t slab) {
  oar_gpu_emitter *w = p->w;
  const oar_fused_body *fused = p->fused;
  p->part.blocks =
      oar_ceil_div(fused->columns / p->part.lanes, width) * oar_ceil_div(fused->rows, slab);
  p->part.extent = oar_max(p->part.extent, (fused->rows + OAR_GPU_BLOCK_THREADS) * fused->columns);
  p->has_long_columns = slab > OAR_GPU_BLOCK_THREADS / width * OAR_LONGEST_PLAIN_SUM;
  oar_gpu_begin_subkernel(w, p->part);
  oar_gpu_emit_line(
      w, "const column_team<I, V, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "> team(block);",
      fused->rows, fused->columns, width, slab);
  for (int at = 0; at < p->count; at++) {
    if (p->body[at].opcode != OAR_DO_REDUCE_COLUMN) continue;
    oar_gpu_emit_line(w, "auto totals%d = repeat<V>(%s);", at, identity_of(w, &p->body[at]));
    if (is_long_sum(p, &p->body[at])) oar_gpu_emit_line(w, "auto carried%d = totals%d;", at, at);
  }
  print_sweep(p, 0);
  for (int at = 0; at < p->count; at++) {
    const oar_instruction *in = &p->body[at];
    if (in->opcode != OAR_DO_REDUCE_COLUMN) continue;
    oar_gpu_emit_line(w, "EACH_LANE(k) {");
    if (is_long_sum(p, in))
      oar_gpu_emit_line(w, "totals%d.lanes[k] += carried%d.lanes[k];", at, at);
    oar_gpu_emit_line(w, "auto total = %s;",
                      folded(p, in, oar_gpu_format(w, "totals%d.lanes[k]", at)));
    oar_gpu_emit_line(w, "if (team.leads) %s = total;", target_at(p, in, "(team.result + k)"));
    oar_gpu_emit_line(w, "}");
  }
  oar_gpu_end_subkernel(w);
}

// Sends each reduction's results, a row for each slab, to a buffer of their own. Gives the body
// that folds those rows.
static oar_fused_body divert_reductions(printer *p, int64_t slabs) {
  oar_gpu_emitter *w = p->w;
  oar_fused_body sequel = {
      .rows = slabs, .columns = p->fused->columns, .reduces = OAR_REDUCES_COLUMNS};
  oar_instruction *body = oar_arena_copy(&w->scraps, p->body, (size_t)p->count, sizeof *body);
  if (!body) return sequel;
  p->body = body;
  for (oar_instruction *in = body; in < body + p->count; in++) {
    if (in->opcode != OAR_DO_REDUCE_COLUMN) continue;
    int64_t count = slabs * sequel.columns;
    oar_operand partial = {oar_gpu_add_scratch(w, count, in->dtype), {1, 0, {count}, {1}}};
    if (!partial.buffer) break;
    oar_instruction load = {OAR_DO_LOAD, in->dtype, .operand = partial}, fold = *in;
    fold.arguments[0] = (int)sequel.code.count;
    (void)(OAR_PUSH(&w->scraps, sequel.code, load) && OAR_PUSH(&w->scraps, sequel.code, fold));
    in->operand = partial;
  }
  return sequel;
}

static void print_columns(printer *p) {
  int64_t rows = p->fused->rows, packs = p->fused->columns / p->part.lanes;
  // A block is at least so wide that a warp's worth of neighbouring elements is read together.
  int warp = p->w->script->plan->schedule.target.simd_width;
  int64_t width =
      oar_max(warp / p->part.lanes, OAR_GPU_BLOCK_THREADS / oar_next_power_of_two(rows));
  width = oar_min(width, oar_next_power_of_two(packs));
  int64_t height = OAR_GPU_BLOCK_THREADS / width;
  if (p->part.stage == OAR_GPU_SECOND_PHASE || rows <= 2 * height * SLAB_TURNS) {
    print_slabs(p, width, rows);
    return;
  }
  int64_t slab = height * oar_max(SLAB_TURNS, oar_ceil_div(rows, height * MOST_SLABS));
  oar_fused_body sequel = divert_reductions(p, oar_ceil_div(rows, slab));
  print_slabs(p, width, slab);
  oar_gpu_emit_fused_body(p->w, &sequel, OAR_GPU_SECOND_PHASE);
}

void oar_gpu_emit_fused_body(oar_gpu_emitter *w, const oar_fused_body *fused, oar_gpu_phase stage) {
  printer p = {w,
               fused,
               fused->code.items,
               (int)fused->code.count,
               .part = {stage, .extent = fused->rows * fused->columns,
                        .lanes = fused->columns % LANES ? 1 : LANES},
               .levels = OAR_NEW(&w->scraps, int, fused->code.count),
               .needed = OAR_NEW(&w->scraps, bool, fused->code.count)};
  if (w->scraps.failed) return;
  OAR_EACH (in, fused->code) {
    const oar_buffer *buffer = in->operand.buffer;
    if (!buffer) continue;
    p.part.buffer_count++;
    p.part.extent = oar_max(p.part.extent, (int64_t)(buffer->bytes / oar_dtype_size(in->dtype)));
  }
  switch (fused->reduces) {
    case OAR_REDUCES_NOTHING: print_flat(&p); break;
    case OAR_REDUCES_ROWS: print_rows(&p); break;
    case OAR_REDUCES_COLUMNS: print_columns(&p); break;
  }
}
