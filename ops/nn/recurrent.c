// The GRU and LSTM layers. Each decomposes into a `scan` of its cell over time, in one direction or
// both. A cell computes all its gates in one matmul of the input and one of the hidden state, and
// the passes that optimize loops take the first out of the loop where that is faster.
#include <math.h>
#include <string.h>

#include "framework/ir/builder.h"
#include "framework/ir/emit.h"
#include "framework/ir/parameter.h"
#include "ops/primitive/schema.h"
#include "ops/primitive/shape_inference.h"
#include "ops/primitive/shorthands.h"

enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, WEIGHTS };
enum { MAX_STATES = 2 };

static bool is_matrix(int weight) { return weight == WEIGHT_IH || weight == WEIGHT_HH; }

// One direction's weights, for all its gates. The matrices are transposed.
typedef struct {
  const oar_op *op;
  oar_value *weights[WEIGHTS];  // The biases may be NULL.
} gates;

typedef struct {
  size_t state_count, gate_count;
  // Replaces `states` by those of the next time index, whose input is `x`.
  void (*advance)(oar_builder *b, const gates *g, oar_value *x, oar_value **states);
} cell;

// ---- Cells ----

static oar_value *tanh_of(oar_builder *b, oar_value *x) {
  return OAR_EMIT(b, "tanh", OAR_INPUTS(x));
}

static oar_value *plus(oar_builder *b, oar_value *x, oar_value *bias) {
  return x && bias ? oar_add(b, x, bias) : x ? x : bias;
}

static oar_value *affine(oar_builder *b, oar_value *x, oar_value *weight, oar_value *bias) {
  return plus(b, oar_matmul(b, x, weight), bias);
}

// Cuts `x` into `count` equal parts along an axis. They are NULL if `x` is.
static void split_evenly(oar_builder *b, oar_value *x, int axis, size_t count, oar_value **parts) {
  if (x) {
    OAR_EMIT(b, "split", OAR_INPUTS(x),
             OAR_ATTRIBUTES(OAR_INT("sections", (int64_t)count), OAR_INT("axis", axis)));
  }
  for (size_t i = 0; i < count; i++) parts[i] = x ? oar_builder_output(b, i) : NULL;
}

static void gru_cell(oar_builder *b, const gates *g, oar_value *x, oar_value **states) {
  enum { RESET, UPDATE, NEW, GATES };
  oar_value *const *w = g->weights;
  oar_value *h = states[0], *from_input[GATES], *from_state[GATES], *matrices[GATES],
            *biases[GATES];
  bool resets_after = oar_flag_attribute(g->op, "reset_after");
  split_evenly(b, affine(b, x, w[WEIGHT_IH], w[BIAS_IH]), -1, GATES, from_input);
  if (resets_after) {
    split_evenly(b, affine(b, h, w[WEIGHT_HH], w[BIAS_HH]), -1, GATES, from_state);
  } else {
    // The last gate's matmul must wait for the reset gate, so each gate has its own.
    split_evenly(b, w[WEIGHT_HH], -1, GATES, matrices);
    split_evenly(b, w[BIAS_HH], -1, GATES, biases);
    for (int gate = 0; gate < NEW; gate++) {
      from_state[gate] = affine(b, h, matrices[gate], biases[gate]);
    }
  }
  oar_value *reset = oar_sigmoid(b, oar_add(b, from_state[RESET], from_input[RESET]));
  oar_value *update = oar_sigmoid(b, oar_add(b, from_state[UPDATE], from_input[UPDATE]));
  oar_value *remembered = resets_after
                              ? oar_mul(b, from_state[NEW], reset)
                              : affine(b, oar_mul(b, reset, h), matrices[NEW], biases[NEW]);
  oar_value *candidate = tanh_of(b, oar_add(b, remembered, from_input[NEW]));
  states[0] = oar_add(b, candidate, oar_mul(b, oar_sub(b, h, candidate), update));
}

