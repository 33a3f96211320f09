// Runs the threads of one kernel launch.
#ifndef OARLOCK_TESTS_CUDA_SIM_GRID_H_
#define OARLOCK_TESTS_CUDA_SIM_GRID_H_

#include "tests/cuda_sim/abi.h"
#include "tests/cuda_sim/driver.h"

// The memory of one __shared__ variable.
typedef struct {
  char *start;
  size_t size;
} sim_span;

typedef struct {
  sim_device *device;
  const sim_kernel *kernel;
  sim_thread_state *state;  // The `sim_thread` of the kernel's module.
  sim_index grid_size, block_size;
  void *const *arguments;
  const sim_span *shared;
  size_t shared_count;
  size_t order;  // A counter that picks the order of the blocks, and of the warps in each.
} sim_grid;

// Runs every thread of the grid. If one goes wrong, it poisons the device's context and stops.
void sim_grid_run(const sim_grid *grid);

#endif  // OARLOCK_TESTS_CUDA_SIM_GRID_H_
