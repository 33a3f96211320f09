// Fragments of device code for scalar work: constants, casts, maps and the offsets of views. Each
// result lasts as long as the emitter.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_EXPRESSIONS_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_EXPRESSIONS_H_

#include "executor/gpu/codegen/emitter.h"

// Returns a constant with exactly the bits of `*element`, NaNs and infinities included.
const char *oar_gpu_literal(oar_gpu_emitter *e, oar_dtype dtype, const void *element);

// Returns an expression that converts `value` as the `cast` op does.
const char *oar_gpu_cast_expression(oar_gpu_emitter *e, const char *value, oar_dtype from,
                                    oar_dtype to);

// Returns the name of the function in kernels/scalar_functions.cu that applies `map` to `dtype`.
const char *oar_gpu_map_function(oar_gpu_emitter *e, oar_map map, oar_dtype dtype);

// Returns an expression for oar_view_locate(view, index): the offset of a view's element in its
// buffer. `index` is an expression of type I.
const char *oar_gpu_offset_expression(oar_gpu_emitter *e, const oar_view *view, const char *index);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_EXPRESSIONS_H_
