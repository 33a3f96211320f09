// Layer, RMS, batch, instance and group norms.
//
// A norm is first found without its parameters, as x or x - mean(x) over the root of a second
// moment. The reshapes that make it a group norm, its weight and its bias then join it one by one.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shorthands.h"
#include "passes/idioms/algebra.h"
#include "passes/idioms/idioms.h"

enum { X, WEIGHT, BIAS };  // The inputs of every norm.

static unsigned all_axes(const oar_value *x) { return (1u << x->type.rank) - 1; }

// Returns the axes of `x` from `first` on.
static unsigned axes_from(const oar_value *x, int first) { return all_axes(x) >> first << first; }

// ---- Moments ----

// scale * mean(x) + offset.
typedef struct {
  oar_value *x;  // NULL if the value has another form.
  unsigned axes;
  double scale, offset;
} scaled_mean;

// Returns the number of elements that go into each of a statistic's, or NaN if that is dynamic.
static double term_count(oar_statistic statistic) {
  double count = 1;
  for (int axis = 0; axis < statistic.x->type.rank; axis++) {
    oar_size size = statistic.x->type.shape[axis];
    if (statistic.axes >> axis & 1) count *= oar_is_symbol(size) ? NAN : (double)size;
  }
  return count;
}

// Works as oar_as_affine() does, and looks through reshapes too.
static oar_affine as_reshaped_affine(oar_value *value) {
  oar_affine whole = oar_as_affine(value);
  while (oar_reshaped_from(whole.base)) {
    const oar_affine inner = oar_as_affine(oar_reshaped_from(whole.base));
    whole = (oar_affine){.base = inner.base,
                         .scale = whole.scale * inner.scale,
                         .offset = whole.offset + whole.scale * inner.offset};
  }
  return whole;
}

// `shape` is the one in which the value meets x.
static scaled_mean as_scaled_mean(oar_builder *b, oar_value *value, const oar_type *shape) {
  const oar_affine affine = as_reshaped_affine(value);
  bool is_sum = oar_is_result_of(affine.base, "sum");
  const oar_statistic found = oar_as_statistic(b, affine.base, is_sum ? "sum" : "mean", shape);
  return (scaled_mean){.x = found.x,
                       .axes = found.axes,
                       .scale = affine.scale * (is_sum && found.x ? term_count(found) : 1),
                       .offset = affine.offset};
}

// Returns x if the value is the mean of x along these axes, and otherwise NULL.
static oar_value *averaged_in(oar_builder *b, oar_value *value, const oar_type *shape,
                              unsigned axes) {
  const scaled_mean mean = as_scaled_mean(b, value, shape);
  bool is_plain = mean.offset == 0 && oar_is_near(mean.scale, 1, shape->dtype);
  return is_plain && mean.axes == axes ? mean.x : NULL;
}

// Returns x if the value is x - mean(x) along these axes, and otherwise NULL.
static oar_value *centred_in(oar_builder *b, const oar_value *value, unsigned axes) {
  if (!oar_is_result_of(value, "subtract")) return NULL;
  oar_value *x = oar_under_no_ops(value->op->inputs[0]);
  oar_value *mean = value->op->inputs[1];
  if (mean->op->def->kind == OAR_KIND_BROADCAST) mean = mean->op->inputs[0];
  return averaged_in(b, mean, &mean->type, axes) == x ? x : NULL;
}

// Returns x if the value is the square of x, and otherwise NULL. The value may be NULL.
static oar_value *squared_in(oar_value *value) {
  if (!value || !value->op->input_count || !value->op->inputs[0]) return NULL;
  oar_value *x = oar_under_no_ops(value->op->inputs[0]);
  const oar_monomial product = oar_as_monomial(value, x);
  bool is_square = product.count == 1 && product.coefficient == 1 && product.factors[0].base == x &&
                   product.factors[0].exponent == 2;
  return is_square && oar_same_shape(&x->type, &value->type) ? x : NULL;
}

// scale * moment + eps, where the moment is the variance of x or its mean square.
typedef struct {
  oar_value *x;  // NULL if the value has another form.
  unsigned axes;
  bool is_central;
  double scale, eps;
} second_moment;

