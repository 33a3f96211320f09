// What the code generator needs to know about a vendor's libraries. The hardware itself is
// described by the plan's oar_target.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_VENDOR_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_VENDOR_H_

#include <stdint.h>

typedef struct {
  // The largest size, leading dimension or batch count that the BLAS library accepts.
  int64_t max_blas_size;

  // What a listing of launches calls the BLAS library, the library of collectives, and a recorded
  // sequence of launches.
  const char *blas_name;
  const char *collectives_name;
  const char *graph_name;
} oar_gpu_vendor;

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_VENDOR_H_
