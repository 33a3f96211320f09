// The inside of the simulated driver, for its own files and for the stand-ins built on it.
//
// One lock guards everything. Calls only queue work, which runs on the thread that waits for it.
// Handles are never freed, so that one used after its destruction is recognised.
#ifndef OARLOCK_TESTS_CUDA_SIM_DRIVER_H_
#define OARLOCK_TESTS_CUDA_SIM_DRIVER_H_

#include <stddef.h>

#include "executor/gpu/cuda/libraries.h"

// ---- Devices, calls and handles -----------------------------------------------------------------

// A device is also its own primary context.
typedef struct CUctx_st {
  int ordinal, references;
  size_t memory_used;
  CUresult fault;  // Lasts until the context is released.
} sim_device;

typedef struct {
  int devices, architecture;
  size_t memory, seed;
} sim_settings;
extern sim_settings sim_config;

// What a call needs. Each includes those before it.
typedef enum { SIM_NOTHING, SIM_INIT, SIM_CONTEXT, SIM_NO_CAPTURE } sim_requirement;

#define SIM_TRY(call)              \
  do {                             \
    CUresult failure_ = (call);    \
    if (failure_) return failure_; \
  } while (0)

// Holds the lock until the end of the scope, and declares `entered`, the result of the checks.
#define SIM_LOCK(requirement) \
  CUresult entered __attribute__((cleanup(sim_leave))) = sim_enter(__func__, requirement)
// Opens a function of the driver API.
#define SIM_CALL(requirement) \
  SIM_LOCK(requirement);      \
  SIM_TRY(entered)

CUresult sim_enter(const char *call, sim_requirement requirement);
void sim_leave(const CUresult *entered);
sim_device *sim_current(void);

// Says on stderr which rule the current call breaks, and returns `result`.
OAR_PRINTF(2) CUresult sim_refuse(CUresult result, const char *format, ...);
// Says why queued work failed, and poisons the device's context.
OAR_PRINTF(3) void sim_fault(sim_device *device, CUresult result, const char *format, ...);

// Counts an occasion for the fault that an environment variable asks for, as N or N@DEVICE.
typedef struct {
  const char *variable;
  char setting[32];
  long count;
} sim_injection;
bool sim_should_fail(sim_injection *injection, const sim_device *device);

// The first member of every handle.
typedef struct sim_object {
  const char *kind;
  sim_device *device;
  bool alive;
  void (*release)(struct sim_object *object);  // May be NULL.
  struct sim_object *next;
} sim_object;

void *sim_allocate(size_t size);                  // Zeroed. Aborts if there is no memory.
void *sim_create(const char *kind, size_t size);  // A handle in the current context.
void sim_destroy(sim_object *object);
// Checks that a handle is alive and of this kind and, if `device` is not NULL, on that device.
CUresult sim_check(const void *handle, const char *kind, const sim_device *device);

// ---- Memory -------------------------------------------------------------------------------------

typedef enum { SIM_DEVICE_MEMORY = 1, SIM_PINNED_MEMORY = 2, SIM_ANY_MEMORY = 3 } sim_space;

// Checks that the bytes lie in one allocation that `device` can reach. Returns NULL, or what is
// wrong with them.
const char *sim_memory_problem(const sim_device *device, const void *address, size_t size,
                               sim_space space);
// For running work: lets `device` at the bytes, or faults it on behalf of `user`.
bool sim_memory_open(sim_device *device, const void *address, size_t size, const char *user);
// Faults the device if `user` wrote just outside an open allocation.
void sim_memory_check_margins(sim_device *device, const char *user);
// Makes all device memory unreadable again.
void sim_memory_close(void);

// ---- Queues -------------------------------------------------------------------------------------

typedef void sim_action(sim_device *device, void *payload);

// A place in a queue: the moment when its first `count` items are done.
typedef struct {
  struct sim_queue *queue;
  size_t count;
} sim_mark;

typedef struct sim_work {
  struct sim_work *next;
  sim_action *action;  // NULL for a wait.
  sim_mark awaited;
  max_align_t payload[];
} sim_work;

// The work of a stream, or of one stream's part in a graph.
typedef struct sim_queue {
  sim_device *device;
  bool replays;  // Its work is kept after it has run.
  sim_work *first, *last, *cursor, *first_unplanned;
  size_t size, done, goal;
  struct sim_queue *next_planned, *next_in_graph;
} sim_queue;

void *sim_queue_add(sim_queue *queue, sim_action *action, size_t payload_size);
void sim_queue_wait(sim_queue *queue, sim_mark awaited);
sim_mark sim_queue_end(sim_queue *queue);
void sim_queue_rewind(sim_queue *queue);
// Sets the goal of each queue that `mark` depends on, and links them by `next_planned`.
size_t sim_queue_plan(sim_mark mark);
// Runs what `mark` depends on and nothing else. `rotation` picks the queue that runs ahead. False
// if some of that was held up.
bool sim_queue_run(sim_mark mark, size_t *rotation);
// For running work that cannot finish yet. It is run again when its queue is next waited for.
void sim_stall_work(void);

// ---- Streams and capture ------------------------------------------------------------------------

struct CUstream_st {
  sim_object object;
  sim_queue queue;
  CUgraph capture;    // Or NULL.
  sim_queue *branch;  // Where its work goes during capture.
  bool polled;
  CUstream next;
};

// Checks that work may be put on the stream from the current context.
CUresult sim_stream_check(CUstream stream);
// Returns the work's zeroed payload, for the caller to fill.
void *sim_stream_add(CUstream stream, sim_action *action, size_t payload_size);
CUstream sim_streams(void);  // All that are alive or still have work.
CUresult sim_device_finish(sim_device *device);

CUgraph sim_thread_capture(void);
// Spoils the capture, which must still be ended, and returns `result`.
CUresult sim_capture_refuse(CUgraph capture, CUresult result, const char *reason);
CUresult sim_capture_status(CUgraph capture);
bool sim_graph_exists(CUgraph graph);  // Itself, or an executable graph made from it.
bool sim_capture_is_open(CUgraph capture);
void sim_capture_join(CUgraph capture, CUstream stream);

#endif  // OARLOCK_TESTS_CUDA_SIM_DRIVER_H_
