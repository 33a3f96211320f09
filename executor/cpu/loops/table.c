#include "executor/cpu/loops/isa.h"

#define QUOTE(name) #name
#define EXPAND_AND_QUOTE(name) QUOTE(name)

const oar_loops FOR_ISA(oar_loops) = {
    .name = EXPAND_AND_QUOTE(OAR_ISA),
    .simd_width = VECTOR_BYTES / sizeof(float),
    .typed = &FOR_ISA(oar_typed_loops),
    .cumulative = &FOR_ISA(oar_cumulative_loops),
    .random_bits = FOR_ISA(oar_random_bits),
    .stream = FOR_ISA(oar_stream),
    .weigh_keys = FOR_ISA(oar_weigh_keys),
    .windows = {&FOR_ISA(oar_float32_window_loops), &FOR_ISA(oar_float64_window_loops)},
#ifdef HAS_MULTIPLY
    .multiply = FOR_ISA(oar_multiply),
#endif
};
