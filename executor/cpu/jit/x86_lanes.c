// Elements that are narrower than a lane move in two steps: between memory and a register as they
// are packed, and within the register to or from their lanes.
#include "executor/cpu/jit/x86_lanes.h"

typedef oar_x86_vector_instruction instruction;

enum { CONDITION_MASK = 1 };                               // The mask register of a selection.
enum { ROUND_TO_NEAREST = 8, ROUND_DOWN = 9 };             // Immediates of vroundps and vcvtps2ph.
enum { EQUAL = 0, GREATER_EQUAL = 0x1d, GREATER = 0x1e };  // Immediates of vcmpps.

static int temporary(const oar_x86_assembler *assembler) {
  return oar_x86_value_registers(assembler);
}

// Emits an instruction on whole vectors.
static void emit(oar_x86_assembler *assembler, instruction whole) {
  whole.bytes = oar_x86_vector_bytes(assembler);
  oar_x86_vector(assembler, whole);
}

static instruction on_registers(oar_x86_vector_opcode opcode, int reg, int vvvv, int rm) {
  return (instruction){.opcode = opcode, .reg = reg, .vvvv = vvvv, .rm = oar_x86_register(rm)};
}

static instruction with_immediate(instruction plain, int immediate) {
  plain.immediate = (uint8_t)immediate;
  return plain;
}

// ---- Packing ------------------------------------------------------------------------------------

static void unpack(oar_x86_assembler *assembler, oar_dtype dtype, int to, int from) {
  oar_x86_vector_opcode opcode = oar_dtype_size(dtype) == 1 ? X86_VPMOVZXBD : X86_VPMOVZXWD;
  emit(assembler, on_registers(dtype == OAR_FLOAT16 ? X86_VCVTPH2PS : opcode, to, 0, from));
}

// Returns the register that has the packed elements.
static int pack(oar_x86_assembler *assembler, oar_dtype dtype, int from) {
  size_t size = oar_dtype_size(dtype);
  int to = temporary(assembler);
  if (size == sizeof(float)) return from;
  if (dtype == OAR_FLOAT16) {
    emit(assembler, on_registers(X86_VCVTPS2PH, from, 0, to));
  } else if (assembler->is_avx512) {
    emit(assembler, on_registers(size == 1 ? X86_VPMOVDB : X86_VPMOVDW, from, 0, to));
  } else {
    emit(assembler, with_immediate(on_registers(X86_VEXTRACTF128, from, 0, to), 1));
    oar_x86_vector(assembler, on_registers(X86_VPACKUSDW, to, from, to));
    if (size == 1) oar_x86_vector(assembler, on_registers(X86_VPACKUSWB, to, to, to));
  }
  return to;
}

// ---- Memory -------------------------------------------------------------------------------------

typedef struct {
  oar_x86_vector_opcode load, store;
} moves;

static moves moves_of_bytes(int bytes) {
  switch (bytes) {
    case 1: return (moves){X86_VPBROADCASTB, X86_VPEXTRB};
    case 2: return (moves){X86_VPBROADCASTW, X86_VPEXTRW};
    case 4: return (moves){X86_VBROADCASTSS, X86_VMOVD_STORE};
    case 8: return (moves){X86_VMOVQ_LOAD, X86_VMOVQ_STORE};
    default: return (moves){X86_VMOVUPS_LOAD, X86_VMOVUPS_STORE};
  }
}

static moves masked_moves(int element_size) {
  if (element_size == 1) return (moves){X86_VMOVDQU8_LOAD, X86_VMOVDQU8_STORE};
  if (element_size == 2) return (moves){X86_VMOVDQU16_LOAD, X86_VMOVDQU16_STORE};
  return (moves){X86_VMOVUPS_LOAD, X86_VMOVUPS_STORE};
}

static void move_packed(oar_x86_assembler *assembler, bool loads, oar_dtype dtype, int lanes,
                        int reg, oar_x86_operand memory) {
  bool is_masked = lanes == X86_MASKED;
  int size = (int)oar_dtype_size(dtype), bytes = (is_masked ? 16 : lanes) * size;
  const moves choice = is_masked ? masked_moves(size) : moves_of_bytes(bytes);
  oar_x86_vector(assembler, (instruction){.opcode = loads ? choice.load : choice.store,
                                          .bytes = bytes,
                                          .reg = reg,
                                          .rm = memory,
                                          .mask = is_masked ? X86_TAIL_MASK : 0,
                                          .zeroes = is_masked && loads});
}

void oar_x86_load(oar_x86_assembler *assembler, oar_dtype dtype, int lanes, int to,
                  oar_x86_operand from) {
  move_packed(assembler, /*loads=*/true, dtype, lanes, to, from);
  if (oar_dtype_size(dtype) < sizeof(float)) unpack(assembler, dtype, to, to);
}

void oar_x86_store(oar_x86_assembler *assembler, oar_dtype dtype, int lanes, oar_x86_operand to,
                   int from) {
  move_packed(assembler, /*loads=*/false, dtype, lanes, pack(assembler, dtype, from), to);
}

