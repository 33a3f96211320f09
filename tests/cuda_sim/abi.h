// The interface between a compiled module and the simulated driver. This header is C, and is also
// the start of the kernels' prelude, so it includes nothing.
#ifndef OARLOCK_TESTS_CUDA_SIM_ABI_H_
#define OARLOCK_TESTS_CUDA_SIM_ABI_H_

typedef struct {
  unsigned x, y, z;
} sim_index;

// The `source` of an exchange that is a warp vote rather than a shuffle.
enum { SIM_VOTE = -1 };
// Why a thread was stopped.
typedef enum { SIM_MISALIGNED, SIM_OUT_OF_BOUNDS, SIM_TRAPPED } sim_trap;

// Describes the GPU thread that is running. Each module exports one as `sim_thread`, which the
// driver updates whenever it switches threads. `line` is the caller's line in the kernel's source.
typedef struct {
  sim_index thread, block, block_size, grid_size;
  unsigned lane;
  void (*barrier)(int line);
  // A shuffle or a vote, which waits for the lanes in `mask`. It returns the value of the lane
  // `source` or, for SIM_VOTE, a bit for each lane whose value is not 0.
  unsigned long long (*exchange)(unsigned mask, unsigned long long value, int source, int line);
  void (*trap)(sim_trap cause, int line);
} sim_thread_state;

typedef struct {
  unsigned size;  // The size in bytes. A size of 0 ends a list of parameters.
  unsigned is_pointer;
} sim_parameter;

// A kernel. Each module exports a list of these as `sim_kernels`, which ends with a NULL name.
typedef struct {
  const char *name;
  void (*function)(void);
  // Calls `function` with the values that `arguments` point to.
  void (*call)(void (*function)(void), void *const *arguments);
  const sim_parameter *parameters;
  unsigned max_threads;
} sim_kernel;

#endif  // OARLOCK_TESTS_CUDA_SIM_ABI_H_
