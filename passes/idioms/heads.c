// Follows an operand back through its views, and keeps track of the order in which its axes lie in
// each value on the way. One reshape and one transpose then stand for the whole chain, whose own
// reshapes may have needed copies. Sizes are only multiplied and compared, so they may be dynamic.
#include "passes/idioms/heads.h"

#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/shorthands.h"
#include "ops/primitive/unfused_attention.h"
#include "ops/primitive/view.h"
#include "passes/idioms/algebra.h"

// The axis along which a projection holds the queries, the keys and the values.
enum { PART = OAR_MAX_RANK };

// operand = scale * a view of source.
typedef struct {
  oar_value *operand, *source;
  double scale;
  int count, axes[OAR_MAX_RANK + 1];  // Those longer than 1, from the source's outermost on.
  int64_t part;                       // The operand's index on the axis PART, or -1.
} origin;

// ---- Tracing ------------------------------------------------------------------------------------

static oar_size size_of(const origin *o, int axis) {
  return axis == PART ? OAR_QKV_COUNT : o->operand->type.shape[axis];
}

// Finds the run of `axes` that makes up each of the source's own axes: run i starts at starts[i].
static bool find_runs(oar_builder *b, const origin *o, int *starts) {
  const oar_type *type = &o->source->type;
  int next = starts[0] = 0;
  for (int axis = 0; axis < type->rank; axis++) {
    for (oar_size size = 1; size != type->shape[axis];) {
      if (next == o->count) return false;
      size = oar_size_multiply(&b->graph->sizes, size, size_of(o, o->axes[next++]));
    }
    starts[axis + 1] = next;
  }
  return next == o->count;
}

static bool undo_transpose(oar_builder *b, origin *o) {
  int starts[OAR_MAX_RANK + 1], order[OAR_MAX_RANK], rank = o->source->type.rank;
  if (!find_runs(b, o, starts)) return false;
  oar_transpose_order(o->source->op, order);
  const origin after = *o;
  o->count = 0;
  for (int from = 0; from < rank; from++) {
    int to = 0;
    while (to < rank - 1 && order[to] != from) to++;
    for (int i = starts[to]; i < starts[to + 1]; i++) o->axes[o->count++] = after.axes[i];
  }
  return true;
}

// Returns where on `axis` a result of `split` or `slice` starts, or -1 if that is not known.
static int64_t start_of(const oar_value *value, int axis) {
  const oar_op *op = value->op;
  if (oar_is_result_of(value, "split")) {
    int64_t start = 0;
    for (size_t i = 0; op->outputs[i] != value; i++) {
      if (oar_is_symbol(op->outputs[i]->type.shape[axis])) return -1;
      start += op->outputs[i]->type.shape[axis];
    }
    return start;
  }
  const oar_type *whole = &op->inputs[0]->type;
  for (size_t i = 1; i < op->input_count; i++) {
    if (op->inputs[i]) return -1;
  }
  const oar_attribute *axes = oar_op_attribute(op, "axes"), *steps = oar_op_attribute(op, "steps");
  const oar_attribute *starts = oar_op_attribute(op, "starts");
  int64_t start = -1;
  for (size_t i = 0; i < starts->count; i++) {
    if (steps && steps->ints[i] != 1) return -1;
    if ((axes ? (axes->ints[i] + whole->rank) % whole->rank : (int64_t)i) != axis) continue;
    oar_slice_length(whole->shape[axis], starts->ints[i], whole->shape[axis], 1, &start);
  }
  return start;
}

// Undoes a `split` or a `slice` that takes one of three equal parts of an axis.
static bool undo_selection(oar_builder *b, origin *o) {
  const oar_type *part = &o->source->type, *whole = &o->source->op->inputs[0]->type;
  int starts[OAR_MAX_RANK + 1], axis = 0;
  while (axis < part->rank && part->shape[axis] == whole->shape[axis]) axis++;
  if (axis == part->rank || oar_is_symbol(part->shape[axis]) || !find_runs(b, o, starts))
    return false;
  oar_type joined = *part;
  joined.shape[axis] *= OAR_QKV_COUNT;
  int64_t start = oar_same_shape(&joined, whole) ? start_of(o->source, axis) : -1;
  if (start < 0 || start % part->shape[axis]) return false;
  o->part = start / part->shape[axis];
  int *place = o->axes + starts[axis];
  memmove(place + 1, place, (size_t)(o->count++ - starts[axis]) * sizeof *place);
  *place = PART;
  return true;
}

