// Puts the groups in order. Each wave is led by the ready group that the graph needs first,
// which keeps few tensors alive, and takes along whatever else can run at no cost in memory.
#include "passes/schedule/dataflow.h"

enum {
  SMALL_KERNEL = 4096,    // In elements written.
  MOST_PASSED_OVER = 32,  // Of the ready groups, for each wave. It keeps scheduling near linear.
};

typedef struct {
  oar_schedule *schedule;
  oar_dataflow *flow;
  oar_arena *arena;  // The flow's.
  const oar_target *target;
  OAR_LIST(oar_group *) ready;  // A heap, with the most urgent first.
  OAR_LIST(oar_group *) wave;
  const oar_buffer *in_flight;  // The bucket of an all-reduce that no product has yet run beside.
} scheduler;

static const oar_node *last_node(const oar_group *group) {
  return group->nodes.items[group->nodes.count - 1];
}

static size_t place_in_graph(const oar_group *group) {
  return group->domain.product ? group->domain.product->index : last_node(group)->index;
}

static bool is_more_urgent(const oar_group *a, const oar_group *b) {
  if (a->urgency != b->urgency) return a->urgency < b->urgency;
  return last_node(a)->index < last_node(b)->index;
}

static void push_ready(scheduler *s, oar_group *group) {
  if (!OAR_PUSH(s->arena, s->ready, group)) return;
  oar_group **heap = s->ready.items;
  size_t at = s->ready.count - 1;
  for (; at && is_more_urgent(group, heap[(at - 1) / 2]); at = (at - 1) / 2)
    heap[at] = heap[(at - 1) / 2];
  heap[at] = group;
}

