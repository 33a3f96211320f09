// Follows the expressions of ops/primitive/scalar_maps.h and framework/ir/numbers.h, op for op. The
// exponential functions are not written twice: this file runs the microkernels' own formulas on
// values that record what is done to them.
#include "executor/cpu/jit/lane_maps.h"

#include "framework/ir/numbers.h"

// ---- Values -------------------------------------------------------------------------------------

// The result of an op of `program`, or a constant if that is NULL.
typedef struct {
  oar_lane_program *program;
  int op;
  uint32_t bits;
} lane;

static lane integer(uint32_t bits) { return (lane){.bits = bits}; }
static lane number(float x) { return integer(oar_bits_of(x)); }

static int op_of(oar_lane_program *program, lane x) {
  if (x.program) return x.op;
  return oar_add_lane_op(program, (oar_lane_op){.opcode = OAR_LANE_CONSTANT, .immediate = x.bits});
}

// At least one argument must be no constant.
static lane apply(oar_lane_opcode opcode, uint32_t immediate, const lane *arguments, int count) {
  oar_lane_program *program = NULL;
  for (int i = 0; !program && i < count; i++) program = arguments[i].program;
  oar_lane_op op = {.opcode = opcode, .immediate = immediate, .argument_count = count};
  for (int i = 0; i < count; i++) op.arguments[i] = op_of(program, arguments[i]);
  return (lane){.program = program, .op = oar_add_lane_op(program, op)};
}

static lane unary(oar_lane_opcode opcode, lane a) { return apply(opcode, 0, &a, 1); }

static lane binary(oar_lane_opcode opcode, lane a, lane b) {
  return apply(opcode, 0, (lane[]){a, b}, 2);
}

static lane choose(oar_lane_comparison comparison, lane a, lane b, lane then, lane otherwise) {
  return apply(OAR_LANE_SELECT, comparison, (lane[]){a, b, then, otherwise}, 4);
}

// ---- The vocabulary of exponentials.h -----------------------------------------------------------

#define SIGN_BIT 0x80000000U

static lane plus(lane a, lane b) { return binary(OAR_LANE_ADD, a, b); }
static lane minus(lane a, lane b) { return binary(OAR_LANE_SUBTRACT, a, b); }
static lane times(lane a, lane b) { return binary(OAR_LANE_MULTIPLY, a, b); }
static lane over(lane a, lane b) { return binary(OAR_LANE_DIVIDE, a, b); }
static lane at_most(lane x, lane limit) { return binary(OAR_LANE_LESSER, limit, x); }
static lane at_least(lane x, lane limit) { return binary(OAR_LANE_GREATER, limit, x); }
static lane magnitude_of(lane x) { return binary(OAR_LANE_AND, x, integer(~SIGN_BIT)); }
static lane shifted_left(lane x, uint32_t by) {
  return binary(OAR_LANE_SHIFT_LEFT, x, integer(by));
}

static lane multiply_add(lane a, lane b, lane c) {
  return apply(OAR_LANE_MULTIPLY_ADD, 0, (lane[]){a, b, c}, 3);
}

static lane with_sign_of(lane magnitude, lane x) {
  return binary(OAR_LANE_OR, magnitude, binary(OAR_LANE_AND, x, integer(SIGN_BIT)));
}

static lane if_less(lane a, lane b, lane then, lane otherwise) {
  return choose(OAR_IF_GREATER, b, a, then, otherwise);
}

#define FORMULA static
#include "executor/cpu/microkernels/exponentials.h"

static lane times_power_of_two(lane x, lane n) {
  bool has_instruction = x.program->simd_width == 16;
  return has_instruction ? binary(OAR_LANE_SCALE, x, n) : times_power_of_two_in_halves(x, n);
}

// ---- Bools --------------------------------------------------------------------------------------

static lane is_true(oar_lane_comparison comparison, lane a, lane b) {
  return choose(comparison, a, b, integer(1), integer(0));
}

static lane is_false(oar_lane_comparison comparison, lane a, lane b) {
  return choose(comparison, a, b, integer(0), integer(1));
}