static void lstm_cell(oar_builder *b, const gates *g, oar_value *x, oar_value **states) {
  enum { INPUT, FORGET, CELL, OUTPUT, GATES };
  oar_value *const *w = g->weights;
  oar_value *sums[GATES];
  oar_value *from_input = affine(b, x, w[WEIGHT_IH], plus(b, w[BIAS_IH], w[BIAS_HH]));
  split_evenly(b, affine(b, states[0], w[WEIGHT_HH], from_input), -1, GATES, sums);
  oar_value *input = oar_sigmoid(b, sums[INPUT]);
  oar_value *added = oar_mul(b, tanh_of(b, sums[CELL]), input);
  oar_value *kept = oar_mul(b, oar_sigmoid(b, sums[FORGET]), states[1]);
  states[1] = oar_add(b, kept, added);
  oar_value *output = oar_sigmoid(b, sums[OUTPUT]);
  states[0] = oar_mul(b, output, tanh_of(b, states[1]));
}

static cell cell_of(const oar_op *op) {
  static const cell gru = {.state_count = 1, .gate_count = 3, .advance = gru_cell};
  static const cell lstm = {.state_count = 2, .gate_count = 4, .advance = lstm_cell};
  return strcmp(op->def->type, "gru") == 0 ? gru : lstm;
}

// ---- Shapes and parameters ----

// The inputs are x, the initial states, the lengths, and each direction's weights.
static size_t lengths_input(const oar_op *op) { return 1 + cell_of(op).state_count; }

static size_t weight_input(const oar_op *op, int direction, int weight) {
  return lengths_input(op) + 1 + (size_t)(direction * WEIGHTS + weight);
}

static int direction_count(const oar_op *op) {
  return oar_flag_attribute(op, "bidirectional") ? 2 : 1;
}

static int time_axis(const oar_op *op) {
  const oar_attribute *batch_first = oar_op_attribute(op, "batch_first");
  return batch_first && batch_first->b ? 1 : 0;
}

static int batch_axis(const oar_op *op) { return 1 - time_axis(op); }

static oar_size hidden_size(oar_builder *b, const oar_op *op) {
  const oar_attribute *given = oar_op_attribute(op, "hidden_size");
  const oar_value *weight = op->inputs[weight_input(op, 0, WEIGHT_HH)];
  if (given && (given->i < 1 || given->i > INT32_MAX)) {
    oar_fail(b, "hidden_size must be between 1 and 2^31 - 1");
    return 1;
  }
  if (given) return given->i;
  if (weight && weight->type.rank == 2) return weight->type.shape[1];
  oar_fail(b, "set attribute \"hidden_size\", or pass a matrix as weight_hh_l0");
  return 1;
}

static void require_shape(oar_builder *b, const oar_op *op, size_t input, const oar_type *type) {
  const oar_value *value = op->inputs[input];
  if (!value || oar_shapes_may_match(&value->type, type)) return;
  oar_fail(b, "%s must have shape %s, not %s", op->def->inputs[input].name,
           oar_sizes_phrase(&b->graph->sizes, type->shape, type->rank).text,
           oar_value_shape_phrase(value).text);
}

static void check_sequence(oar_builder *b, const oar_op *op) {
  const oar_value *x = op->inputs[0];
  const char *leading = oar_value_size_name(x, 0);
  if (x->type.rank != 3) {
    oar_fail(b, "x must be %s, not %s",
             time_axis(op) ? "[batch, time, features]" : "[time, batch, features]",
             oar_value_shape_phrase(x).text);
  } else if (!oar_op_attribute(op, "batch_first") && leading && strcmp(leading, "batch") == 0) {
    oar_fail(b, "x is %s, but time comes first unless batch_first is set",
             oar_value_shape_phrase(x).text);
  } else if (oar_flag_attribute(op, "reverse") && direction_count(op) == 2) {
    oar_fail(b, "set reverse or bidirectional, not both");
  }
}

