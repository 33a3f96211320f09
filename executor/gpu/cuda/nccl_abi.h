// The part of NCCL's interface that Oarlock uses, which has not changed since NCCL 2.14. NCCL does
// not come with the CUDA toolkit, so the build cannot count on nccl.h. On a machine that has that
// header, a test compares these declarations with it.
#ifndef OARLOCK_EXECUTOR_GPU_CUDA_NCCL_ABI_H_
#define OARLOCK_EXECUTOR_GPU_CUDA_NCCL_ABI_H_

#include <cuda.h>

#include "oarlock.h"

typedef struct ncclComm *oar_nccl_comm;

typedef struct {
  char bytes[OAR_NCCL_ID_BYTES];
} oar_nccl_id;

// The first fields of ncclConfig_t. NCCL sees from the size and the version that the later fields
// are absent, and gives them their defaults.
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking;
} oar_nccl_config;
#define OAR_NCCL_NON_BLOCKING \
  { .size = sizeof(oar_nccl_config), .magic = 0xcafebeef, .version = 21400, .blocking = 0 }

// The values of ncclResult_t, ncclRedOp_t and ncclDataType_t that Oarlock uses.
enum { OAR_NCCL_SUCCESS = 0, OAR_NCCL_IN_PROGRESS = 7 };
enum { OAR_NCCL_SUM = 0 };
enum {
  OAR_NCCL_UINT8 = 1,
  OAR_NCCL_INT32 = 2,
  OAR_NCCL_INT64 = 4,
  OAR_NCCL_FLOAT32 = 7,
  OAR_NCCL_FLOAT64 = 8,
};

// Each call is X(result, name, parameters).
// clang-format off
#define OAR_NCCL_CALLS(X)                                                                         \
  X(int, ncclGetUniqueId, (oar_nccl_id *id))                                                      \
  X(int, ncclCommInitRankConfig,                                                                  \
    (oar_nccl_comm *comm, int size, oar_nccl_id id, int rank, oar_nccl_config *config))           \
  X(int, ncclCommGetAsyncError, (oar_nccl_comm comm, int *state))                                 \
  X(int, ncclAllReduce, (const void *terms, void *sums, size_t count, int type, int operation,    \
                         oar_nccl_comm comm, CUstream stream))                                    \
  X(int, ncclCommFinalize, (oar_nccl_comm comm))                                                  \
  X(int, ncclCommDestroy, (oar_nccl_comm comm))                                                   \
  X(int, ncclCommAbort, (oar_nccl_comm comm))                                                     \
  X(int, ncclGetVersion, (int *version))                                                          \
  X(const char *, ncclGetErrorString, (int result))                                               \
  X(const char *, ncclGetLastError, (oar_nccl_comm comm))
// clang-format on

#endif  // OARLOCK_EXECUTOR_GPU_CUDA_NCCL_ABI_H_
