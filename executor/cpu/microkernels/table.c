// Collects one instruction set's microkernels in its table, such as oar_microkernels_avx2.
#include "executor/cpu/microkernels/isa.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const oar_microkernels FOR_ISA(oar_microkernels) = {
    .name = EXPAND_AND_QUOTE(OAR_ISA),
    .simd_width = VECTOR_BYTES / sizeof(float),
    .typed = &FOR_ISA(oar_typed_microkernels),
    .cumulative = &FOR_ISA(oar_cumulative_microkernels),
    .random_bits = FOR_ISA(oar_random_bits),
    .streaming_copy = FOR_ISA(oar_streaming_copy),
#ifdef HAS_WIDE_FMA
    .gemm = FOR_ISA(oar_gemm),
    .pack_gemm_right = FOR_ISA(oar_pack_gemm_right),
#endif
    .attention = &FOR_ISA(oar_attention_microkernels),
    .dropout_mask = FOR_ISA(oar_dropout_mask),
    .window_float32 = &FOR_ISA(oar_float32_window_microkernels),
    .window_float64 = &FOR_ISA(oar_float64_window_microkernels),
};
