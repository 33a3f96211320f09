// Queues of deferred work. An item runs only when the host waits for something that depends on it.
// One queue then runs as far ahead of the others as its waits allow, so a missing wait gives a
// wrong answer.
#include <fenv.h>
#include <stdlib.h>

#include "tests/cuda_sim/driver.h"

static sim_work *append(sim_queue *queue, size_t payload_size) {
  sim_work *work = sim_allocate(sizeof *work + payload_size);
  if (queue->last) queue->last->next = work;
  if (queue->replays && !queue->first) queue->first = work;
  if (!queue->cursor) queue->cursor = work;
  queue->last = work;
  queue->size++;
  return work;
}

void *sim_queue_add(sim_queue *queue, sim_action *action, size_t payload_size) {
  sim_work *work = append(queue, payload_size);
  work->action = action;
  return work->payload;
}

void sim_queue_wait(sim_queue *queue, sim_mark awaited) { append(queue, 0)->awaited = awaited; }

sim_mark sim_queue_end(sim_queue *queue) { return (sim_mark){queue, queue->size}; }

void sim_queue_rewind(sim_queue *queue) {
  queue->cursor = queue->first;
  queue->done = queue->goal = 0;
}

typedef struct {
  sim_queue *last;
  size_t count;
} planned_list;

// Raises a queue's goal to `mark`, and with it the goals of the queues that it waits for on the
// way.
static void raise_goal(sim_mark mark, planned_list *planned) {
  sim_queue *queue = mark.queue;
  if (mark.count <= queue->goal) return;
  if (queue->goal == queue->done) {
    queue->first_unplanned = queue->cursor;
    queue->next_planned = NULL;
    if (planned->last) planned->last->next_planned = queue;
    *planned = (planned_list){queue, planned->count + 1};
  }
  while (queue->goal < mark.count) {
    const sim_work *work = queue->first_unplanned;
    queue->first_unplanned = work->next;
    queue->goal++;
    if (!work->action) raise_goal(work->awaited, planned);
  }
}

size_t sim_queue_plan(sim_mark mark) {
  planned_list planned = {0};
  raise_goal(mark, &planned);
  return planned.count;
}

static bool is_stalled;

void sim_stall_work(void) { is_stalled = true; }

// Runs one action. Returns false if it has stalled.
static bool perform(sim_device *device, sim_work *work) {
  static const sim_device *previous;
  if (device != previous) sim_memory_close();
  previous = device;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every queue has a device.
  if (!device->fault) work->action(device, work->payload);
  bool is_done = !is_stalled;
  is_stalled = false;
  return is_done;
}

// Runs a queue up to `mark`. Returns false if it has stalled.
static bool advance(sim_mark mark) {
  sim_queue *queue = mark.queue;
  while (queue->done < mark.count) {
    sim_work *work = queue->cursor;
    bool is_done = work->action ? perform(queue->device, work) : advance(work->awaited);
    if (!is_done) return false;
    queue->cursor = work->next;
    queue->done++;
    if (queue->replays) continue;
    if (queue->last == work) queue->last = NULL;
    free(work);
  }
  return true;
}

bool sim_queue_run(sim_mark mark, size_t *rotation) {
  size_t count = sim_queue_plan(mark);
  if (!count) return true;
  sim_queue *leader = mark.queue;
  if (count > 1) {
    for (size_t skip = (sim_config.seed + (*rotation)++) % count; skip; skip--) {
      leader = leader->next_planned;
    }
  }
  // The host thread's rounding mode, and its flushing of subnormals, must not affect a device.
  fenv_t host;
  fegetenv(&host);
  fesetenv(FE_DFL_ENV);
  advance((sim_mark){leader, leader->goal});
  bool is_done = advance(mark);
  fesetenv(&host);
  for (sim_queue *planned = mark.queue; planned; planned = planned->next_planned)
    planned->goal = planned->done;
  return is_done;
}
