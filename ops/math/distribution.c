// Random tensors: uniform, normal (by the Box-Muller transform) and Bernoulli. Element i comes from
// word i of the op's stream whatever the element type, so one seed gives matching numbers in all
// types.
#include "ops/math/distribution.h"

#include <math.h>
#include <string.h>

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

static const char *const floating_types[] = {"float32", "float64", "float16", "bfloat16", NULL};

// clang-format off
#define SHAPE_INPUT {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}
#define SHAPE_ATTRIBUTE {OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."}
#define DTYPE_ATTRIBUTE \
  {OAR_STRING("dtype", "float32"), .summary = "The result's type.", .choices = floating_types}
// clang-format on

static oar_value *input_named(const oar_op *op, const char *name) {
  size_t i = 0;
  while (strcmp(op->def->inputs[i].name, name) != 0) i++;
  return op->inputs[i];
}

// Copies the attributes that say which generator and seed `op` draws from. Returns their number,
// which is at most 2.
static size_t copy_seed_attributes(const oar_op *op, oar_attribute *attributes) {
  const oar_attribute *seed = oar_op_attribute(op, "seed");
  attributes[0] = *oar_op_attribute(op, "generator");
  if (seed) attributes[1] = *seed;
  return seed ? 2 : 1;
}

oar_value *oar_uniform_for(oar_builder *b, const oar_op *op, oar_value *shape) {
  oar_attribute source[2];
  const oar_op_spec spec = {OAR_INPUTS(shape, input_named(op, "seed")), .attributes = source,
                            .attribute_count = copy_seed_attributes(op, source)};
  oar_op *uniform = oar_pending_op(b, b->graph->registry->find_built_in("uniform"), &spec);
  if (uniform) uniform->random_stream = op->random_stream;
  oar_op_add(b, uniform);
  return oar_builder_output(b, 0);
}

oar_value *oar_checked_probability(oar_builder *b, oar_value *p) {
  if (!p) return NULL;
  const void *known = oar_known_data(p);
  for (int64_t i = 0; known && i < oar_element_count(&p->type); i++) {
    double number = oar_load_float(p->type.dtype, known, i);
    if (!(number >= 0 && number <= 1)) {
      return oar_fail(b, "p %s is outside [0, 1]", oar_number(number).text);
    }
  }
  if (known) return p;
  oar_value *from_zero = oar_greater_equal(b, p, oar_scalar_like(b, p, 0));
  oar_value *to_one = oar_greater_equal(b, oar_scalar_like(b, p, 1), p);
  return oar_check(b, p, oar_and(b, from_zero, to_one), "p", "is outside [0, 1]");
}

// Returns the op's "shape" input, or else that attribute as a constant, or NULL if neither is set.
static oar_value *shape_argument(oar_builder *b, const oar_op *op) {
  const oar_attribute *sizes = oar_op_attribute(op, "shape");
  if (input_named(op, "shape") || !sizes) return input_named(op, "shape");
  return oar_constant(
      b, &(oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {(int64_t)sizes->count}}, sizes->ints);
}

// The stream that an op draws from, and the shape and type of its result.
typedef struct {
  oar_value *key, *stream, *shape;
  oar_dtype dtype;
  oar_dtype compute_dtype;  // float32 if `dtype` is a half type, and otherwise `dtype`.
} sampler;

static sampler sampler_of(oar_builder *b, const oar_op *op) {
  oar_attribute source[2];
  sampler s = {.dtype = oar_dtype_named(oar_op_attribute(op, "dtype")->s)};
  s.compute_dtype = oar_is_half(s.dtype) ? OAR_FLOAT32 : s.dtype;
  s.key = OAR_EMIT(b, "draw", OAR_INPUTS(input_named(op, "seed")), .attributes = source,
                   .attribute_count = copy_seed_attributes(op, source));
  s.stream = oar_builder_output(b, 1);
  s.shape = shape_argument(b, op);
  return s;
}

// Turns the stream's words, from `start` on, into numbers in [0, 1). Each is (word >> 8) / 2^24,
// which float32 holds exactly.
static oar_value *unit_uniform(oar_builder *b, const sampler *s, int64_t start) {
  oar_value *words = OAR_EMIT(b, "random_bits", OAR_INPUTS(s->key, s->stream, s->shape),
                              OAR_ATTRIBUTES(OAR_INT("start", start)));
  oar_value *top =
      OAR_EMIT(b, "shift_right_logical", OAR_INPUTS(words, oar_scalar(b, OAR_INT32, 8)));
  return oar_scaled(b, oar_cast(b, top, s->compute_dtype), 0x1p-24);
}

static oar_value *scale_and_shift(oar_builder *b, const sampler *s, oar_value *x, double factor,
                                  double bias) {
  if (factor != 1) x = oar_scaled(b, x, factor);
  if (bias != 0) x = oar_add(b, x, oar_scalar(b, s->compute_dtype, bias));
  return oar_cast(b, x, s->dtype);
}

static bool is_finite_in(oar_dtype dtype, double number) {
  max_align_t element;
  oar_store_float(dtype, &element, 0, number);
  return isfinite(oar_load_float(dtype, &element, 0));
}