// Matches mean(x^2) - mean(x)^2. It may be clipped at 0, which only undoes rounding errors.
static second_moment as_difference_of_means(oar_builder *b, oar_affine affine,
                                            const oar_type *shape) {
  const oar_value *difference = affine.base;
  oar_value *const *inputs = difference->op->inputs;
  double bound = 1;
  bool is_maximum = oar_is_result_of(difference, "maximum");
  int clipped = is_maximum && oar_is_number(inputs[0], &bound) ? 1 : 0;
  if (is_maximum && oar_is_number(inputs[1 - clipped], &bound) && bound == 0) {
    difference = oar_under_no_ops(inputs[clipped]);
  }
  if (!oar_is_result_of(difference, "subtract")) return (second_moment){0};
  oar_value *first = difference->op->inputs[0];
  oar_value *mean = squared_in(oar_under_no_ops(difference->op->inputs[1]));
  if (!mean || !oar_same_shape(&first->type, &mean->type)) return (second_moment){0};
  unsigned axes = as_scaled_mean(b, mean, shape).axes;
  oar_value *x = averaged_in(b, mean, shape, axes);
  if (squared_in(averaged_in(b, first, shape, axes)) != x) return (second_moment){0};
  return (second_moment){
      .x = x, .axes = axes, .is_central = true, .scale = affine.scale, .eps = affine.offset};
}

static second_moment as_second_moment(oar_builder *b, oar_value *value, const oar_type *shape) {
  const oar_affine affine = as_reshaped_affine(value);
  const oar_statistic variance = oar_as_statistic(b, affine.base, "var", shape);
  if (variance.op) {
    double count = term_count(variance), ddof = (double)oar_int_attribute(variance.op, "ddof");
    return (second_moment){.x = variance.x,
                           .axes = variance.axes,
                           .is_central = true,
                           .scale = affine.scale * (ddof != 0 ? count / (count - ddof) : 1),
                           .eps = affine.offset};
  }
  const scaled_mean mean = as_scaled_mean(b, value, shape);
  oar_value *deviation = squared_in(mean.x);
  if (!deviation) return as_difference_of_means(b, affine, shape);
  oar_value *x = centred_in(b, deviation, mean.axes);
  return (second_moment){.x = x ? x : deviation,
                         .axes = mean.axes,
                         .is_central = x != NULL,
                         .scale = mean.scale,
                         .eps = mean.offset};
}

// Matches a factor that is one over the root of a second moment.
static second_moment as_inverse_root(oar_builder *b, oar_factor factor) {
  const oar_type *shape = &factor.base->type;
  while (factor.exponent != -0.5 && oar_reshaped_from(factor.base)) {
    const oar_monomial inner = oar_as_monomial(oar_reshaped_from(factor.base), NULL);
    if (inner.count != 1 || inner.coefficient != 1) break;
    factor.base = inner.factors[0].base;
    factor.exponent *= inner.factors[0].exponent;
  }
  return factor.exponent == -0.5 ? as_second_moment(b, factor.base, shape) : (second_moment){0};
}

// ---- Norms without parameters ----

static oar_value *group_norm(oar_builder *b, oar_value *x, int64_t groups, double eps) {
  return OAR_EMIT(b, "group_norm", OAR_INPUTS(x),
                  OAR_ATTRIBUTES(OAR_INT("num_groups", groups), OAR_FLOAT("eps", eps),
                                 OAR_FLAG("affine", false)));
}

static oar_value *batch_norm(oar_builder *b, oar_value *x, int channel_axis, double eps) {
  if (channel_axis != 1) x = oar_move_axis(b, x, channel_axis, 1);
  oar_value *y = OAR_EMIT(b, "batch_norm", OAR_INPUTS(x),
                          OAR_ATTRIBUTES(OAR_FLOAT("eps", eps), OAR_FLAG("affine", false),
                                         OAR_FLAG("track_running_stats", false)));
  return channel_axis != 1 ? oar_move_axis(b, y, 1, channel_axis) : y;
}

// Returns the only axis in the mask, or -1.
static int only_axis(unsigned axes) { return axes & (axes - 1) ? -1 : ffs((int)axes) - 1; }