// Moves to the input of the source's op. Returns false, and changes nothing, if it cannot.
static bool step_back(oar_builder *b, origin *o, bool through_scales, bool through_selection) {
  oar_value *value = o->source;
  const oar_affine affine = oar_as_affine(value);
  bool is_scaled = affine.offset == 0 && (through_scales || affine.scale == 1);
  if (affine.base != value && is_scaled && oar_same_shape(&affine.base->type, &value->type)) {
    o->scale *= affine.scale;
    o->source = affine.base;
    return true;
  }
  bool selects = oar_is_result_of(value, "split") || oar_is_result_of(value, "slice");
  bool is_undone = oar_reshaped_from(value) ||
                   (oar_is_result_of(value, "transpose") && undo_transpose(b, o)) ||
                   (selects && through_selection && o->part < 0 && undo_selection(b, o));
  if (is_undone) o->source = value->op->inputs[0];
  return is_undone;
}

static origin trace(oar_builder *b, const oar_spelt_attention *a, oar_qkv_part part,
                    bool through_selection) {
  oar_value *operand = part == OAR_QUERY ? a->q : part == OAR_KEY ? a->k : a->v;
  origin o = {.operand = operand, .source = operand, .scale = 1, .part = -1};
  for (int axis = 0; axis < operand->type.rank; axis++) {
    if (operand->type.shape[axis] == 0) return o;
    if (operand->type.shape[axis] != 1) o.axes[o.count++] = axis;
  }
  while (step_back(b, &o, part != OAR_VALUE, through_selection)) continue;
  return o;
}

// Emits the view of the source that has these `rank` axes of the operand, in this order.
static oar_value *view_of_source(oar_builder *b, const origin *o, const int *axes, int rank) {
  oar_value *sizes[OAR_MAX_RANK];
  int64_t order[OAR_MAX_RANK];
  int ones = 0;
  for (int i = 0; i < rank; i++) {
    int place = 0;
    while (place < o->count && o->axes[place] != axes[i]) place++;
    order[i] = place < o->count ? rank - o->count + place : ones++;
    oar_size size = size_of(o, axes[i]);
    sizes[order[i]] =
        oar_is_symbol(size) ? oar_size_along(b, o->operand, axes[i]) : oar_int64(b, size);
  }
  return oar_permute(b, oar_reshape_from(b, o->source, sizes, rank), order, rank);
}

static oar_value *without_detours(oar_builder *b, const origin *o) {
  static const int in_order[] = {0, 1, 2, 3, 4, 5, 6, 7};
  _Static_assert(OAR_COUNT(in_order) == OAR_MAX_RANK, "there must be an entry for each axis");
  return o->source == o->operand ? o->operand
                                 : view_of_source(b, o, in_order, o->operand->type.rank);
}

// ---- One projection, and repeated heads ---------------------------------------------------------

static bool is_packed(oar_builder *b, const oar_spelt_attention *a, origin *origins) {
  const origin *q = &origins[OAR_QUERY];
  for (oar_qkv_part part = OAR_QUERY; part < OAR_QKV_COUNT; part++) {
    const origin *o = &origins[part];
    origins[part] = trace(b, a, part, true);
    if (o->part != part || o->source != q->source ||
        !oar_same_shape(&o->operand->type, &a->q->type) ||
        memcmp(o->axes, q->axes, sizeof q->axes) != 0) {
      return false;
    }
  }
  return a->q->type.rank >= 3 && a->q->type.rank < OAR_MAX_RANK;
}

// Emits [..., time, 3, heads, features].
static oar_value *packed_projection(oar_builder *b, const origin *q) {
  int rank = q->operand->type.rank, axes[OAR_MAX_RANK];
  for (int axis = 0; axis < rank - 3; axis++) axes[axis] = axis;
  const int last[] = {rank - 2, PART, rank - 3, rank - 1};
  memcpy(axes + rank - 3, last, sizeof last);
  return view_of_source(b, q, axes, rank + 1);
}