static void uniform_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  double low = oar_float_attribute(op, "low"), high = oar_float_attribute(op, "high");
  sampler s = sampler_of(b, op);
  if (low > high || !is_finite_in(s.dtype, fmax(-low, high)) ||
      !is_finite_in(s.compute_dtype, high - low)) {
    oar_fail(b, "[%s, %s) is not a finite range in %s", oar_number(low).text, oar_number(high).text,
             oar_dtype_name(s.dtype));
  }
  outputs[0] = scale_and_shift(b, &s, unit_uniform(b, &s, 0), high - low, low);
  if (low == 0 && high == 1 && s.dtype == s.compute_dtype) return;
  // Rounding may have given `high` itself, which is excluded. Such an element becomes `low`.
  oar_value *bound = oar_cast(b, oar_scalar(b, s.compute_dtype, high), s.dtype);
  oar_value *inside = oar_greater(b, bound, outputs[0]);
  outputs[0] = oar_where(b, inside, outputs[0], oar_scalar(b, s.dtype, low));
}

static const oar_op_def uniform_op = {
    .type = "uniform",
    .summary =
        "Uniformly distributed random numbers in [low, high). Each step draws new ones, also in "
        "inference.",
    .inputs = {SHAPE_INPUT, OAR_SEED_INPUT},
    .outputs = {{"result"}},
    .attributes = {SHAPE_ATTRIBUTE,
                   {OAR_FLOAT("low", 0), .summary = "The lower bound, which is included."},
                   {OAR_FLOAT("high", 1), .summary = "The upper bound, which is excluded."},
                   DTYPE_ATTRIBUTE,
                   OAR_SEED_ATTRIBUTE,
                   OAR_GENERATOR_ATTRIBUTE},
    .decompose = uniform_decompose,
    .no_gradient = "it reads only a shape and a seed",
};

// The Box-Muller transform, sqrt(-2 log(1 - u)) cos(2 pi v). The v come from a distant part of the
// same stream as the u.
static void normal_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  double mean = oar_float_attribute(op, "mean"), std = oar_float_attribute(op, "std");
  if (!isfinite(mean)) oar_fail(b, "mean is %s, but must be finite", oar_number(mean).text);
  if (!(std >= 0 && isfinite(std))) oar_fail(b, "std %s is outside [0, inf)", oar_number(std).text);
  sampler s = sampler_of(b, op);
  oar_value *tail = oar_sub(b, oar_scalar(b, s.compute_dtype, 1), unit_uniform(b, &s, 0));
  oar_value *radius = oar_sqrt(b, oar_scaled(b, oar_log(b, tail), -2));
  oar_value *angle = oar_scaled(b, unit_uniform(b, &s, (int64_t)1 << 60), 2 * M_PI);
  outputs[0] =
      scale_and_shift(b, &s, oar_mul(b, radius, OAR_EMIT(b, "cos", OAR_INPUTS(angle))), std, mean);
}

static const oar_op_def normal_op = {
    .type = "normal",
    .summary = "Normally distributed random numbers. Each step draws new ones, also in inference.",
    .inputs = {SHAPE_INPUT, OAR_SEED_INPUT},
    .outputs = {{"result"}},
    .attributes = {SHAPE_ATTRIBUTE,
                   {OAR_FLOAT("mean", 0), .summary = "The distribution's mean."},
                   {OAR_FLOAT("std", 1), .summary = "The distribution's standard deviation."},
                   DTYPE_ATTRIBUTE,
                   OAR_SEED_ATTRIBUTE,
                   OAR_GENERATOR_ATTRIBUTE},
    .decompose = normal_decompose,
    .no_gradient = "it reads only a shape and a seed",
};

static void bernoulli_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *p = op->inputs[0];
  oar_value *shape = shape_argument(b, op);
  oar_value *u = oar_uniform_for(b, op, shape ? shape : oar_shape_of(b, p));
  if (u && !oar_may_broadcast(&p->type, &u->type)) {
    oar_fail(b, "p has shape %s, which does not broadcast to %s", oar_value_shape_phrase(p).text,
             oar_value_shape_phrase(u).text);
  }
  oar_value *hit = oar_greater(b, oar_cast(b, oar_checked_probability(b, p), OAR_FLOAT32), u);
  outputs[0] = oar_cast(b, hit, p->type.dtype);
}

static const oar_op_def bernoulli_op = {
    .type = "bernoulli",
    .summary =
        "Random elements that are 1 with probability p, and otherwise 0. The result has the type "
        "of p. Each step draws new ones, also in inference.",
    .inputs = {{"p", OAR_FLOATING}, SHAPE_INPUT, OAR_SEED_INPUT},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_OPTIONAL,
                    "The result's sizes, to which p is broadcast. By default, those of p."},
                   OAR_SEED_ATTRIBUTE,
                   OAR_GENERATOR_ATTRIBUTE},
    .decompose = bernoulli_decompose,
    .no_gradient = "it is piecewise constant",
};

OAR_FAMILY(oar_distribution_ops, &uniform_op, &normal_op, &bernoulli_op);