void oar_x86_broadcast(oar_x86_assembler *assembler, oar_dtype dtype, int to,
                       oar_x86_operand from) {
  int size = (int)oar_dtype_size(dtype);
  emit(assembler, (instruction){.opcode = moves_of_bytes(size).load, .reg = to, .rm = from});
  if (size < (int)sizeof(float)) unpack(assembler, dtype, to, to);
}

void oar_x86_stream(oar_x86_assembler *assembler, oar_x86_operand to, int from) {
  emit(assembler, (instruction){.opcode = X86_VMOVNTPS, .reg = from, .rm = to});
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static void emit_select(oar_x86_assembler *assembler, const oar_lane_op *op, int result,
                        const int *arguments) {
  static const instruction comparisons[] = {
      [OAR_IF_EQUAL] = {.opcode = X86_VCMPPS, .immediate = EQUAL},
      [OAR_IF_GREATER] = {.opcode = X86_VCMPPS, .immediate = GREATER},
      [OAR_IF_GREATER_EQUAL] = {.opcode = X86_VCMPPS, .immediate = GREATER_EQUAL},
      [OAR_IF_INT_EQUAL] = {.opcode = X86_VPCMPEQD},
      [OAR_IF_INT_GREATER] = {.opcode = X86_VPCMPGTD},
  };
  int condition = assembler->is_avx512 ? CONDITION_MASK : temporary(assembler);
  const instruction *comparison = &comparisons[op->immediate];
  const instruction compare =
      on_registers(comparison->opcode, condition, arguments[0], arguments[1]);
  emit(assembler, with_immediate(compare, comparison->immediate));

  instruction blend = on_registers(assembler->is_avx512 ? X86_VBLENDMPS : X86_VBLENDVPS, result,
                                   arguments[3], arguments[2]);
  blend.mask = condition;
  emit(assembler, with_immediate(blend, condition << 4));
}

// The instructions overwrite one of their three operands.
static void emit_multiply_add(oar_x86_assembler *assembler, int result, const int *arguments) {
  int a = arguments[0], b = arguments[1], c = arguments[2];
  if (result == a || result == b) {
    emit(assembler, on_registers(X86_VFMADD213PS, result, result == a ? b : a, c));
    return;
  }
  if (result != c) emit(assembler, on_registers(X86_VMOVUPS_LOAD, result, 0, c));
  emit(assembler, on_registers(X86_VFMADD231PS, result, a, b));
}

// The ops that are one instruction.
static const instruction plain_ops[] = {
    [OAR_LANE_ADD] = {.opcode = X86_VADDPS},
    [OAR_LANE_SUBTRACT] = {.opcode = X86_VSUBPS},
    [OAR_LANE_MULTIPLY] = {.opcode = X86_VMULPS},
    [OAR_LANE_DIVIDE] = {.opcode = X86_VDIVPS},
    [OAR_LANE_LESSER] = {.opcode = X86_VMINPS},
    [OAR_LANE_GREATER] = {.opcode = X86_VMAXPS},
    [OAR_LANE_SQRT] = {.opcode = X86_VSQRTPS},
    [OAR_LANE_FLOOR] = {.opcode = X86_VROUNDPS, .immediate = ROUND_DOWN},
    [OAR_LANE_ROUND] = {.opcode = X86_VROUNDPS, .immediate = ROUND_TO_NEAREST},
    [OAR_LANE_SCALE] = {.opcode = X86_VSCALEFPS},
    [OAR_LANE_INT_TO_FLOAT] = {.opcode = X86_VCVTDQ2PS},
    [OAR_LANE_INT_ADD] = {.opcode = X86_VPADDD},
    [OAR_LANE_INT_SUBTRACT] = {.opcode = X86_VPSUBD},
    [OAR_LANE_INT_MULTIPLY] = {.opcode = X86_VPMULLD},
    [OAR_LANE_INT_MINIMUM] = {.opcode = X86_VPMINSD},
    [OAR_LANE_INT_MAXIMUM] = {.opcode = X86_VPMAXSD},
    [OAR_LANE_AND] = {.opcode = X86_VANDPS},
    [OAR_LANE_OR] = {.opcode = X86_VORPS},
    [OAR_LANE_XOR] = {.opcode = X86_VXORPS},
    [OAR_LANE_SHIFT_LEFT] = {.opcode = X86_VPSLLVD},
    [OAR_LANE_SHIFT_RIGHT] = {.opcode = X86_VPSRLVD},
};

void oar_x86_compute(oar_x86_assembler *assembler, const oar_lane_op *op, int result,
                     const int *arguments) {
  if (op->opcode == OAR_LANE_SELECT) {
    emit_select(assembler, op, result, arguments);
  } else if (op->opcode == OAR_LANE_MULTIPLY_ADD) {
    emit_multiply_add(assembler, result, arguments);
  } else if (op->opcode == OAR_LANE_ROUND_TO_FLOAT16) {
    unpack(assembler, OAR_FLOAT16, result, pack(assembler, OAR_FLOAT16, arguments[0]));
  } else {
    const instruction *plain = &plain_ops[op->opcode];
    int last = op->argument_count - 1, first = last ? arguments[0] : 0;
    emit(assembler, with_immediate(on_registers(plain->opcode, result, first, arguments[last]),
                                   plain->immediate));
  }
}
