// Counter-based random numbers as dataflow. A `draw` from a generator selects a Philox4x32-10
// stream, and `random_bits` gives that stream's words. docs/randomness.md has the whole scheme.
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/generator.h"
#include "framework/ir/philox.h"
#include "ops/primitive/map.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"

// Adds a named generator to the graph's list, unless it is there. "" is the default generator.
static void register_generator(oar_builder *b, const char *name) {
  if (strlen(name) > OAR_LONGEST_GENERATOR_NAME) {
    oar_fail(b, "the generator's name is too long; the limit is %d bytes",
             OAR_LONGEST_GENERATOR_NAME);
  }
  OAR_EACH (known, b->graph->generators) {
    if (strcmp(*known, name) == 0) return;
  }
  if (*name && oar_builder_ok(b)) OAR_PUSH(&b->graph->arena, b->graph->generators, name);
}

static void draw_infer(oar_builder *b, oar_op *op) {
  if (op->inputs[0] && op->inputs[0]->type.rank) oar_fail(b, "the seed must be a scalar");
  register_generator(b, oar_op_attribute(op, "generator")->s);
  op->outputs[0]->type = (oar_type){.dtype = OAR_INT64};
  op->outputs[1]->type = (oar_type){.dtype = OAR_INT64};
  op->is_random = true;
}

static const oar_op_def draw_op = {
    .type = "draw",
    .summary =
        "Two int64 scalars that select a stream of random numbers for random_bits. They depend on "
        "the generator's seed and offset and on this op's name. If `seed` is set, they depend on "
        "it alone.",
    .inputs = {{"seed", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"key"}, {"stream"}},
    .attributes = {{OAR_INT("seed", 0), OAR_OPTIONAL,
                    "If set, every step draws the same numbers, from this seed."},
                   {OAR_STRING("generator", ""), .summary = "A named generator to draw from."}},
    .infer = draw_infer,
    .no_gradient = "it gives integers",
    .kind = OAR_KIND_DRAW,
};

// A draw is lowered to these two maps once the mode, training or inference, says which of the
// generator's offsets it reads.
#define PHILOX_HALF                                                               \
  .visibility = OAR_VISIBILITY_TRANSIENT,                                         \
  .inputs = {{"key", OAR_SIZES}, {"position", OAR_SIZES}, {"stream", OAR_SIZES}}, \
  .no_gradient = "it gives integers"

static const oar_op_def philox_low_op = {OAR_MAP_OP(philox_low), PHILOX_HALF};
static const oar_op_def philox_high_op = {OAR_MAP_OP(philox_high), PHILOX_HALF};

static void random_bits_infer(oar_builder *b, oar_op *op) {
  if (op->inputs[0]->type.rank || op->inputs[1]->type.rank) {
    oar_fail(b, "key and stream must be scalars");
  }
  int64_t start = oar_int_attribute(op, "start");
  if (start < 0 || start > OAR_SIZE_LIMIT) oar_fail(b, "start is outside [0, 2^61]");
  op->outputs[0]->type = oar_read_shape(b, op, OAR_INT32, false);
}

static void random_bits_reference(const oar_op *op, void *const *inputs, void *const *outputs,
                                  oar_fault *fault) {
  (void)fault;
  uint64_t key = *(const uint64_t *)inputs[0];
  uint64_t stream = *(const uint64_t *)inputs[1];
  uint32_t *words = outputs[0];
  uint64_t count = (uint64_t)oar_element_count(&op->outputs[0]->type);
  uint64_t start = (uint64_t)oar_int_attribute(op, "start");
  if (oar_op_attribute(op, "step")) {
    start += *(const uint64_t *)inputs[2] * (uint64_t)oar_int_attribute(op, "step");
  }
  for (uint64_t i = start; i < start + count; i++) {
    *words++ = oar_philox(key, i / 4, stream).words[i % 4];
  }
}

static const oar_op_def random_bits_op = {
    .type = "random_bits",
    .summary =
        "Random bits as an int32 tensor. The elements, in row-major order, are the 32-bit words of "
        "the Philox4x32-10 stream that a draw has selected.",
    .inputs = {{"key", OAR_SIZES}, {"stream", OAR_SIZES}, {"shape", OAR_SIZES, OAR_PORT_ATTRIBUTE}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED, "The result's sizes."},
                   {OAR_INT("start", 0), .summary = "The index of the first word."}},
    .infer = random_bits_infer,
    .no_gradient = "it gives integers",
    .kind = OAR_KIND_RANDOM_BITS,
    .is_fusible = true,
    .reference = random_bits_reference,
};

// A micro-batch's random bits. Their first word is start + iteration * step.
static const oar_op_def random_bits_at_op = {
    .type = "random_bits_at",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .inputs = {{"key", OAR_SIZES}, {"stream", OAR_SIZES}, {"iteration", OAR_SIZES}},
    .outputs = {{"result"}},
    .attributes = {{OAR_LIST_ATTRIBUTE("shape"), OAR_REQUIRED},
                   {OAR_INT("start", 0)},
                   {OAR_INT("step", 0)}},
    .infer = random_bits_infer,
    .no_gradient = "it gives integers",
    .kind = OAR_KIND_RANDOM_BITS,
    .is_fusible = true,
    .reference = random_bits_reference,
};

OAR_FAMILY(oar_random_ops, &draw_op, &philox_low_op, &philox_high_op, &random_bits_op,
           &random_bits_at_op);