static oar_type state_type(const oar_op *op, oar_size hidden) {
  const oar_type *x = &op->inputs[0]->type;
  return (oar_type){.dtype = x->dtype,
                    .rank = 3,
                    .shape = {direction_count(op), x->shape[batch_axis(op)], hidden}};
}

static void recurrent_add_parameters(oar_builder *b, oar_op *op) {
  check_sequence(b, op);
  oar_size hidden = hidden_size(b, op);
  if (!oar_builder_ok(b)) return;
  const oar_type *x = &op->inputs[0]->type;
  oar_size batch = x->shape[batch_axis(op)];
  const oar_type state = state_type(op, hidden);
  for (size_t i = 1; i < lengths_input(op); i++) require_shape(b, op, i, &state);
  require_shape(b, op, lengths_input(op),
                &(oar_type){.dtype = OAR_INT64, .rank = 1, .shape = {batch}});

  oar_size rows = oar_size_multiply(&b->graph->sizes, (int64_t)cell_of(op).gate_count, hidden);
  double bound = hidden > 0 ? 1 / sqrt((double)hidden) : 0;
  const oar_initializer uniform = {
      .size = sizeof uniform, .type = OAR_INIT_UNIFORM, .low = -bound, .high = bound};
  for (int direction = 0; direction < 2; direction++) {
    for (int weight = 0; weight < WEIGHTS; weight++) {
      size_t input = weight_input(op, direction, weight);
      oar_size columns = weight == WEIGHT_IH ? x->shape[2] : hidden;
      oar_type type = {
          .dtype = x->dtype, .rank = is_matrix(weight) ? 2 : 1, .shape = {rows, columns}};
      require_shape(b, op, input, &type);
      if (direction >= direction_count(op)) {
        if (op->inputs[input])
          oar_fail(b, "%s needs bidirectional to be true", op->def->inputs[input].name);
      } else if (is_matrix(weight) || oar_flag_attribute(op, "bias")) {
        oar_layer_parameter(b, op, input, &type, &uniform);
      }
    }
  }
}

// Tracing the decomposition would give the same types, but each new length must be planned quickly.
static void recurrent_infer(oar_builder *b, oar_op *op) {
  const oar_type *x = &op->inputs[0]->type;
  for (size_t i = 1; i < op->input_count; i++) {
    const oar_value *given = i == lengths_input(op) ? NULL : op->inputs[i];
    if (!given || given->type.dtype == x->dtype) continue;
    oar_fail(b, "x is %s and %s is %s, which do not mix: cast one of them",
             oar_dtype_name(x->dtype), op->def->inputs[i].name, oar_dtype_name(given->type.dtype));
  }
  oar_size hidden = hidden_size(b, op);
  op->outputs[0]->type = *x;
  op->outputs[0]->type.shape[2] = oar_size_multiply(&b->graph->sizes, direction_count(op), hidden);
  for (size_t i = 1; i < op->output_count; i++) op->outputs[i]->type = state_type(op, hidden);
  op->holds_blocks = true;
}

// ---- The scan ----

static gates gates_of(oar_builder *b, const oar_op *op, int direction) {
  gates g = {.op = op};
  for (int weight = 0; weight < WEIGHTS; weight++) {
    oar_value *given = op->inputs[weight_input(op, direction, weight)];
    g.weights[weight] = is_matrix(weight) ? OAR_EMIT(b, "transpose", OAR_INPUTS(given)) : given;
  }
  return g;
}

