// The convolution and pooling microkernels for float64. window_template.h explains these macros.
#define TYPE double
#define LANE_INTEGER int64_t
#define FUSED_MULTIPLY_ADD fmadd_pd
#define TABLE oar_float64_window_microkernels
#include "executor/cpu/microkernels/window_template.h"
