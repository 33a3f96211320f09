// The convolution and pooling microkernels for float32. window_template.h explains these macros.
#define TYPE float
#define LANE_INTEGER int32_t
#define FUSED_MULTIPLY_ADD fmadd_ps
#define TABLE oar_float32_window_microkernels
#include "executor/cpu/microkernels/window_template.h"
