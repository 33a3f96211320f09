// The interface between the executor and a device. A kind of device fills in one oar_device_kind,
// through which the executor allocates state, turns plans into executables, and runs them.
// executor/device_registry.c lists the kinds.
#ifndef OARLOCK_EXECUTOR_DEVICE_H_
#define OARLOCK_EXECUTOR_DEVICE_H_

#include "base/json.h"
#include "base/text.h"
#include "executor/collective/communicator.h"
#include "executor/metric_totals.h"
#include "executor/plan.h"

// Each kind of device has its own structs, and casts to and from these opaque types.
typedef struct oar_device oar_device;          // One replica's open device.
typedef struct oar_executable oar_executable;  // A plan that a device has made ready to run.

typedef struct {
  int ordinal;  // The N of "cuda:N". It is 0 for a kind that has no ordinals.
  const oar_executor_options *options;
  // This replica's link to the others, or NULL if it is the only one. It outlives the device.
  oar_communicator *communicator;
  bool poison;  // Whether to fill temporaries with NaN before each step, so that stale reads show.
} oar_device_options;

// The inputs and outputs of one run of an executable.
typedef struct {
  const oar_feed *feeds;  // The feeds, in host memory. A feed buffer holds its index in this array.
  // The device stores the address of each result here. The results are in host memory, and are
  // valid until the device next runs.
  const void **results;
  // For a profile, these have an entry for each wave, by its index. Otherwise they are NULL. The
  // device adds each wave's time to `seconds`, where a loop's own wave excludes those of its body.
  // For a loop's wave, it adds the number of iterations that ran to `iterations`.
  double *seconds;
  int64_t *iterations;
  // The device sets `fault` if a run-time check failed, in which case no state has changed. If only
  // another replica's check failed, the fault's op is the all_reduce that brought the news.
  oar_fault fault;
} oar_execution;

typedef struct {
  double total;      // The size of the memory, in bytes.
  double in_use;     // The bytes that are already taken, by this executor or by anything else.
  oar_phrase owner;  // What messages call the memory's owner, such as "cuda:0".
} oar_memory_info;

// A kind of device.
//
// Threading: each replica of a process has a thread of its own, on which it calls open, prepare,
// run, queue, drain, all_reduce and close. All replicas make such a call at once, and none makes
// its next call until all have returned. The other functions are called on the user's thread.
typedef struct {
  const char *name;    // What users type, such as "cpu".
  const char *plural;  // What messages call several such devices, such as "CPUs".
  // Whether allocate() gives host memory, which the executor may then write directly.
  bool uses_host_memory;

  // ---- Planning, which needs no hardware

  // Describes the device to the passes and the scheduler.
  oar_target (*target)(bool optimize);
  // Appends a listing of what the device would launch to run `plan`.
  oar_error *(*describe)(const oar_plan *plan, oar_text *out);
  // Adds the device's own fields to a plan's JSON, with oar_json_put(). May be NULL.
  oar_error *(*describe_json)(const oar_plan *plan, json_t **object);

  // ---- Finding and opening devices

  // Appends a line for each device of this kind, or a line that says why none can be used.
  void (*list)(oar_text *out);
  // Counts the visible devices, and fails if there are none. A kind that has this function has
  // ordinals, as in "cuda:1". A kind that leaves it NULL is named without one, once for each
  // replica, as in "cpu,cpu".
  oar_error *(*count)(int *count);
  oar_error *(*open)(const oar_device_options *options, oar_device **device);
  void (*close)(oar_device *device);

  // ---- Memory for state

  // Measures the device's own memory. It is NULL for a kind that uses host memory.
  oar_error *(*memory_info)(oar_device *device, oar_memory_info *info);
  // Allocates zeroed memory that is aligned to OAR_BUFFER_ALIGNMENT. `bytes` may be 0.
  oar_error *(*allocate)(oar_device *device, size_t bytes, void **address);
  void (*release)(oar_device *device, void *address);
  // These two copy between the host and the device, and return when the copy is complete.
  oar_error *(*write)(oar_device *device, void *address, const void *source, size_t bytes);
  oar_error *(*read)(oar_device *device, const void *address, void *target, size_t bytes);

  // ---- Executables

  // Makes an executable from `plan`, which outlives it. A device runs one executable at a time, so
  // all of its executables may share one arena.
  oar_error *(*prepare)(oar_device *device, const oar_plan *plan, oar_executable **executable);
  // The memory that discarding the executable would free, on the host and on the device. It counts
  // against the bound of the plan cache, and includes what the executable's first steps will add.
  size_t (*executable_bytes)(const oar_executable *executable);
  // Frees an executable.
  void (*discard)(oar_device *device, oar_executable *executable);
  // Runs one step and waits for it, without allocating. The returned error is a failure of the
  // device or of a replica's link. A failure of the program goes in `execution->fault`.
  oar_error *(*run)(oar_device *device, oar_executable *executable, oar_execution *execution);
  // Replaces integers in host memory by their sums over all ranks. It must also work if the
  // communicator has only an NCCL id, and so has no all_reduce of its own.
  oar_error *(*all_reduce)(oar_device *device, int64_t *data, size_t count);

  // ---- Asynchronous steps. A kind that gains nothing from them leaves these three NULL.

  // Whether queue() accepts this executable.
  bool (*can_queue)(const oar_executable *executable);
  // Copies the feeds and starts a step, without waiting for it. Until drain() is called, the
  // executor calls only queue(), with the same executable and totals.
  oar_error *(*queue)(oar_device *device, oar_executable *executable, const oar_feed *feeds,
                      const oar_metric_totals *totals);
  // Waits for the queued steps and adds their results to `totals`. If a step had a fault, the steps
  // queued after it have done nothing.
  oar_error *(*drain)(oar_device *device, oar_executable *executable, oar_metric_totals *totals,
                      oar_fault *fault);
} oar_device_kind;

#endif  // OARLOCK_EXECUTOR_DEVICE_H_
