// Elementwise maps and casts as ops of a lane program. Each gives the same bits as its microkernel,
// except that it may give another NaN.
#ifndef OARLOCK_EXECUTOR_CPU_JIT_LANE_MAPS_H_
#define OARLOCK_EXECUTOR_CPU_JIT_LANE_MAPS_H_

#include "executor/cpu/jit/lane_program.h"
#include "ops/primitive/scalar_maps.h"

// These say what a lane can do. A map's `dtype` is that of its last argument.
bool oar_fits_lane(oar_dtype dtype);
bool oar_has_lane_map(oar_map map, oar_dtype dtype);
bool oar_has_lane_cast(oar_dtype from, oar_dtype to);

// These take indices of ops, and return that of the result.
int oar_add_lane_map(oar_lane_program *program, oar_map map, oar_dtype dtype,
                     const int arguments[static 3]);
int oar_add_lane_cast(oar_lane_program *program, oar_dtype from, oar_dtype to, int argument);

#endif  // OARLOCK_EXECUTOR_CPU_JIT_LANE_MAPS_H_
