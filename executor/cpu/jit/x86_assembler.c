// Every displacement and jump has 32 bits. That costs a few bytes, and saves both a second pass and
// the scaling that EVEX gives to short displacements.
#include "executor/cpu/jit/x86_assembler.h"

enum { REX_W = 0x48 };

static void put(oar_x86_assembler *assembler, int value) {
  oar_text_append(&assembler->code, &(uint8_t){(uint8_t)value}, 1);
}

static void put32(oar_x86_assembler *assembler, int64_t value) {
  oar_text_append(&assembler->code, &(int32_t){(int32_t)value}, sizeof(int32_t));
}

#define PUT_BYTES(assembler, bytes) oar_text_append(&(assembler)->code, bytes, sizeof(bytes) - 1)

// Puts a displacement that ends its instruction, and leads from there to an offset in the code.
static void put_distance_to(oar_x86_assembler *assembler, int64_t target) {
  put32(assembler, target - (int64_t)(assembler->code.size + sizeof(int32_t)));
}

// Puts the ModR/M byte, and any SIB byte and displacement.
static void put_operands(oar_x86_assembler *assembler, int reg, oar_x86_operand rm) {
  enum { DISPLACED = 2 << 6, DIRECT = 3 << 6, HAS_SIB = 4, RIP_RELATIVE = 5 };
  int field = (reg & 7) << 3;
  switch (rm.kind) {
    case X86_REGISTER: put(assembler, DIRECT | field | (rm.base & 7)); break;
    case X86_MEMORY:
      put(assembler, DISPLACED | field | (rm.scale ? HAS_SIB : rm.base));
      if (rm.scale) put(assembler, __builtin_ctz((unsigned)rm.scale) << 6 | X86_RCX << 3 | rm.base);
      put32(assembler, rm.offset);
      break;
    case X86_CODE:
      put(assembler, field | RIP_RELATIVE);
      put_distance_to(assembler, rm.offset);
      break;
  }
}

// ---- Vector instructions ------------------------------------------------------------------------

// The prefixes hold the high bits of register numbers inverted.
static int inverted_bit(int number, int bit) { return ~number >> bit & 1; }

void oar_x86_vector(oar_x86_assembler *assembler, oar_x86_vector_instruction instruction) {
  int opcode = (int)instruction.opcode, reg = instruction.reg, base = instruction.rm.base;
  int prefix = opcode >> 8 & 3, map = opcode >> 10 & 3, w = opcode >> 12 & 1;
  int length = instruction.bytes / 32;
  int rxb = inverted_bit(reg, 3) << 7 | inverted_bit(base, 4) << 6 | inverted_bit(base, 3) << 5;
  int w_vvvv = w << 7 | (~instruction.vvvv & 15) << 3;
  if (assembler->is_avx512) {
    put(assembler, 0x62);
    put(assembler, rxb | inverted_bit(reg, 4) << 4 | map);
    put(assembler, w_vvvv | 1 << 2 | prefix);
    put(assembler, instruction.zeroes << 7 | length << 5 | inverted_bit(instruction.vvvv, 4) << 3 |
                       instruction.mask);
  } else {
    put(assembler, 0xc4);
    put(assembler, rxb | map);
    put(assembler, w_vvvv | length << 2 | prefix);
  }
  put(assembler, opcode);
  put_operands(assembler, reg, instruction.rm);
  if (map << 10 == X86_0F3A || opcode == X86_VCMPPS) put(assembler, instruction.immediate);
}

void oar_x86_mask_of_count(oar_x86_assembler *assembler, int mask) {
  PUT_BYTES(assembler, "\x41\xb8\xff\xff\xff\xff");  // mov r8d, -1
  PUT_BYTES(assembler, "\xc4\xc2\x78\xf5\xc0");      // bzhi eax, r8d, eax
  PUT_BYTES(assembler, "\xc5\xf8\x92");              // kmovw mask, eax
  put_operands(assembler, mask, oar_x86_register(X86_RAX));
}

// ---- Scalar instructions ------------------------------------------------------------------------

void oar_x86_scalar(oar_x86_assembler *assembler, oar_x86_scalar_opcode opcode, int reg,
                    oar_x86_operand rm) {
  put(assembler, REX_W);
  put(assembler, (int)opcode);
  put_operands(assembler, reg, rm);
}

void oar_x86_add(oar_x86_assembler *assembler, int reg, int32_t constant) {
  put(assembler, REX_W);
  put(assembler, 0x81);
  put_operands(assembler, 0, oar_x86_register(reg));
  put32(assembler, constant);
}

void oar_x86_prefetch(oar_x86_assembler *assembler, oar_x86_operand memory) {
  enum { T1 = 2 };
  PUT_BYTES(assembler, "\x0f\x18");
  put_operands(assembler, T1, memory);
}

void oar_x86_jump_back(oar_x86_assembler *assembler, oar_x86_condition condition, size_t target) {
  put(assembler, 0x0f);
  put(assembler, 0x80 | (int)condition);
  put_distance_to(assembler, (int64_t)target);
}

size_t oar_x86_jump_ahead(oar_x86_assembler *assembler, oar_x86_condition condition) {
  oar_x86_jump_back(assembler, condition, 0);
  return assembler->code.size;
}

void oar_x86_land(oar_x86_assembler *assembler, size_t jump) {
  if (assembler->code.failed) return;
  int32_t distance = (int32_t)(assembler->code.size - jump);
  memcpy(assembler->code.data + jump - sizeof distance, &distance, sizeof distance);
}

void oar_x86_enter(oar_x86_assembler *assembler) {
  PUT_BYTES(assembler, "\xf3\x0f\x1e\xfa");  // endbr64
}

void oar_x86_return(oar_x86_assembler *assembler) {
  PUT_BYTES(assembler, "\xc5\xf8\x77\xc3");  // vzeroupper; ret
}
