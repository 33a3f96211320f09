// The internals of the simulated driver, for its own files and for the stand-ins for cuBLAS and
// NCCL. docs/simulator.md says what the simulator is for.
//
// One lock guards everything. API calls only queue work, which runs later, on whichever thread
// waits for it. Handles are never freed, so that the use of a destroyed one can be recognised.
#ifndef OARLOCK_TESTS_CUDA_SIM_DRIVER_H_
#define OARLOCK_TESTS_CUDA_SIM_DRIVER_H_

#include <stddef.h>

#include "executor/gpu/cuda/libraries.h"

// ---- Devices, calls and handles -----------------------------------------------------------------

// A simulated GPU. The same struct serves as its primary context.
typedef struct CUctx_st {
  int ordinal, references;
  size_t memory_used;
  CUresult fault;  // The error that has poisoned the context, until its last release.
} sim_device;

// The settings that cuInit() reads from the environment.
typedef struct {
  int devices, architecture;
  size_t memory, seed;
} sim_settings;
extern sim_settings sim_config;

// What must hold for an API call to be allowed.
typedef enum {
  SIM_NOTHING,
  SIM_INIT,        // cuInit() has succeeded.
  SIM_CONTEXT,     // SIM_INIT holds, and the thread has a current context that is not poisoned.
  SIM_NO_CAPTURE,  // SIM_CONTEXT holds, and the thread is not capturing a graph.
} sim_requirement;

#define SIM_TRY(call)              \
  do {                             \
    CUresult failure_ = (call);    \
    if (failure_) return failure_; \
  } while (0)

// Holds the lock until the end of the scope. It declares `entered`, which is an error if the
// requirement is not met.
#define SIM_LOCK(requirement) \
  CUresult entered __attribute__((cleanup(sim_leave))) = sim_enter(__func__, requirement)
// Begins a function of the driver API: takes the lock, and returns if the requirement is not met.
#define SIM_CALL(requirement) \
  SIM_LOCK(requirement);      \
  SIM_TRY(entered)

// These two implement SIM_LOCK.
CUresult sim_enter(const char *call, sim_requirement requirement);
void sim_leave(const CUresult *entered);
// Returns the device of this thread's current context, or NULL.
sim_device *sim_current(void);

// Says on stderr which rule the current call breaks, and returns `result`.
OAR_PRINTF(2) CUresult sim_refuse(CUresult result, const char *format, ...);
// Says why queued work failed, and poisons the device's context.
OAR_PRINTF(3) void sim_fault(sim_device *device, CUresult result, const char *format, ...);

// A fault that an environment variable can ask for, as N or N@DEVICE.
typedef struct {
  const char *variable;
  char setting[32];
  long count;
} sim_injection;
// Counts one opportunity for the fault, and returns whether it is the Nth.
bool sim_should_fail(sim_injection *injection, const sim_device *device);

// The first member of every handle.
typedef struct sim_object {
  const char *kind;
  sim_device *device;
  bool alive;
  void (*release)(struct sim_object *object);  // Called on destruction, unless it is NULL.
  struct sim_object *next;
} sim_object;

// Returns zeroed host memory. It aborts if there is none.
void *sim_allocate(size_t size);
// Returns a new, zeroed handle of `size` bytes that belongs to the current context.
void *sim_create(const char *kind, size_t size);
// Marks a handle as destroyed, and releases what it holds.
void sim_destroy(sim_object *object);
// Checks that a handle is alive and of this kind and, if `device` is not NULL, on that device.
CUresult sim_check(const void *handle, const char *kind, const sim_device *device);

// ---- Memory -------------------------------------------------------------------------------------

typedef enum { SIM_DEVICE_MEMORY = 1, SIM_PINNED_MEMORY = 2, SIM_ANY_MEMORY = 3 } sim_space;

// Checks that the bytes lie in one allocation that `device` can reach. Returns NULL if they do, and
// otherwise a phrase that says what is wrong.
const char *sim_memory_problem(const sim_device *device, const void *address, size_t size,
                               sim_space space);
