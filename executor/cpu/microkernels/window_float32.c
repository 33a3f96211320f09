// The convolution and pooling microkernels for float32. window_template.h explains these macros.
#include "executor/cpu/microkernels/weight_packing.h"

#ifdef HAS_WIDE_FMA
#define PACK_WEIGHTS FOR_ISA(oar_pack_convolution_weights)
#define UNPACK_WEIGHTS FOR_ISA(oar_unpack_convolution_weights)
#endif
#define TYPE float
#define LANE_INTEGER int32_t
#define FUSED_MULTIPLY_ADD fmadd_ps
#define TABLE oar_float32_window_microkernels
#include "executor/cpu/microkernels/window_template.h"