// Emits the norm that divides by this moment, or returns NULL if no op has its axes.
static oar_value *plain_norm(oar_builder *b, const second_moment *moment) {
  oar_value *x = moment->x;
  double eps = moment->eps / moment->scale;
  int first = ffs((int)moment->axes) - 1, last = x->type.rank - 1;
  if (first <= 0) {
    int channel_axis = only_axis(all_axes(x) & ~moment->axes);
    bool is_batch_norm = first == 0 && moment->is_central && channel_axis > 0;
    return is_batch_norm ? batch_norm(b, x, channel_axis, eps) : NULL;
  }
  bool is_trailing = moment->axes == axes_from(x, first);
  bool is_instance_norm = moment->is_central && is_trailing && first == 2 && last > first;
  if (is_instance_norm && x->type.shape[1] > 0) return group_norm(b, x, x->type.shape[1], eps);

  if (!is_trailing && only_axis(moment->axes) < 0) return NULL;
  if (!is_trailing) x = oar_move_axis(b, x, first, last);
  oar_value *y =
      OAR_EMIT(b, moment->is_central ? "layer_norm" : "rms_norm", OAR_INPUTS(x),
               OAR_ATTRIBUTES(OAR_INT("axis", is_trailing ? first - last - 1 : -1),
                              OAR_FLOAT("eps", eps), OAR_FLAG("elementwise_affine", false)));
  return is_trailing ? y : oar_move_axis(b, y, last, first);
}

// Replaces `y` by a norm, if it is the moment's x times `inverse_root`, and perhaps a weight.
static oar_value *norm_with(oar_builder *b, oar_value *y, oar_factor inverse_root) {
  const second_moment moment = as_inverse_root(b, inverse_root);
  if (!moment.x || !oar_same_shape(&moment.x->type, &y->type)) return NULL;
  if (!(moment.scale > 0 && isfinite(moment.scale) && moment.eps >= 0)) return NULL;

  const oar_monomial product = oar_as_monomial(y, moment.x);
  bool has_x = false, has_root = false;
  oar_value *weight = NULL;
  for (const oar_factor *f = product.factors; f < product.factors + product.count; f++) {
    const oar_value *x = moment.is_central ? centred_in(b, f->base, moment.axes) : f->base;
    if (f->base == inverse_root.base && f->exponent == inverse_root.exponent && !has_root) {
      has_root = true;
    } else if (f->exponent == 1 && x == moment.x && !has_x) {
      has_x = true;
    } else if (f->exponent == 1 && !weight) {
      weight = f->base;
    } else {
      return NULL;
    }
  }
  oar_value *norm = has_x && has_root ? plain_norm(b, &moment) : NULL;
  if (!norm) return NULL;
  if (weight) norm = oar_mul(b, norm, weight);
  double factor = product.coefficient / sqrt(moment.scale);
  return oar_is_near(factor, 1, y->type.dtype) ? norm : oar_scaled(b, norm, factor);
}

oar_value *oar_norm_idiom(oar_builder *b, const oar_match *m) {
  oar_value *y = m->op->outputs[0];
  // Each operand is taken apart by itself, so that an x of many factors leaves room for the root.
  for (size_t side = 0; side < 2; side++) {
    const oar_monomial operand = oar_as_monomial(m->op->inputs[side], NULL);
    for (int i = 0; i < operand.count; i++) {
      oar_factor factor = operand.factors[i];
      if (side == 1 && oar_is_result_of(y, "divide")) factor.exponent *= -1;
      oar_value *norm = norm_with(b, y, factor);
      if (norm) return norm;
    }
  }
  return NULL;
}

// ---- Group norm ----

// Returns whether a norm's optional input is absent, or is this number throughout.
static bool is_absent_or(const oar_op *norm, size_t input, double neutral) {
  double number;
  return !norm->inputs[input] || (oar_is_number(norm->inputs[input], &number) && number == neutral);
}

// Returns whether the op normalises each [i, j, ...] of its input, and does nothing else.
static bool is_instance_norm(const oar_op *op) {
  const oar_value *y = op->outputs[0];
  if (oar_is_result_of(y, "group_norm")) {
    if (oar_int_attribute(op, "num_groups") != y->type.shape[1]) return false;
  } else if (oar_is_result_of(y, "layer_norm")) {
    if ((oar_int_attribute(op, "axis") + y->type.rank) % y->type.rank != 2) return false;
  } else {
    return false;
  }
  return is_absent_or(op, WEIGHT, 1) && is_absent_or(op, BIAS, 0);
}

