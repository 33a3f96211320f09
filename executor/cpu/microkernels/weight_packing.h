// Vector code for the `pack_weights` and `unpack_weights` of float32 convolutions (window.h).
#ifndef OARLOCK_EXECUTOR_CPU_MICROKERNELS_WEIGHT_PACKING_H_
#define OARLOCK_EXECUTOR_CPU_MICROKERNELS_WEIGHT_PACKING_H_

#include "executor/cpu/microkernels/isa.h"
#include "executor/cpu/microkernels/window.h"

#ifdef HAS_WIDE_FMA
void FOR_ISA(oar_pack_convolution_weights)(const oar_weight_layouts *weights);
void FOR_ISA(oar_unpack_convolution_weights)(const oar_weight_layouts *weights);
#endif

#endif  // OARLOCK_EXECUTOR_CPU_MICROKERNELS_WEIGHT_PACKING_H_