// Builds the scan's body. Its arguments are the states, a slice of x and, if the op has lengths, a
// mask of the samples that have not ended. A sample that has ended keeps its states, and outputs
// zeros.
static void build_iteration(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  const gates *g = user;
  const cell kind = cell_of(g->op);
  oar_value *x = arguments[kind.state_count], *states[MAX_STATES];
  oar_value *is_within = count > kind.state_count + 1 ? arguments[count - 1] : NULL;
  memcpy(states, arguments, kind.state_count * sizeof(oar_value *));
  if (is_within) x = oar_masked(b, is_within, x);  // The padding may hold NaNs.
  kind.advance(b, g, x, states);
  for (size_t i = 0; i < kind.state_count; i++) {
    oar_output(b, is_within ? oar_where(b, is_within, states[i], arguments[i]) : states[i]);
  }
  oar_output(b, is_within ? oar_masked(b, is_within, states[0]) : states[0]);
}

// Emits a mask of the positions that lie within their sample's length, as [time, batch,
// 1]. Returns NULL if the op has no lengths.
static oar_value *within_lengths(oar_builder *b, const oar_op *op) {
  oar_value *lengths = op->inputs[lengths_input(op)];
  if (!lengths) return NULL;
  oar_value *time = oar_size_along(b, op->inputs[0], time_axis(op));
  lengths = oar_cast(b, lengths, OAR_INT64);
  oar_value *from_zero = oar_greater_equal(b, lengths, oar_int64(b, 0));
  oar_value *fits = oar_and(b, from_zero, oar_greater_equal(b, time, lengths));
  lengths = OAR_EMIT(b, "check", OAR_INPUTS(lengths, fits, time),
                     OAR_ATTRIBUTES(OAR_STRING("subject", "length"),
                                    OAR_STRING("complaint", "is outside [0, {limit}]")));
  oar_value *times = oar_expand_dims(b, OAR_EMIT(b, "arange", OAR_INPUTS(time)), 1);
  return oar_expand_dims(b, oar_greater(b, lengths, times), 2);
}

// Emits one direction's initial state, [batch, hidden]: the one that was passed in, or zeros.
static oar_value *initial_state(oar_builder *b, const oar_op *op, size_t state, int direction) {
  oar_value *x = op->inputs[0], *given = op->inputs[1 + state];
  if (given) {
    oar_value *parts[2];
    split_evenly(b, given, 0, (size_t)direction_count(op), parts);
    return OAR_EMIT(b, "squeeze", OAR_INPUTS(parts[direction]), OAR_ATTRIBUTES(OAR_INT("axis", 0)));
  }
  oar_value *batch = oar_size_along(b, x, batch_axis(op));
  oar_value *hidden = oar_size_along(b, op->inputs[weight_input(op, 0, WEIGHT_HH)], 1);
  oar_value *shape = oar_shape_from(b, (oar_value *[]){batch, hidden}, 2);
  return OAR_EMIT(b, "broadcast_to", OAR_INPUTS(oar_scalar_like(b, x, 0), shape));
}

// Emits one direction's scan. `results` gets the output sequence, and then each final state as [1,
// batch, hidden].
static void run_direction(oar_builder *b, const oar_op *op, int direction, oar_value *x,
                          oar_value *within, oar_value **results) {
  size_t carried = cell_of(op).state_count, scanned = within ? 2 : 1;
  gates g = gates_of(b, op, direction);
  oar_value *operands[MAX_STATES + 2];
  for (size_t i = 0; i < carried; i++) operands[i] = initial_state(b, op, i, direction);
  operands[carried] = x;
  operands[carried + 1] = within;
  const oar_block body = {.build = build_iteration, .user = &g};
  OAR_EMIT(
      b, "scan", .inputs = operands, .input_count = carried + scanned,
      OAR_ATTRIBUTES(OAR_BLOCK("body", &body), OAR_INT("carried", (int64_t)carried),
                     OAR_INT("scanned", (int64_t)scanned),
                     OAR_FLAG("reverse", direction == 1 || oar_flag_attribute(op, "reverse"))));
  results[0] = oar_builder_output(b, carried);
  for (size_t i = 0; i < carried; i++) results[1 + i] = oar_builder_output(b, i);
  for (size_t i = 0; i < carried; i++) results[1 + i] = oar_expand_dims(b, results[1 + i], 0);
}