// An instance norm between a reshape to [batch, groups, ...] and the reshape back.
oar_value *oar_group_norm_idiom(oar_builder *b, const oar_match *m) {
  const oar_value *y = m->op->outputs[0];
  const oar_op *norm = oar_under_no_ops(m->x)->op;
  if (!oar_reshaped_from(y) || y->type.rank < 3 || !is_instance_norm(norm)) return NULL;
  const oar_type *grouped = &norm->inputs[X]->type;
  oar_value *x = oar_reshaped_from(norm->inputs[X]);
  if (!x || !oar_same_shape(&x->type, &y->type) || grouped->shape[0] != x->type.shape[0])
    return NULL;
  // With equal shapes, a layer norm is one over the features of a sequence, and stays that.
  if (oar_same_shape(grouped, &x->type) && oar_is_built_in(norm, "layer_norm")) return NULL;
  oar_size groups = grouped->shape[1], channels = x->type.shape[1];
  if (groups <= 0 || channels <= 0 || channels % groups != 0) return NULL;
  return group_norm(b, x, groups, oar_float_attribute(norm, "eps"));
}

// ---- Weights and biases ----

// Returns the axis along which a norm of this file takes its weight, or -1 if the op is no such
// norm. The ops that rules make have no names, so a user's own norms stay as they are.
static int weight_axis(const oar_op *op) {
  if (op->name) return -1;
  if (oar_is_built_in(op, "group_norm")) return 1;
  if (oar_is_built_in(op, "batch_norm"))
    return oar_flag_attribute(op, "track_running_stats") ? -1 : 1;
  bool has_features = oar_is_built_in(op, "layer_norm") || oar_is_built_in(op, "rms_norm");
  return has_features && oar_int_attribute(op, "axis") == -1 ? op->outputs[0]->type.rank - 1 : -1;
}

// If `y` is a norm, or a transpose of one, returns the same with `parameter` as this input.
static oar_value *with_parameter(oar_builder *b, oar_value *y, size_t input, oar_value *parameter) {
  y = oar_under_no_ops(y);
  const oar_op *transpose = y->op->def->kind == OAR_KIND_TRANSPOSE ? y->op : NULL;
  const oar_op *norm = transpose ? transpose->inputs[0]->op : y->op;
  int axis = weight_axis(norm);
  if (axis < 0 || input >= norm->input_count) return NULL;
  for (size_t later = input; later < norm->input_count; later++) {
    if (norm->inputs[later]) return NULL;
  }
  if (transpose) {
    const oar_attribute *order = oar_op_attribute(transpose, "axes");
    int place = -1;
    for (int i = 0; order && i < (int)order->count; i++) {
      if (order->ints[i] == axis) place = i;
    }
    axis = place;
  }
  if (axis < 0 || !oar_is_reduced_shape(&parameter->type, &y->type, ~(1u << axis))) return NULL;

  oar_value *inputs[OAR_MAX_PORTS] = {0};
  memcpy(inputs, norm->inputs, norm->input_count * sizeof(oar_value *));
  inputs[input] = parameter->type.rank == 1 ? parameter
                                            : OAR_EMIT(b, "flatten", OAR_INPUTS(parameter),
                                                       OAR_ATTRIBUTES(OAR_INT("start_axis", 0)));
  oar_value *result = oar_emit_like(b, norm, inputs);
  return transpose ? oar_emit_like(b, transpose, (oar_value *[OAR_MAX_PORTS]){result}) : result;
}

static oar_value *with_either_operand(oar_builder *b, const oar_match *m, size_t input) {
  if (m->x->type.rank == 0 || m->y->type.rank == 0) return NULL;
  oar_value *norm = with_parameter(b, m->x, input, m->y);
  return norm ? norm : with_parameter(b, m->y, input, m->x);
}

oar_value *oar_norm_weight_idiom(oar_builder *b, const oar_match *m) {
  return with_either_operand(b, m, WEIGHT);
}

oar_value *oar_norm_bias_idiom(oar_builder *b, const oar_match *m) {
  return with_either_operand(b, m, BIAS);
}
