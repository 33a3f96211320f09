// Encodes the x86-64 instructions that the JIT compiler needs, as in volume 2 of Intel's Software
// Developer's Manual.
#ifndef OARLOCK_EXECUTOR_CPU_JIT_X86_ASSEMBLER_H_
#define OARLOCK_EXECUTOR_CPU_JIT_X86_ASSEMBLER_H_

#include "base/text.h"

typedef struct {
  oar_text code;
  bool is_avx512;  // Vector instructions get an EVEX prefix, and otherwise a VEX prefix.
} oar_x86_assembler;

// The general registers that are in use, by their numbers.
enum { X86_RAX = 0, X86_RCX = 1, X86_RDX = 2, X86_RSI = 6, X86_RDI = 7 };

typedef enum {
  X86_REGISTER,  // The register `base`.
  X86_MEMORY,    // The memory at base + rcx * scale + offset. A scale of 0 leaves out rcx.
  X86_CODE,      // The memory at `offset` in the code.
} oar_x86_operand_kind;

// An instruction's r/m operand.
typedef struct {
  oar_x86_operand_kind kind;
  int base, scale;
  int32_t offset;
} oar_x86_operand;

static inline oar_x86_operand oar_x86_register(int number) {
  return (oar_x86_operand){.kind = X86_REGISTER, .base = number};
}

static inline oar_x86_operand oar_x86_memory(int base, int scale, size_t offset) {
  return (oar_x86_operand){
      .kind = X86_MEMORY, .base = base, .scale = scale, .offset = (int32_t)offset};
}

// ---- Vector instructions ------------------------------------------------------------------------

// An opcode, with its mandatory prefix, its opcode map and its W bit.
enum { X86_66 = 1 << 8, X86_F3 = 2 << 8, X86_F2 = 3 << 8 };
enum { X86_0F = 1 << 10, X86_0F38 = 2 << 10, X86_0F3A = 3 << 10, X86_W1 = 1 << 12 };

typedef enum {
  X86_VMOVUPS_LOAD = X86_0F | 0x10,
  X86_VMOVUPS_STORE = X86_0F | 0x11,
  X86_VMOVNTPS = X86_0F | 0x2b,
  X86_VBROADCASTSS = X86_66 | X86_0F38 | 0x18,
  X86_VPBROADCASTB = X86_66 | X86_0F38 | 0x78,
  X86_VPBROADCASTW = X86_66 | X86_0F38 | 0x79,
  X86_VPMOVZXBD = X86_66 | X86_0F38 | 0x31,
  X86_VPMOVZXWD = X86_66 | X86_0F38 | 0x33,
  X86_VCVTPH2PS = X86_66 | X86_0F38 | 0x13,
  X86_VCVTPS2PH = X86_66 | X86_0F3A | 0x1d,
  X86_VCVTDQ2PS = X86_0F | 0x5b,
  X86_VSQRTPS = X86_0F | 0x51,
  X86_VANDPS = X86_0F | 0x54,
  X86_VORPS = X86_0F | 0x56,
  X86_VXORPS = X86_0F | 0x57,
  X86_VADDPS = X86_0F | 0x58,
  X86_VMULPS = X86_0F | 0x59,
  X86_VSUBPS = X86_0F | 0x5c,
  X86_VMINPS = X86_0F | 0x5d,
  X86_VDIVPS = X86_0F | 0x5e,
  X86_VMAXPS = X86_0F | 0x5f,
  X86_VFMADD213PS = X86_66 | X86_0F38 | 0xa8,
  X86_VFMADD231PS = X86_66 | X86_0F38 | 0xb8,
  X86_VROUNDPS = X86_66 | X86_0F3A | 0x08,  // AVX-512 calls it vrndscaleps.
  X86_VPADDD = X86_66 | X86_0F | 0xfe,
  X86_VPSUBD = X86_66 | X86_0F | 0xfa,
  X86_VPMULLD = X86_66 | X86_0F38 | 0x40,
  X86_VPMINSD = X86_66 | X86_0F38 | 0x39,
  X86_VPMAXSD = X86_66 | X86_0F38 | 0x3d,
  X86_VPSLLVD = X86_66 | X86_0F38 | 0x47,
  X86_VPSRLVD = X86_66 | X86_0F38 | 0x45,
  // A comparison writes a vector register in AVX2, and a mask register in AVX-512.
  X86_VCMPPS = X86_0F | 0xc2,
  X86_VPCMPEQD = X86_66 | X86_0F | 0x76,
  X86_VPCMPGTD = X86_66 | X86_0F | 0x66,

  // These are for AVX2 only.
  X86_VBLENDVPS = X86_66 | X86_0F3A | 0x4a,
  X86_VEXTRACTF128 = X86_66 | X86_0F3A | 0x19,
  X86_VPACKUSDW = X86_66 | X86_0F38 | 0x2b,
  X86_VPACKUSWB = X86_66 | X86_0F | 0x67,
  X86_VPEXTRB = X86_66 | X86_0F3A | 0x14,
  X86_VPEXTRW = X86_66 | X86_0F3A | 0x15,
  X86_VMOVD_STORE = X86_66 | X86_0F | 0x7e,
  X86_VMOVQ_LOAD = X86_F3 | X86_0F | 0x7e,
  X86_VMOVQ_STORE = X86_66 | X86_0F | 0xd6,

  // These are for AVX-512 only.
  X86_VBLENDMPS = X86_66 | X86_0F38 | 0x65,
  X86_VSCALEFPS = X86_66 | X86_0F38 | 0x2c,
  X86_VPMOVDB = X86_F3 | X86_0F38 | 0x31,
  X86_VPMOVDW = X86_F3 | X86_0F38 | 0x33,
  X86_VMOVDQU8_LOAD = X86_F2 | X86_0F | 0x6f,
  X86_VMOVDQU8_STORE = X86_F2 | X86_0F | 0x7f,
  X86_VMOVDQU16_LOAD = X86_F2 | X86_0F | X86_W1 | 0x6f,
  X86_VMOVDQU16_STORE = X86_F2 | X86_0F | X86_W1 | 0x7f,
} oar_x86_vector_opcode;