// The scans run time-major, so stacked layers transpose nothing between them.
static void recurrent_decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_value *x = oar_move_axis(b, op->inputs[0], time_axis(op), 0);
  oar_value *within = within_lengths(b, op);
  run_direction(b, op, 0, x, within, outputs);
  if (direction_count(op) == 2) {
    oar_value *backward[1 + MAX_STATES] = {0};
    run_direction(b, op, 1, x, within, backward);
    for (size_t i = 0; i <= cell_of(op).state_count; i++) {
      // The sequences are joined by feature, and the states by direction.
      outputs[i] = oar_concat_pair(b, outputs[i], backward[i], i == 0 ? 2 : 0);
    }
  }
  outputs[0] = oar_move_axis(b, outputs[0], 0, time_axis(op));
}

// clang-format off
#define GIVEN(name) {name, OAR_FLOATING, OAR_PORT_OPTIONAL}
#define LAST_INPUTS                                                                       \
  {"lengths", OAR_INTEGER, OAR_PORT_OPTIONAL},                                            \
  GIVEN("weight_ih_l0"), GIVEN("weight_hh_l0"), GIVEN("bias_ih_l0"), GIVEN("bias_hh_l0"), \
  GIVEN("weight_ih_l0_reverse"), GIVEN("weight_hh_l0_reverse"),                           \
  GIVEN("bias_ih_l0_reverse"), GIVEN("bias_hh_l0_reverse")
#define ATTRIBUTES                                                                            \
  {OAR_INT("hidden_size", 0), OAR_OPTIONAL, "The size of the hidden state."},                 \
  {OAR_FLAG("bias", true), .summary = "Whether to create biases."},                           \
  {OAR_FLAG("batch_first", false), OAR_OPTIONAL,                                              \
   "Whether x and the output start with [batch, time]. It must be set if the first size "     \
   "of x is named \"batch\"."},                                                               \
  {OAR_FLAG("bidirectional", false), .summary = "Whether a second direction runs backward."}, \
  {OAR_FLAG("reverse", false), .summary = "Whether the only direction runs backward."}
// clang-format on
#define SUMMARY                                                                                    \
  "x is [time, batch, features], and the output is [time, batch, directions * hidden_size]. Each " \
  "state is [directions, batch, hidden_size], and starts as zeros unless it is passed in. Beyond " \
  "a sample's length, its states do not change and its output is 0. It creates NAME.weight_ih_l0 " \
  "and the other weights and biases, unless they are passed in."

static const oar_op_def gru_op = {
    .type = "gru",
    .summary = "One layer of PyTorch's GRU, whose gates are reset, update and new. " SUMMARY,
    .inputs = {{"x", OAR_FLOATING}, GIVEN("h0"), LAST_INPUTS},
    .outputs = {{"output"}, {"h_n"}},
    .attributes = {ATTRIBUTES,
                   {OAR_FLAG("reset_after", true),
                    .summary = "Whether the reset gate applies after the hidden state's matmul, as "
                               "in PyTorch, or before it."}},
    .add_parameters = recurrent_add_parameters,
    .infer = recurrent_infer,
    .decompose = recurrent_decompose,
    .widens = true,
};

static const oar_op_def lstm_op = {
    .type = "lstm",
    .summary =
        "One layer of PyTorch's LSTM, whose gates are input, forget, cell and output. " SUMMARY,
    .inputs = {{"x", OAR_FLOATING}, GIVEN("h0"), GIVEN("c0"), LAST_INPUTS},
    .outputs = {{"output"}, {"h_n"}, {"c_n"}},
    .attributes = {ATTRIBUTES},
    .add_parameters = recurrent_add_parameters,
    .infer = recurrent_infer,
    .decompose = recurrent_decompose,
    .widens = true,
};

OAR_FAMILY(oar_recurrent_ops, &gru_op, &lstm_op);
