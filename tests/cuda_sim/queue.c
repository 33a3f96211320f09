// Deferred work. Nothing runs before something that depends on it is waited for, and then one queue
// runs as far ahead of the others as its waits allow. So a missing wait gives a wrong answer.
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
} due_list;

static void raise_goal(sim_mark mark, due_list *due) {
  sim_queue *queue = mark.queue;
  if (mark.count <= queue->goal) return;
  if (queue->goal == queue->done) {
    queue->scout = queue->cursor;
    queue->next_due = NULL;
    if (due->last) due->last->next_due = queue;
    *due = (due_list){queue, due->count + 1};
  }
  while (queue->goal < mark.count) {
    const sim_work *work = queue->scout;
    queue->scout = work->next;
    queue->goal++;
    if (!work->action) raise_goal(work->awaited, due);
  }
}

size_t sim_queue_plan(sim_mark mark) {
  due_list due = {0};
  raise_goal(mark, &due);
  return due.count;
}

static bool is_held_up;

void sim_hold_up(void) { is_held_up = true; }

static bool perform(sim_device *device, sim_work *work) {
  static const sim_device *previous;
  if (device != previous) sim_memory_close();
  previous = device;
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every queue has a device.
  if (!device->fault) work->action(device, work->payload);
  bool is_done = !is_held_up;
  is_held_up = false;
  return is_done;
}

static bool advance(sim_mark mark) {
  sim_queue *queue = mark.queue;
  while (queue->done < mark.count) {
    sim_work *work = queue->cursor;
    if (!(work->action ? perform(queue->device, work) : advance(work->awaited))) return false;
    queue->cursor = work->next;
    queue->done++;
    if (queue->replays) continue;
    if (queue->last == work) queue->last = NULL;
    free(work);
  }
  return true;
}

bool sim_queue_run(sim_mark mark, size_t *turns) {
  size_t count = sim_queue_plan(mark);
  if (!count) return true;
  sim_queue *leader = mark.queue;
  if (count > 1) {
    for (size_t skip = (sim_config.seed + (*turns)++) % count; skip; skip--) {
      leader = leader->next_due;
    }
  }
  // A device knows nothing of the host thread's rounding or flushing of subnormals.
  fenv_t host;
  fegetenv(&host);
  fesetenv(FE_DFL_ENV);
  advance((sim_mark){leader, leader->goal});
  bool is_done = advance(mark);
  fesetenv(&host);
  for (sim_queue *due = mark.queue; due; due = due->next_due) due->goal = due->done;
  return is_done;
}