// A condition that has just been computed is not turned into a bool and back. The selection makes
// the comparison itself.
static lane where(lane condition, lane then, lane otherwise) {
  oar_lane_program *program = condition.program;
  if (program->arena->failed) return condition;
  const oar_lane_op source = program->ops.items[condition.op];
  const oar_lane_op *ops = program->ops.items;
  if (source.opcode != OAR_LANE_SELECT || ops[source.arguments[2]].opcode != OAR_LANE_CONSTANT ||
      ops[source.arguments[3]].opcode != OAR_LANE_CONSTANT) {
    return choose(OAR_IF_INT_EQUAL, condition, integer(0), otherwise, then);
  }
  return choose((oar_lane_comparison)source.immediate,
                (lane){.program = program, .op = source.arguments[0]},
                (lane){.program = program, .op = source.arguments[1]},
                ops[source.arguments[2]].immediate ? then : otherwise,
                ops[source.arguments[3]].immediate ? then : otherwise);
}

// ---- Maps ---------------------------------------------------------------------------------------

static lane unless_nan(lane a, lane result) { return choose(OAR_IF_EQUAL, a, a, result, a); }

static lane float_map(oar_map map, lane a, lane b) {
  switch (map) {
    case OAR_MAP_sqrt: return unary(OAR_LANE_SQRT, a);
    case OAR_MAP_exp: return exp_float(a);
    case OAR_MAP_expm1: return expm1_float(a);
    case OAR_MAP_tanh: return tanh_float(a);
    case OAR_MAP_erf: return erf_float(a);
    case OAR_MAP_negative: return binary(OAR_LANE_XOR, a, integer(SIGN_BIT));
    case OAR_MAP_abs: return magnitude_of(a);
    case OAR_MAP_sign:
      return if_less(number(0), a, number(1), if_less(a, number(0), number(-1), a));
    case OAR_MAP_floor: return unary(OAR_LANE_FLOOR, a);
    case OAR_MAP_round: return unary(OAR_LANE_ROUND, a);
    case OAR_MAP_add: return plus(a, b);
    case OAR_MAP_subtract: return minus(a, b);
    case OAR_MAP_multiply: return times(a, b);
    case OAR_MAP_divide: return over(a, b);
    case OAR_MAP_maximum: return unless_nan(a, if_less(b, a, a, b));
    case OAR_MAP_minimum: return unless_nan(a, if_less(a, b, a, b));
    case OAR_MAP_equal: return is_true(OAR_IF_EQUAL, a, b);
    case OAR_MAP_not_equal: return is_false(OAR_IF_EQUAL, a, b);
    case OAR_MAP_greater: return is_true(OAR_IF_GREATER, a, b);
    case OAR_MAP_greater_equal: return is_true(OAR_IF_GREATER_EQUAL, a, b);
    default: return (lane){0};
  }
}

// These maps never leave the range of a uint8, so they serve that type and bool too.
static lane ordering_map(oar_map map, lane a, lane b) {
  switch (map) {
    case OAR_MAP_maximum: return binary(OAR_LANE_INT_MAXIMUM, a, b);
    case OAR_MAP_minimum: return binary(OAR_LANE_INT_MINIMUM, a, b);
    case OAR_MAP_equal: return is_true(OAR_IF_INT_EQUAL, a, b);
    case OAR_MAP_not_equal: return is_false(OAR_IF_INT_EQUAL, a, b);
    case OAR_MAP_greater: return is_true(OAR_IF_INT_GREATER, a, b);
    case OAR_MAP_greater_equal: return is_false(OAR_IF_INT_GREATER, b, a);
    default: return (lane){0};
  }
}

static lane int32_map(oar_map map, lane a, lane b) {
  switch (map) {
    case OAR_MAP_add: return binary(OAR_LANE_INT_ADD, a, b);
    case OAR_MAP_subtract: return binary(OAR_LANE_INT_SUBTRACT, a, b);
    case OAR_MAP_multiply: return binary(OAR_LANE_INT_MULTIPLY, a, b);
    case OAR_MAP_shift_right_logical: return binary(OAR_LANE_SHIFT_RIGHT, a, b);
    default: return ordering_map(map, a, b);
  }
}

