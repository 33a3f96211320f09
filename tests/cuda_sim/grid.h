// Runs the threads of one kernel launch.
#ifndef OARLOCK_TESTS_CUDA_SIM_GRID_H_
#define OARLOCK_TESTS_CUDA_SIM_GRID_H_

#include "tests/cuda_sim/abi.h"
#include "tests/cuda_sim/driver.h"

typedef struct {
  char *start;
  size_t size;
} sim_span;

typedef struct {
  sim_device *device;
  const sim_kernel *kernel;
  sim_thread_state *state;  // The module's.
  sim_index grid_size, block_size;
  void *const *arguments;
  const sim_span *shared;
  size_t shared_count;
  size_t order;  // Picks the order of the blocks, and of the warps in each.
} sim_grid;

// Faults the device if a thread goes wrong.
void sim_grid_run(const sim_grid *grid);

#endif  // OARLOCK_TESTS_CUDA_SIM_GRID_H_
