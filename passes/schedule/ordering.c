// List scheduling by priority.
//
// A group is ready once all its predecessors are in earlier waves. Each wave starts with a leader,
// which is the ready group that the graph's own order needs soonest. Staying close to that order
// keeps few tensors live. The wave then takes along the ready groups that cost almost no memory,
// which saves a fork and join, or a launch, for each of them.
//
// If the target overlaps all-reduces with computation, groups that read an all-reduce's sums are
// held back until a matmul has had the chance to run beside it.
#include "passes/schedule/ordering.h"

enum {
  // A group that writes no more elements than this may run earlier than it is needed.
  MAX_SMALL_GROUP = 4096,
  // A search of the ready groups gives up after rejecting this many, to keep ordering near linear.
  MAX_REJECTED = 32,
};

typedef struct {
  const oar_dataflow *flow;
  const oar_target *target;
  // A binary heap, with the group that should run first on top. It has room for every group.
  oar_fusion_group **ready;
  size_t ready_count;
  // The bucket of an all-reduce that no large kernel has overlapped with yet, or NULL.
  const oar_buffer *bucket_in_flight;
} list_scheduler;

static const oar_node *last_node(const oar_fusion_group *group) {
  return group->nodes.items[group->nodes.count - 1];
}

// ---- The ready list -----------------------------------------------------------------------------

static inline bool runs_before(const oar_fusion_group *a, const oar_fusion_group *b) {
  if (a->priority != b->priority) return a->priority < b->priority;
  return last_node(a)->index < last_node(b)->index;
}

static void push_ready(list_scheduler *s, oar_fusion_group *group) {
  oar_fusion_group **heap = s->ready;
  size_t hole = s->ready_count++;
  while (hole > 0) {
    size_t parent = (hole - 1) / 2;
    if (!runs_before(group, heap[parent])) break;
    heap[hole] = heap[parent];
    hole = parent;
  }
  heap[hole] = group;
}

