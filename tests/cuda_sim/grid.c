// Schedules a grid's threads on fibers. Blocks run one at a time. Each warp runs to its next
// barrier before the next warp starts, so that a missing barrier gives a wrong answer.
//
// A fiber runs one thread after another until a thread has to wait. Only then does the next thread
// get a fiber of its own, so a kernel that never waits runs as a plain loop.
#include "tests/cuda_sim/grid.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/arena.h"
#include "base/text.h"
#include "tests/cuda_sim/fiber.h"

enum { WARP_SIZE = 32, NAN_BYTE = 0xff };

// A thread that is waiting at a barrier, or in an exchange (a shuffle or a vote).
typedef struct {
  sim_fiber fiber;
  int line, source;
  unsigned mask;
  unsigned long long value, result;
} waiter;

// The launch that is running.
static struct {
  sim_grid grid;
  pthread_t host_thread;
  sim_fiber scheduler;
  unsigned size, warps;     // The number of threads and of warps in a block.
  bool reverse;             // Whether this block runs its last thread first.
  unsigned running;         // The running thread's number in its block.
  unsigned started, limit;  // A fiber starts threads until `started` reaches `limit`.
  int barrier_line;         // The line of the barrier at which threads wait, or 0.
  sim_index indices[SIM_MAX_FIBERS];
  waiter waiters[SIM_MAX_FIBERS];
  // For each warp, masks of its waiting lanes. A started lane that is in neither has returned.
  unsigned at_barrier[SIM_MAX_FIBERS / WARP_SIZE], at_exchange[SIM_MAX_FIBERS / WARP_SIZE];
} run;

static bool failed(void) { return run.grid.device->fault != CUDA_SUCCESS; }

static oar_phrase describe_thread(unsigned thread) {
  sim_index block = run.grid.state->block, index = run.indices[thread];
  return oar_phrasef("kernel %s, block (%u,%u,%u), thread (%u,%u,%u)", run.grid.kernel->name,
                     block.x, block.y, block.z, index.x, index.y, index.z);
}

static void fail(unsigned thread, CUresult result, int line, const char *problem) {
  sim_fault(run.grid.device, result, "%s, line %d: %s", describe_thread(thread).text, line,
            problem);
}

static void switch_to_thread(unsigned thread) {
  run.running = thread;
  run.grid.state->thread = run.indices[thread];
  run.grid.state->lane = thread % WARP_SIZE;
}

// Returns the value that `started` has once all of this warp's threads have been started.
static unsigned end_of(unsigned warp) {
  if (run.reverse) return run.size - warp * WARP_SIZE;
  return warp + 1 == run.warps ? run.size : (warp + 1) * WARP_SIZE;
}

// ---- On a thread's fiber ------------------------------------------------------------------------

static void abandon_fiber(void) {
  static sim_fiber abandoned;
  sim_fiber_switch(&abandoned, &run.scheduler);
}

static void run_threads(void) {
  const sim_kernel *kernel = run.grid.kernel;
  while (run.started < run.limit) {
    unsigned position = run.started++;
    switch_to_thread(run.reverse ? run.size - 1 - position : position);
    kernel->call(kernel->function, run.grid.arguments);
  }
  abandon_fiber();
}

static void wait_in(unsigned *lanes) {
  unsigned thread = run.running;
  lanes[thread / WARP_SIZE] |= 1u << thread % WARP_SIZE;
  run.limit = end_of(thread / WARP_SIZE);
  sim_fiber_switch(&run.waiters[thread].fiber, &run.scheduler);
}

static void barrier(int line) {
  if (run.barrier_line && run.barrier_line != line) {
    fail(run.running, CUDA_ERROR_LAUNCH_FAILED, line,
         oar_phrasef("divergent barrier: others wait at line %d", run.barrier_line).text);
  }
  run.barrier_line = line;
  wait_in(run.at_barrier);
}