static oar_group *pop_ready(scheduler *s) {
  oar_group **heap = s->ready.items, *first = heap[0], *last = heap[--s->ready.count];
  size_t at = 0;
  for (size_t child; (child = 2 * at + 1) < s->ready.count; at = child) {
    child += child + 1 < s->ready.count && is_more_urgent(heap[child + 1], heap[child]);
    if (!is_more_urgent(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return first;
}

static void release_successors(scheduler *s, const oar_group *group);

static void become_ready(scheduler *s, oar_group *group) {
  if (last_node(group)->kind == OAR_NODE_BARRIER) {
    release_successors(s, group);
  } else {
    push_ready(s, group);
  }
}

static void release_successors(scheduler *s, const oar_group *group) {
  OAR_EACH (node, group->nodes) {
    OAR_EACH (successor, (*node)->successors) {
      oar_group *next = (*successor)->group;
      if (next != group && --next->waiting == 0) become_ready(s, next);
    }
  }
}

static void find_first_ready(scheduler *s) {
  const oar_dataflow *flow = s->flow;
  OAR_EACH (node, flow->nodes) {
    OAR_EACH (successor, (*node)->successors) {
      (*successor)->group->waiting += (*successor)->group != (*node)->group;
    }
  }
  // Each group also waits for this search, so that none is found both here and by the barrier.
  OAR_EACH (node, flow->nodes) (*node)->group->waiting += *node == last_node((*node)->group);
  OAR_EACH (node, flow->nodes) {
    oar_group *group = (*node)->group;
    if (*node == last_node(group) && --group->waiting == 0) become_ready(s, group);
  }
}

// A group is as urgent as the earliest that waits for it, however late its own last op comes.
static void find_urgencies(scheduler *s) {
  find_first_ready(s);
  OAR_LIST(oar_group *) order = {0};
  while (s->ready.count) {
    oar_group *group = pop_ready(s);
    OAR_PUSH(s->arena, order, group);
    release_successors(s, group);
  }
  while (order.count) {
    oar_group *group = order.items[--order.count];
    group->urgency = place_in_graph(group);
    OAR_EACH (node, group->nodes) {
      OAR_EACH (successor, (*node)->successors) {
        const oar_group *next = (*successor)->group;
        bool counts = next != group && (*successor)->kind != OAR_NODE_BARRIER;
        if (counts && next->urgency < group->urgency) group->urgency = next->urgency;
      }
    }
  }
}

static bool can_share_wave(const scheduler *s, const oar_group *group) {
  if (!s->target->optimize || last_node(group)->kind == OAR_NODE_ALONE) return false;
  return !group->domain.product || s->target->fusion.matmul_epilogues;
}

static bool would_wait(const scheduler *s, const oar_group *group) {
  if (!s->in_flight) return false;
  OAR_EACH (node, group->nodes) {
    for (size_t i = 0; i < (*node)->operand_count; i++) {
      const oar_buffer *buffer = (*node)->operands[i].buffer;
      if (buffer && buffer->bucket == s->in_flight) return true;
    }
  }
  return false;
}

static bool can_join(const scheduler *s, const oar_group *group) {
  if (would_wait(s, group) || !can_share_wave(s, group)) return false;
  const oar_domain *domain = &group->domain;
  if (domain->commits) return true;
  int64_t written = domain->reduces_columns ? domain->columns : domain->count;
  return written <= SMALL_KERNEL && !domain->product;
}

// The most urgent group that need not wait for the all-reduce, or failing that the most urgent.
static oar_group *pop_leader(scheduler *s) {
  oar_group *waiting[MOST_PASSED_OVER], *leader = NULL;
  size_t count = 0;
  while (!leader && s->ready.count && count < MOST_PASSED_OVER) {
    oar_group *group = pop_ready(s);
    *(would_wait(s, group) ? &waiting[count++] : &leader) = group;
  }
  while (count) push_ready(s, waiting[--count]);
  return leader ? leader : pop_ready(s);
}

static void choose_wave(scheduler *s) {
  oar_group *leader = pop_leader(s), *passed_over[MOST_PASSED_OVER];
  // An update waits for the all-reduce in any case.
  if (leader->domain.product || leader->domain.commits || would_wait(s, leader))
    s->in_flight = NULL;
  s->wave.count = 0;
  OAR_PUSH(s->arena, s->wave, leader);
  size_t count = 0;
  while (can_share_wave(s, leader) && s->ready.count && count < MOST_PASSED_OVER) {
    oar_group *group = pop_ready(s);
    if (can_join(s, group)) {
      OAR_PUSH(s->arena, s->wave, group);
    } else {
      passed_over[count++] = group;
    }
  }
  while (count) push_ready(s, passed_over[--count]);
}

// Lists a buffer in the schedule, and notes that the next wave uses it.
static void use(scheduler *s, oar_buffer *buffer) {
  if (!buffer) return;
  use(s, buffer->bucket);
  oar_storage *storage = (oar_storage *)buffer;
  buffer->last_wave = s->schedule->waves.count;
  if (storage->is_listed) return;
  storage->is_listed = true;
  buffer->id = s->schedule->buffers.count;
  buffer->first_wave = buffer->last_wave;
  OAR_PUSH(s->flow->kept, s->schedule->buffers, buffer);
}

static void use_buffers(scheduler *s, const oar_kernel *kernel) {
  OAR_EACH (input, kernel->inputs) use(s, *input);
  OAR_EACH (output, kernel->outputs) use(s, *output);
  for (const oar_predicate *each = kernel->predicate; each; each = each->next) use(s, each->buffer);
}

static oar_error *add_wave(scheduler *s) {
  oar_wave wave = {OAR_NEW(s->flow->kept, oar_kernel, s->wave.count), s->wave.count};
  if (!wave.kernels || s->arena->failed) return oar_out_of_memory();
  for (size_t i = 0; i < wave.count; i++) {
    oar_kernel *kernel = &wave.kernels[i];
    OAR_TRY(oar_make_kernel(s->flow, s->wave.items[i], s->target, kernel));
    use_buffers(s, kernel);
    if (s->target->overlaps_all_reduce && kernel->kind == OAR_KERNEL_ALL_REDUCE) {
      s->in_flight = kernel->all_reduce.bucket;
    }
  }
  OAR_PUSH(s->flow->kept, s->schedule->waves, wave);
  OAR_EACH (group, s->wave) release_successors(s, *group);
  return NULL;
}

static oar_error *order_groups(scheduler *s) {
  find_urgencies(s);
  find_first_ready(s);
  while (s->ready.count && !s->arena->failed) {
    choose_wave(s);
    OAR_TRY(add_wave(s));
  }
  if (s->arena->failed) return oar_out_of_memory();
  OAR_EACH (node, s->flow->nodes) {
    if (!(*node)->group->waiting) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "a fault in Oarlock: kernels wait for each other");
  }
  OAR_EACH (result, s->flow->results) {
    use(s, &(*result)->buffer);
    OAR_PUSH(s->flow->kept, s->schedule->results, &(*result)->buffer);
  }
  return s->flow->kept->failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_schedule_graph(oar_graph *graph, const oar_target *target, oar_schedule *schedule) {
  *schedule = (oar_schedule){.graph = graph, .target = *target};
  oar_arena arena = {0};
  oar_dataflow flow = {&arena, &graph->arena};
  oar_trace_dataflow(graph, target, &flow);
  if (target->skips_kernels && !arena.failed) oar_find_predicates(&flow);
  if (target->optimize && !arena.failed) oar_fuse(&flow, target);
  scheduler s = {schedule, &flow, &arena, target};
  oar_error *error = arena.failed ? oar_out_of_memory() : order_groups(&s);
  oar_arena_free(&arena);
  return error;
}

const oar_kernel *oar_last_all_reduce(const oar_schedule *schedule) {
  for (size_t i = schedule->waves.count; i-- > 0;) {
    const oar_kernel *first = schedule->waves.items[i].kernels;  // It has its wave to itself.
    if (first->kind == OAR_KERNEL_ALL_REDUCE) return first;
  }
  return NULL;
}
