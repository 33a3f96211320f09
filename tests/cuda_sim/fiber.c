// Implements fibers. On x86-64 a switch saves only the callee-saved registers, which is far faster
// than the swapcontext() that other processors use.
#include "tests/cuda_sim/fiber.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { STACK_SIZE = 512 << 10, GUARD = 64 << 10 };

static char *stack_bottom(size_t stack) {
  static char *stacks[SIM_MAX_FIBERS];
  if (stacks[stack]) return stacks[stack];
  char *mapping = mmap(NULL, GUARD + STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, GUARD, PROT_NONE)) {
    perror("cuda-sim: cannot map a stack");
    abort();
  }
  stacks[stack] = mapping + GUARD;
  return stacks[stack];
}

#ifdef SIM_REGISTER_SWITCH

enum { SAVED_REGISTERS = 6 };

// The switch ends with a jump, because a return to another stack is always mispredicted.
__asm__(
    ".pushsection .text\n"
    ".globl sim_fiber_switch\n"
    ".hidden sim_fiber_switch\n"
    ".type sim_fiber_switch, @function\n"
    "sim_fiber_switch:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, (%rdi)\n"
    "  mov (%rsi), %rsp\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  pop %rax; jmp *%rax\n"
    ".popsection\n");

void sim_fiber_prepare(sim_fiber *fiber, size_t stack, void (*body)(void)) {
  // The tops of the stacks are staggered, so that they do not compete for the same cache sets.
  void (**top)(void) = (void (**)(void))(stack_bottom(stack) + STACK_SIZE - stack % 64 * 320);
  top[-1] = NULL;  // Where `body` would return to.
  top[-2] = body;
  fiber->stack_pointer = (void *)(top - 2 - SAVED_REGISTERS);
}

#else

void sim_fiber_prepare(sim_fiber *fiber, size_t stack, void (*body)(void)) {
  getcontext(fiber);
  fiber->uc_stack = (stack_t){.ss_sp = stack_bottom(stack), .ss_size = STACK_SIZE};
  fiber->uc_link = NULL;
  makecontext(fiber, body, 0);
}

void sim_fiber_switch(sim_fiber *from, sim_fiber *to) { swapcontext(from, to); }

#endif