static unsigned long long exchange(unsigned mask, unsigned long long value, int source, int line) {
  waiter *self = &run.waiters[run.running];
  if (!(mask >> run.running % WARP_SIZE & 1)) {
    fail(run.running, CUDA_ERROR_ILLEGAL_INSTRUCTION, line, "the mask leaves out the calling lane");
  }
  self->line = line;
  self->source = source;
  self->mask = mask;
  self->value = value;
  wait_in(run.at_exchange);
  return self->result;
}

static void trap(sim_trap cause, int line) {
  static const struct {
    CUresult result;
    const char *problem;
  } causes[] = {
      [SIM_MISALIGNED] = {CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access"},
      [SIM_OUT_OF_BOUNDS] = {CUDA_ERROR_ILLEGAL_ADDRESS, "index outside a shared or local array"},
      [SIM_TRAPPED] = {CUDA_ERROR_LAUNCH_FAILED, "trapped"},
  };
  fail(run.running, causes[cause].result, line, causes[cause].problem);
  abandon_fiber();
}

static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
static struct sigaction host_actions[OAR_COUNT(signals)];

static void restore_signals(void) {
  for (size_t i = 0; i < OAR_COUNT(signals); i++) sigaction(signals[i], &host_actions[i], NULL);
}

// Returning from this handler tries the instruction again. That is right in two cases: another host
// thread has crashed and should get its own handler, or the kernel has followed a pointer to valid
// memory that was not among its arguments, and so had not been opened.
static void on_signal(int number, siginfo_t *info, void *context) {
  (void)context;
  if (!pthread_equal(pthread_self(), run.host_thread)) {
    restore_signals();
    return;
  }
  oar_phrase where = describe_thread(run.running);
  if (number == SIGSEGV || number == SIGBUS) {
    if (sim_memory_open(run.grid.device, info->si_addr, 1, where.text)) return;
  } else {
    sim_fault(run.grid.device, CUDA_ERROR_LAUNCH_FAILED, "%s: %s", where.text,
              number == SIGFPE ? "undefined integer division" : "undefined behaviour");
  }
  abandon_fiber();
}

// ---- The scheduler ------------------------------------------------------------------------------

static void resume(unsigned warp, unsigned lanes) {
  while (lanes && !failed()) {
    unsigned lane = run.reverse ? WARP_SIZE - 1 - __builtin_clz(lanes) : __builtin_ctz(lanes);
    lanes &= ~(1u << lane);
    switch_to_thread(warp * WARP_SIZE + lane);
    sim_fiber_switch(&run.scheduler, &run.waiters[run.running].fiber);
  }
}

#define EACH_LANE(lane, lanes)               \
  for (unsigned lane##_rest = (lanes), lane; \
       lane##_rest && (lane = __builtin_ctz(lane##_rest), 1); lane##_rest &= lane##_rest - 1)

// Returns the lanes of an exchange that all its lanes have reached, or 0 if there is none. Lanes
// that have returned are not waited for.
static unsigned complete_exchange(unsigned warp) {
  const waiter *waiters = &run.waiters[(size_t)warp * WARP_SIZE];
  EACH_LANE(leader, run.at_exchange[warp]) {
    unsigned mask = waiters[leader].mask, members = mask & run.at_exchange[warp];
    bool complete = !(mask & run.at_barrier[warp]);
    EACH_LANE(lane, members) {
      complete &= waiters[lane].mask == mask && waiters[lane].line == waiters[leader].line;
    }
    if (complete) return members;
  }
  return 0;
}

// Gives each lane of a complete exchange its result.
static void deliver(unsigned warp, unsigned members) {
  waiter *waiters = &run.waiters[(size_t)warp * WARP_SIZE];
  unsigned votes = 0;
  EACH_LANE(lane, members) {
    if (waiters[lane].value) votes |= 1u << lane;
  }
  EACH_LANE(lane, members) {
    int source = waiters[lane].source;
    if (source == SIM_VOTE) {
      waiters[lane].result = votes;
    } else if ((unsigned)source < WARP_SIZE && members >> source & 1) {
      waiters[lane].result = waiters[source].value;
    } else {
      fail(warp * WARP_SIZE + lane, CUDA_ERROR_LAUNCH_FAILED, waiters[lane].line,
           oar_phrasef("divergent shuffle: lane %d takes no part", source).text);
    }
  }
}

// Runs the warp until each lane is at a barrier or has returned.
static void run_shuffles(unsigned warp) {
  while (run.at_exchange[warp] && !failed()) {
    unsigned members = complete_exchange(warp);
    if (!members) {
      unsigned thread = warp * WARP_SIZE + __builtin_ctz(run.at_exchange[warp]);
      fail(thread, CUDA_ERROR_LAUNCH_FAILED, run.waiters[thread].line,
           "divergent shuffle: lanes in its mask wait elsewhere");
      return;
    }
    deliver(warp, members);
    run.at_exchange[warp] &= ~members;
    resume(warp, members);
  }
}

static void start_warp(unsigned warp) {
  if (run.started) run.limit = end_of(warp);
  while (run.started < end_of(warp) && !failed()) {
    static sim_fiber fresh;
    sim_fiber_prepare(&fresh, run.started, run_threads);
    sim_fiber_switch(&run.scheduler, &fresh);
  }
}

static unsigned warp_at(unsigned position) {
  return run.reverse ? run.warps - 1 - position : position;
}

static void run_block(void) {
  for (size_t i = 0; i < run.grid.shared_count; i++) {
    memset(run.grid.shared[i].start, NAN_BYTE, run.grid.shared[i].size);
  }
  run.started = 0;
  run.limit = run.size;
  run.barrier_line = 0;
  for (unsigned i = 0; i < run.warps; i++) {
    start_warp(warp_at(i));
    run_shuffles(warp_at(i));
  }
  while (run.barrier_line && !failed()) {
    run.barrier_line = 0;
    for (unsigned i = 0; i < run.warps; i++) {
      unsigned warp = warp_at(i), released = run.at_barrier[warp];
      run.at_barrier[warp] = 0;
      resume(warp, released);
      run_shuffles(warp);
    }
  }
}

static sim_index index_of(size_t number, sim_index size) {
  return (sim_index){number % size.x, number / size.x % size.y, number / size.x / size.y};
}

// Returns the block to run at `position`. Blocks go backward, forward, or scattered by a prime that
// is larger than any dimension of a grid.
static size_t block_at(size_t position, size_t count, size_t order) {
  if (order % 3 == 0) return count - 1 - position;
  if (order % 3 == 1) return position;
  return (size_t)(((unsigned __int128)position * 2654435761u + count / 2) % count);
}

void sim_grid_run(const sim_grid *grid) {
  run.grid = *grid;
  run.host_thread = pthread_self();
  run.size = grid->block_size.x * grid->block_size.y * grid->block_size.z;
  run.warps = (run.size + WARP_SIZE - 1) / WARP_SIZE;
  for (unsigned i = 0; i < run.size; i++) run.indices[i] = index_of(i, grid->block_size);
  memset(run.at_barrier, 0, sizeof run.at_barrier);
  memset(run.at_exchange, 0, sizeof run.at_exchange);
  *grid->state = (sim_thread_state){.block_size = grid->block_size,
                                    .grid_size = grid->grid_size,
                                    .barrier = barrier,
                                    .exchange = exchange,
                                    .trap = trap};

  // The host's own handlers are back in describe_thread whenever no kernel runs.
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER};
  for (size_t i = 0; i < OAR_COUNT(signals); i++) sigaction(signals[i], &action, &host_actions[i]);
  size_t count = (size_t)grid->grid_size.x * grid->grid_size.y * grid->grid_size.z;
  for (size_t position = 0; position < count && !failed(); position++) {
    size_t block = block_at(position, count, grid->order);
    grid->state->block = index_of(block, grid->grid_size);
    run.reverse = (block + grid->order) % 2 == 0;
    run_block();
  }
  restore_signals();
}