typedef struct {
  oar_x86_vector_opcode opcode;
  int bytes;      // The length of its vectors, of which up to 16 means 16.
  int reg, vvvv;  // Register numbers, by the fields that hold them. An unused `vvvv` is 0.
  oar_x86_operand rm;
  int mask;           // AVX-512's mask register, or 0 for none.
  bool zeroes;        // Whether the lanes that the mask leaves out become 0.
  uint8_t immediate;  // Encoded if the opcode takes one.
} oar_x86_vector_instruction;

void oar_x86_vector(oar_x86_assembler *assembler, oar_x86_vector_instruction instruction);

// Sets a mask register to as many ones as rax says, which is under 32. This overwrites rax and r8.
void oar_x86_mask_of_count(oar_x86_assembler *assembler, int mask);

// ---- Scalar instructions ------------------------------------------------------------------------

// The opcodes of 64-bit instructions on a register and an r/m operand. All but the last write the
// register, or only the flags.
typedef enum {
  X86_MOV = 0x8b,
  X86_LEA = 0x8d,
  X86_SUB = 0x2b,
  X86_XOR = 0x33,
  X86_CMP = 0x3b,
  X86_ADD_TO_MEMORY = 0x01,
} oar_x86_scalar_opcode;

void oar_x86_scalar(oar_x86_assembler *assembler, oar_x86_scalar_opcode opcode, int reg,
                    oar_x86_operand rm);

// Adds a constant to a register, and sets the flags.
void oar_x86_add(oar_x86_assembler *assembler, int reg, int32_t constant);

// Prefetches into the L2 cache.
void oar_x86_prefetch(oar_x86_assembler *assembler, oar_x86_operand memory);

typedef enum { X86_IF_LESS_EQUAL = 0xe, X86_IF_GREATER = 0xf } oar_x86_condition;

// Jumps to an earlier offset in the code.
void oar_x86_jump_back(oar_x86_assembler *assembler, oar_x86_condition condition, size_t target);

// Jumps to wherever oar_x86_land() is later called with the result.
size_t oar_x86_jump_ahead(oar_x86_assembler *assembler, oar_x86_condition condition);
void oar_x86_land(oar_x86_assembler *assembler, size_t jump);

// These start and end a function that may be called through a pointer from C.
void oar_x86_enter(oar_x86_assembler *assembler);
void oar_x86_return(oar_x86_assembler *assembler);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_X86_ASSEMBLER_H_
