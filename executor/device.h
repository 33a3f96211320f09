// What an executor asks of a device: memory for state, and to run plans.
#ifndef OARLOCK_EXECUTOR_DEVICE_H_
#define OARLOCK_EXECUTOR_DEVICE_H_

#include "executor/collective/communicator.h"
#include "executor/metric_totals.h"
#include "executor/plan.h"

// Each kind of device has its own structs, and casts to and from these.
typedef struct oar_device oar_device;
typedef struct oar_executable oar_executable;  // A plan that is ready to run.

typedef struct {
  int ordinal;
  const oar_executor_options *options;
  oar_communicator *communicator;  // NULL for a replica that is on its own. It outlives the device.
  bool poison;  // Fill temporaries with NaN before each step, so that a stale read shows.
} oar_device_options;

// One run of an executable.
typedef struct {
  const oar_feed *feeds;  // In host memory. Buffers say which they are.
  const void **results;   // Set to host memory that is valid until the device's next run.
  double *seconds;        // If not NULL, each wave's time is added to its entry.
  // Set if the step failed, in which case no state has changed. Its op is an all_reduce if the
  // fault was only another replica's.
  oar_fault fault;
} oar_execution;

// A memory's size, and how much of it cannot be had, in bytes.
typedef struct {
  double total, in_use;
  oar_phrase owner;  // For messages: "cuda:0".
} oar_memory_info;

typedef struct {
  const char *name;  // "cpu".

  // These two need no hardware.
  oar_target (*target)(bool optimize);
  oar_error *(*describe)(const oar_plan *plan, oar_text *out);  // What running it would launch.

  // How many there are. NULL for a kind whose devices have no ordinals, and can be listed twice.
  oar_error *(*count)(int *count);

  // The replicas of a process each open, prepare, run, queue, drain, sum and close on a thread of
  // their own, all at once, and none goes on to its next call until all have returned.
  oar_error *(*open)(const oar_device_options *options, oar_device **device);
  void (*close)(oar_device *device);

  // NULL for a kind whose memory is the host's.
  oar_error *(*capacity)(oar_device *device, oar_memory_info *capacity);
  // Zeroed, and aligned to OAR_BUFFER_ALIGNMENT. `bytes` may be 0.
  oar_error *(*allocate)(oar_device *device, size_t bytes, void **address);
  void (*release)(oar_device *device, void *address);
  oar_error *(*write)(oar_device *device, void *address, const void *source, size_t bytes);
  oar_error *(*read)(oar_device *device, const void *address, void *target, size_t bytes);

  // The plan outlives the executable. Only one executable runs at a time, so they may share an
  // arena.
  oar_error *(*prepare)(oar_device *device, const oar_plan *plan, oar_executable **executable);
  void (*discard)(oar_device *device, oar_executable *executable);
  // Allocates nothing. An error is the device's; the program's go in `run->fault`.
  oar_error *(*run)(oar_device *device, oar_executable *executable, oar_execution *run);
  // As oar_communicator.sum, of host memory, also for a communicator that has only an NCCL id.
  oar_error *(*all_reduce)(oar_device *device, int64_t *data, size_t count);

  // Steps that the host does not wait for. A kind that gains nothing by them leaves these NULL.
  bool (*can_queue)(const oar_executable *executable);
  // Copies the feeds. Until drain(), the only other call is this, with the same executable and
  // totals.
  oar_error *(*queue)(oar_device *device, oar_executable *executable, const oar_feed *feeds,
                      const oar_metric_totals *totals);
  // Waits, and adds the steps to the totals. Those behind one that failed have done nothing.
  oar_error *(*drain)(oar_device *device, oar_executable *executable, oar_metric_totals *totals,
                      oar_fault *fault);
} oar_device_kind;

#endif  // OARLOCK_EXECUTOR_DEVICE_H_
