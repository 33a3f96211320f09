// What a compiled module and the simulated driver share. It is C, and also the start of the
// kernels' prelude, so it includes nothing.
#ifndef OARLOCK_TESTS_CUDA_SIM_ABI_H_
#define OARLOCK_TESTS_CUDA_SIM_ABI_H_

typedef struct {
  unsigned x, y, z;
} sim_index;

enum { SIM_VOTE = -1 };
typedef enum { SIM_MISALIGNED, SIM_OUT_OF_BOUNDS, SIM_TRAPPED } sim_trap;

// A module exports one, as `sim_thread`, and the driver keeps it describing the running thread.
typedef struct {
  sim_index thread, block, block_size, grid_size;
  unsigned lane;
  void (*barrier)(int line);
  // Waits for the lanes in `mask`. Gives lane `source`'s value or, for SIM_VOTE, a bit for each
  // lane whose value is not 0.
  unsigned long long (*exchange)(unsigned mask, unsigned long long value, int source, int line);
  void (*trap)(sim_trap cause, int line);
} sim_thread_state;

typedef struct {
  unsigned size;  // 0 ends a list.
  unsigned is_pointer;
} sim_parameter;

// A module exports a list of these, as `sim_kernels`. One with no name ends it.
typedef struct {
  const char *name;
  void (*function)(void);
  void (*call)(void (*function)(void), void *const *arguments);
  const sim_parameter *parameters;
  unsigned max_threads;
} sim_kernel;

#endif  // OARLOCK_TESTS_CUDA_SIM_ABI_H_
