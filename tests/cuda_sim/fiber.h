// Fibers: call stacks between which one host thread switches. They stand in for GPU threads.
#ifndef OARLOCK_TESTS_CUDA_SIM_FIBER_H_
#define OARLOCK_TESTS_CUDA_SIM_FIBER_H_

#include <stddef.h>

#if defined(__x86_64__) && !defined(SIM_PORTABLE_FIBERS)
#define SIM_REGISTER_SWITCH
typedef struct {
  void *stack_pointer;
} sim_fiber;
#else
#include <ucontext.h>
typedef ucontext_t sim_fiber;
#endif

enum { SIM_MAX_FIBERS = 1024 };

// Readies `fiber` to run `body`, which must never return, on the stack numbered `stack`.
void sim_fiber_prepare(sim_fiber *fiber, size_t stack, void (*body)(void));
// Saves the running fiber in `from`, and continues `to`.
void sim_fiber_switch(sim_fiber *from, sim_fiber *to);

#endif  // OARLOCK_TESTS_CUDA_SIM_FIBER_H_