// Makes the bytes' allocation accessible to work that is running on `device`. If the device cannot
// reach them, it poisons the context with a message that names `user`, and returns false.
bool sim_memory_open(sim_device *device, const void *address, size_t size, const char *user);
// Poisons the context if `user` has written just outside an open allocation.
void sim_memory_check_margins(sim_device *device, const char *user);
// Makes all device memory unreadable again.
void sim_memory_close(void);

// ---- Queues -------------------------------------------------------------------------------------

// Does one item of queued work.
typedef void sim_action(sim_device *device, void *payload);

// A point in a queue, which is reached when the queue's first `count` items are done.
typedef struct {
  struct sim_queue *queue;
  size_t count;
} sim_mark;

// An item in a queue: either an action, or a wait for a point in another queue.
typedef struct sim_work {
  struct sim_work *next;
  sim_action *action;  // NULL for a wait.
  sim_mark awaited;
  max_align_t payload[];
} sim_work;

// The work of a stream, or one stream's branch of a graph.
typedef struct sim_queue {
  sim_device *device;
  bool replays;  // Whether items are kept after they have run, as a graph's are.
  sim_work *first, *last;
  sim_work *cursor;           // The next item to run.
  sim_work *first_unplanned;  // The first item beyond `goal`.
  size_t size, done;          // The number of items that have been added, and that have run.
  size_t goal;                // The number of items that the current wait needs to be done.
  struct sim_queue *next_planned, *next_in_graph;
} sim_queue;

// Appends an action, and returns its zeroed payload for the caller to fill.
void *sim_queue_add(sim_queue *queue, sim_action *action, size_t payload_size);
// Appends a wait for `awaited`.
void sim_queue_wait(sim_queue *queue, sim_mark awaited);
// Returns the point after all the items so far.
sim_mark sim_queue_end(sim_queue *queue);
// Readies a graph's queue to run again from its start.
void sim_queue_rewind(sim_queue *queue);
// Sets the goal of each queue that `mark` depends on, and links those queues by `next_planned`.
// Returns how many there are.
size_t sim_queue_plan(sim_mark mark);
// Runs the work that `mark` depends on, and nothing else. The counter `*rotation` picks which queue
// runs ahead of the others, and is then advanced. Returns false if some of the work has stalled.
bool sim_queue_run(sim_mark mark, size_t *rotation);
// An action calls this if it cannot finish yet. It runs again when its queue is next waited for.
void sim_stall_work(void);

// ---- Streams and capture ------------------------------------------------------------------------

struct CUstream_st {
  sim_object object;
  sim_queue queue;
  CUgraph capture;    // The graph that the stream is capturing, or NULL.
  sim_queue *branch;  // The queue that takes the stream's work during a capture.
  bool polled;        // Whether the last query of the stream answered "not ready".
  CUstream next;
};

// Checks that work may be put on the stream from the current context.
CUresult sim_stream_check(CUstream stream);
// Appends an action to a stream or its capture, and returns the zeroed payload to be filled.
void *sim_stream_add(CUstream stream, sim_action *action, size_t payload_size);
// Returns the list of all streams that are alive or still have work.
CUstream sim_streams(void);
// Runs all the work on a device's streams.
CUresult sim_device_finish(sim_device *device);

// Returns the graph that this thread is capturing, or NULL.
CUgraph sim_thread_capture(void);
// Invalidates a capture, which must still be ended, and returns `result`.
CUresult sim_capture_refuse(CUgraph capture, CUresult result, const char *reason);
// Returns an error if the capture has been invalidated.
CUresult sim_capture_status(CUgraph capture);
// Whether the graph, or any executable graph made from it, has yet to be destroyed.
bool sim_graph_exists(CUgraph graph);
// Whether the capture has not yet been ended.
bool sim_capture_is_open(CUgraph capture);
// Makes `stream` take part in the capture, with a branch of its own.
void sim_capture_join(CUgraph capture, CUstream stream);

#endif  // OARLOCK_TESTS_CUDA_SIM_DRIVER_H_