static oar_fusion_group *pop_ready(list_scheduler *s) {
  oar_fusion_group **heap = s->ready;
  size_t count = --s->ready_count;
  oar_fusion_group *top = heap[0], *last = heap[count];
  size_t hole = 0;
  while (2 * hole + 1 < count) {
    size_t child = 2 * hole + 1;
    if (child + 1 < count && runs_before(heap[child + 1], heap[child])) child++;
    if (!runs_before(heap[child], last)) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = last;
  return top;
}

static void release_successors(list_scheduler *s, const oar_fusion_group *group);

// Removes one of the edges that a group waits for. With the last one gone, the group is ready. The
// barrier runs nothing, so it needs no wave and releases its own successors at once.
static void release(list_scheduler *s, oar_fusion_group *group) {
  group->pending_edges--;
  if (group->pending_edges) return;
  if (last_node(group)->kind == OAR_NODE_BARRIER) {
    release_successors(s, group);
  } else {
    push_ready(s, group);
  }
}

static void release_successors(list_scheduler *s, const oar_fusion_group *group) {
  OAR_EACH (node, group->nodes) {
    OAR_EACH (successor, (*node)->successors) {
      if ((*successor)->group != group) release(s, (*successor)->group);
    }
  }
}

// Starts a topological traversal: counts each group's incoming edges, and readies those with none.
//
// Each group also gets one extra edge, which the second loop releases. Otherwise an update that the
// barrier had readied during that loop would be found there with no edges, and readied again.
static void start_traversal(list_scheduler *s) {
  OAR_EACH (node, s->flow->nodes) {
    oar_fusion_group *group = (*node)->group;
    if (*node == last_node(group)) group->pending_edges++;
    OAR_EACH (successor, (*node)->successors) {
      if ((*successor)->group != group) (*successor)->group->pending_edges++;
    }
  }
  OAR_EACH (node, s->flow->nodes) {
    if (*node == last_node((*node)->group)) release(s, (*node)->group);
  }
}

// ---- Priorities ---------------------------------------------------------------------------------

// A group's priority is its position in the graph, or the priority of a successor if that is lower.
// A matmul gives the position, since its epilogue may hold ops from much later, such as an update.
static size_t priority_of(const oar_fusion_group *group) {
  const oar_node *anchor = group->traits.matmul ? group->traits.matmul : last_node(group);
  size_t priority = anchor->index;
  OAR_EACH (node, group->nodes) {
    OAR_EACH (successor, (*node)->successors) {
      const oar_fusion_group *next = (*successor)->group;
      if (next == group || (*successor)->kind == OAR_NODE_BARRIER) continue;
      if (next->priority < priority) priority = next->priority;
    }
  }
  return priority;
}

// Takes the groups in reverse topological order, so that successors have their priorities first.
static void set_priorities(list_scheduler *s) {
  oar_group_list sorted = {0};
  start_traversal(s);
  while (s->ready_count) {
    // Any ready group will do here, and the heap's last is the cheapest to remove.
    oar_fusion_group *group = s->ready[--s->ready_count];
    OAR_PUSH(s->flow->scratch, sorted, group);
    release_successors(s, group);
  }
  for (size_t i = sorted.count; i-- > 0;) sorted.items[i]->priority = priority_of(sorted.items[i]);
}

// ---- Waves --------------------------------------------------------------------------------------

static bool can_share_wave(const list_scheduler *s, const oar_fusion_group *group) {
  if (!s->target->optimize || last_node(group)->kind == OAR_NODE_STANDALONE) return false;
  return !group->traits.matmul || s->target->fusion.matmul_epilogues;
}

static bool reads_bucket_in_flight(const list_scheduler *s, const oar_fusion_group *group) {
  if (!s->bucket_in_flight) return false;
  OAR_EACH (node, group->nodes) {
    for (size_t i = 0; i < (*node)->operand_count; i++) {
      const oar_buffer *buffer = (*node)->operands[i].buffer;
      if (buffer && oar_lies_in(buffer, s->bucket_in_flight)) return true;
    }
  }
  return false;
}

// Whether a group may run early, in another's wave. An update works in place and frees its
// gradient, so it may at any size. Any other group must be cheap, and write little.
static bool can_follow_leader(const list_scheduler *s, const oar_fusion_group *group) {
  if (reads_bucket_in_flight(s, group) || !can_share_wave(s, group)) return false;
  const oar_fusion_traits *traits = &group->traits;
  if (traits->commits) return true;
  int64_t written = traits->elements / oar_max(traits->slab_rows, 1);
  return written <= MAX_SMALL_GROUP && !traits->matmul;
}

// Takes the first ready group that would not stall on the all-reduce in flight, or failing that the
// first of all.
static oar_fusion_group *pop_leader(list_scheduler *s) {
  oar_fusion_group *leader = NULL;
  oar_fusion_group *rejected[MAX_REJECTED];
  size_t rejected_count = 0;
  while (!leader && s->ready_count && rejected_count < MAX_REJECTED) {
    oar_fusion_group *group = pop_ready(s);
    if (reads_bucket_in_flight(s, group)) {
      rejected[rejected_count++] = group;
    } else {
      leader = group;
    }
  }
  while (rejected_count) push_ready(s, rejected[--rejected_count]);
  return leader ? leader : pop_ready(s);
}

static void add_followers(list_scheduler *s, oar_group_list *wave) {
  oar_fusion_group *rejected[MAX_REJECTED];
  size_t rejected_count = 0;
  while (s->ready_count && rejected_count < MAX_REJECTED) {
    oar_fusion_group *group = pop_ready(s);
    if (can_follow_leader(s, group)) {
      OAR_PUSH(s->flow->scratch, *wave, group);
    } else {
      rejected[rejected_count++] = group;
    }
  }
  while (rejected_count) push_ready(s, rejected[--rejected_count]);
}

// An all-reduce is in flight from its own wave until a matmul has overlapped with it, or until a
// leader has to wait for it anyway. An update always has to, in case another replica has failed.
static void track_all_reduce(list_scheduler *s, const oar_fusion_group *leader) {
  const oar_node *node = last_node(leader);
  if (s->target->overlaps_all_reduce && oar_node_runs(node, OAR_KIND_ALL_REDUCE)) {
    s->bucket_in_flight = node->outputs[0]->buffer.storage;
  } else if (leader->traits.matmul || leader->traits.commits || reads_bucket_in_flight(s, leader)) {
    s->bucket_in_flight = NULL;
  }
}

static oar_group_list next_wave(list_scheduler *s) {
  oar_group_list wave = {0};
  oar_fusion_group *leader = pop_leader(s);
  OAR_PUSH(s->flow->scratch, wave, leader);
  track_all_reduce(s, leader);
  if (can_share_wave(s, leader)) add_followers(s, &wave);
  OAR_EACH (group, wave) release_successors(s, *group);
  return wave;
}

oar_error *oar_order_groups(const oar_dataflow *flow, const oar_target *target,
                            oar_group_waves *waves) {
  list_scheduler s = {.flow = flow,
                      .target = target,
                      .ready = OAR_NEW(flow->scratch, oar_fusion_group *, flow->nodes.count)};
  if (!s.ready) return oar_out_of_memory();
  *waves = (oar_group_waves){0};
  set_priorities(&s);
  start_traversal(&s);
  while (s.ready_count && !flow->scratch->failed) {
    const oar_group_list wave = next_wave(&s);
    OAR_PUSH(flow->scratch, *waves, wave);
  }
  if (flow->scratch->failed) return oar_out_of_memory();

  OAR_EACH (node, flow->nodes) {
    if (!(*node)->group->pending_edges) continue;
    return oar_errorf(OAR_ERROR_PROGRAM, "a bug in Oarlock: kernels wait for each other");
  }
  return NULL;
}