// If an operand is [..., heads * group, time, features] and a broadcast of
// [..., heads, 1, time, features], returns the latter.
static oar_value *before_repetition(const origin *o) {
  const oar_type *type = &o->operand->type, *repeated = &o->source->type;
  int group = type->rank - 2;
  if (!oar_is_result_of(o->source, "broadcast_to") || group < 1) return NULL;
  for (int i = 1; i < o->count; i++) {
    if (o->axes[i] < o->axes[i - 1]) return NULL;
  }
  oar_value *once = o->source->op->inputs[0];
  if (repeated->rank != type->rank + 1 || once->type.rank != repeated->rank) return NULL;
  for (int axis = 0; axis < repeated->rank; axis++) {
    if (once->type.shape[axis] != (axis == group ? 1 : repeated->shape[axis])) return NULL;
    bool is_head = axis == group - 1 || axis == group;
    if (!is_head && repeated->shape[axis] != type->shape[axis < group ? axis : axis - 1])
      return NULL;
  }
  return once;
}

static bool has_groups(const origin *origins) {
  const oar_value *k = before_repetition(&origins[OAR_KEY]);
  const oar_value *v = before_repetition(&origins[OAR_VALUE]);
  const oar_type *q = &origins[OAR_QUERY].operand->type;
  if (!k || !v || q->rank < 3 || k->type.rank != v->type.rank) return false;
  int heads = k->type.rank - 4;
  return k->type.shape[heads] == v->type.shape[heads] &&
         q->shape[q->rank - 3] == origins[OAR_KEY].operand->type.shape[heads] &&
         q->shape[q->rank - 3] == origins[OAR_VALUE].operand->type.shape[heads];
}

// ---- The op -------------------------------------------------------------------------------------

static void trace_apart(oar_builder *b, const oar_spelt_attention *a, origin *origins) {
  for (oar_qkv_part part = OAR_QUERY; part < OAR_QKV_COUNT; part++) {
    origins[part] = trace(b, a, part, false);
  }
}

bool oar_heads_have_structure(oar_builder *b, const oar_spelt_attention *a) {
  origin origins[OAR_QKV_COUNT];
  if (is_packed(b, a, origins)) return true;
  trace_apart(b, a, origins);
  return has_groups(origins);
}

oar_value *oar_emit_fused_attention(oar_builder *b, const oar_spelt_attention *a) {
  if (!oar_builder_ok(b)) return NULL;
  origin origins[OAR_QKV_COUNT];
  bool packs = is_packed(b, a, origins);
  if (!packs) trace_apart(b, a, origins);
  const oar_attribute is_causal = OAR_FLAG("is_causal", a->is_causal);
  const oar_attribute scale =
      OAR_FLOAT("scale", a->scale * origins[OAR_QUERY].scale * origins[OAR_KEY].scale);
  if (packs) {
    oar_value *qkv = packed_projection(b, &origins[OAR_QUERY]);
    oar_value *result =
        OAR_EMIT(b, "packed_attention", OAR_INPUTS(qkv, a->mask, a->kept, a->dropout_p),
                 OAR_ATTRIBUTES(is_causal, scale));
    return oar_swap_axes(b, result, -3);
  }

  bool groups = has_groups(origins);
  oar_value *x[OAR_QKV_COUNT];
  for (oar_qkv_part part = OAR_QUERY; part < OAR_QKV_COUNT; part++) {
    x[part] = groups && part != OAR_QUERY
                  ? OAR_EMIT(b, "squeeze", OAR_INPUTS(before_repetition(&origins[part])),
                             OAR_ATTRIBUTES(OAR_INT("axis", -3)))
                  : without_detours(b, &origins[part]);
  }
  return OAR_EMIT(b, "unpacked_attention",
                  OAR_INPUTS(x[0], x[1], x[2], a->mask, a->kept, a->dropout_p),
                  OAR_ATTRIBUTES(is_causal, scale, OAR_FLAG("enable_gqa", groups)));
}