bool oar_fits_lane(oar_dtype dtype) { return oar_dtype_size(dtype) <= sizeof(float); }

bool oar_has_lane_map(oar_map map, oar_dtype dtype) {
  switch (map) {
    case OAR_MAP_sqrt:
    case OAR_MAP_exp:
    case OAR_MAP_expm1:
    case OAR_MAP_tanh:
    case OAR_MAP_erf:
    case OAR_MAP_negative:
    case OAR_MAP_abs:
    case OAR_MAP_sign:
    case OAR_MAP_floor:
    case OAR_MAP_round:
    case OAR_MAP_divide: return dtype == OAR_FLOAT32;
    case OAR_MAP_add:
    case OAR_MAP_subtract:
    case OAR_MAP_multiply: return dtype == OAR_FLOAT32 || dtype == OAR_INT32;
    case OAR_MAP_shift_right_logical: return dtype == OAR_INT32;
    case OAR_MAP_maximum:
    case OAR_MAP_minimum:
    case OAR_MAP_equal:
    case OAR_MAP_not_equal:
    case OAR_MAP_greater:
    case OAR_MAP_greater_equal:
    case OAR_MAP_where: return oar_fits_lane(dtype);
    default: return false;  // Any other map stays a call of its microkernel.
  }
}

int oar_add_lane_map(oar_lane_program *program, oar_map map, oar_dtype dtype,
                     const int arguments[static 3]) {
  const lane a = {.program = program, .op = arguments[0]};
  const lane b = {.program = program, .op = arguments[1]};
  if (map == OAR_MAP_where) return where(a, b, (lane){.program = program, .op = arguments[2]}).op;
  return dtype == OAR_FLOAT32 ? float_map(map, a, b).op : int32_map(map, a, b).op;
}

// ---- Casts --------------------------------------------------------------------------------------

static lane shifted_right(lane x, uint32_t by) {
  return binary(OAR_LANE_SHIFT_RIGHT, x, integer(by));
}

static lane to_bfloat16(lane x) {
  lane high = shifted_right(x, 16);
  lane bias = binary(OAR_LANE_INT_ADD, binary(OAR_LANE_AND, high, integer(1)), integer(0x7fff));
  lane rounded = shifted_right(binary(OAR_LANE_INT_ADD, x, bias), 16);
  return choose(OAR_IF_EQUAL, x, x, rounded, binary(OAR_LANE_OR, high, integer(0x40)));
}

static lane from_float32(oar_dtype to, lane x) {
  if (to == OAR_BFLOAT16) return to_bfloat16(x);
  if (to == OAR_FLOAT16) return unary(OAR_LANE_ROUND_TO_FLOAT16, x);
  return to == OAR_BOOL ? is_false(OAR_IF_EQUAL, x, number(0)) : x;
}

static lane to_float32(oar_dtype from, lane x) {
  if (from == OAR_BFLOAT16) return shifted_left(x, 16);
  return from == OAR_FLOAT16 ? x : unary(OAR_LANE_INT_TO_FLOAT, x);
}

static lane between_integers(oar_dtype to, lane x) {
  if (to == OAR_BOOL) return is_false(OAR_IF_INT_EQUAL, x, integer(0));
  return to == OAR_UINT8 ? binary(OAR_LANE_AND, x, integer(UINT8_MAX)) : x;
}

bool oar_has_lane_cast(oar_dtype from, oar_dtype to) {
  bool saturates = oar_is_floating(from) && !oar_is_floating(to) && to != OAR_BOOL;
  return oar_fits_lane(from) && oar_fits_lane(to) && !saturates;
}

int oar_add_lane_cast(oar_lane_program *program, oar_dtype from, oar_dtype to, int argument) {
  const lane x = {.program = program, .op = argument};
  if (from == OAR_FLOAT32) return from_float32(to, x).op;
  return to == OAR_FLOAT32 ? to_float32(from, x).op : between_integers(to, x).op;
}
