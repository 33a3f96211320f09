// Fusion. Each node in turn joins the groups of the nodes that it reads from, wherever the two fit
// one [rows, columns] domain and no other kernel would have to run between them.
#include "passes/schedule/dataflow.h"

enum {
  MOST_NODES = 128,  // Bounds a body's registers, and the time spent here.
  // In nodes and edges. The limit keeps fusion linear in the size of the graph.
  SHORTEST_SEARCH = 32,
  LONGEST_SEARCH = 2048,
};

typedef struct {
  oar_dataflow *flow;
  const oar_target *target;
  size_t horizon;       // Later nodes are still on their own, and so lead nowhere back.
  size_t last_product;  // Its index. What comes before it is long ago.
  OAR_LIST(const oar_node *)
  put_off;  // They join their producers only if they still can at the end.
  size_t visit;
  OAR_LIST(const oar_group *) pending;
} fuser;

static bool join_domains(const oar_target *target, const oar_domain *a, const oar_domain *b,
                         oar_domain *joined) {
  if ((a->product && b->product) || (a->columns && b->columns && a->columns != b->columns)) {
    return false;
  }
  *joined = (oar_domain){.count = oar_max(a->count, b->count),
                         .columns = a->columns ? a->columns : b->columns,
                         .product = a->product ? a->product : b->product,
                         .reduces_rows = a->reduces_rows || b->reduces_rows,
                         .reduces_columns = a->reduces_columns || b->reduces_columns,
                         .commits = a->commits || b->commits};
  if (joined->reduces_rows && joined->reduces_columns) return false;
  int64_t reduced = joined->reduces_rows      ? joined->columns
                    : joined->reduces_columns ? joined->count / joined->columns
                                              : 0;
  return !joined->product || reduced <= target->fusion.max_epilogue_reduction;
}

static bool is_fusible(const oar_node *node) {
  return node->kind != OAR_NODE_ALONE && node->kind != OAR_NODE_BARRIER;
}

static bool fits(const oar_node *node, const oar_domain *domain) {
  if (node->count == domain->count) return true;
  return domain->reduces_rows && !node->columns && node->count * domain->columns == domain->count;
}

// Whether each element reads the element, or the row's value, that a body would have at hand.
static bool is_at_hand(const oar_node *reader, const oar_operand *operand,
                       const oar_domain *domain) {
  int64_t count = oar_element_count(&operand->buffer->value->type);
  if (oar_view_is_dense(&operand->view, count)) return true;
  if (!domain->reduces_rows || count * domain->columns != reader->count) return false;
  oar_view spread = oar_view_coalesce(&(oar_view){2, 0, {count, domain->columns}, {1, 0}});
  oar_view read = oar_view_coalesce(&operand->view);
  size_t bytes = (size_t)read.rank * sizeof(int64_t);
  return !read.offset && read.rank == spread.rank && memcmp(read.shape, spread.shape, bytes) == 0 &&
         memcmp(read.strides, spread.strides, bytes) == 0;
}

// These want their operands whole and in memory before they start.
static bool reads_from_memory(const oar_node *node) {
  return node->kind == OAR_NODE_MATMUL || (node->op && node->op->def->kind == OAR_KIND_RANDOM_BITS);
}

static bool updates(const oar_group *group, const oar_storage *state) {
  OAR_EACH (node, group->nodes) {
    if ((*node)->kind == OAR_NODE_UPDATE && (*node)->outputs[0] == state) return true;
  }
  return false;
}

static bool can_read(const oar_node *node, const oar_operand *operand, const oar_group *a,
                     const oar_group *b, const oar_domain *domain) {
  const oar_storage *storage = oar_storage_of(operand);
  const oar_node *writer = storage->writer;
  if (writer && (writer->group == a || writer->group == b)) {
    return !reads_from_memory(node) && !storage->is_fenced &&
           writer->kind != OAR_NODE_COLUMN_REDUCTION && is_at_hand(node, operand, domain);
  }
  if (!domain->commits || !(updates(a, storage) || updates(b, storage))) return true;
  // A state that is overwritten element by element can only be read in the same way.
  return !reads_from_memory(node) &&
         oar_view_is_dense(&operand->view, oar_element_count(&storage->buffer.value->type));
}

static bool same_domain(const oar_domain *a, const oar_domain *b) {
  return a->count == b->count && a->columns == b->columns && a->reduces_rows == b->reduces_rows;
}

static bool all_fit(const oar_group *group, const oar_group *other, const oar_domain *domain) {
  bool fits_itself = same_domain(&group->domain, domain);
  OAR_EACH (item, group->nodes) {
    const oar_node *node = *item;
    if (!is_fusible(node) || !fits(node, domain)) return false;
    // A product's whole kernel is skipped with it.
    if (domain->product && !oar_implies(node->demand, domain->product->demand)) return false;
    for (size_t i = 0; i < node->operand_count; i++) {
      const oar_node *writer = oar_storage_of(&node->operands[i])->writer;
      if (fits_itself && writer && writer->group == group) continue;
      if (!can_read(node, &node->operands[i], group, other, domain)) return false;
    }
  }
  return true;
}

typedef enum { GAVE_UP, DETOUR, NO_DETOUR } finding;

// Looks for a path from one group to the other through a third.
static finding search(fuser *f, const oar_group *from, const oar_group *to, bool backward,
                      size_t most_steps) {
  size_t steps = 0;
  f->visit++;
  f->pending.count = 0;
  OAR_PUSH(f->flow->arena, f->pending, from);
  for (size_t i = 0; i < f->pending.count; i++) {
    const oar_group *group = f->pending.items[i];
    steps += group->nodes.count;
    if (steps > most_steps) return GAVE_UP;
    OAR_EACH (node, group->nodes) {
      const oar_nodes *neighbours = backward ? &(*node)->predecessors : &(*node)->successors;
      OAR_EACH (neighbour, *neighbours) {
        oar_group *next = (*neighbour)->group;
        if (next == group || (*neighbour)->index > f->horizon) continue;
        if (next == to && group != from) return DETOUR;
        if (++steps > most_steps) return GAVE_UP;
        if (next == to || next->visit == f->visit) continue;
        next->visit = f->visit;
        OAR_PUSH(f->flow->arena, f->pending, next);
      }
    }
  }
  return NO_DETOUR;
}

// One of the two nearly always has little beyond it.
static bool are_adjacent(fuser *f, const oar_group *producer, const oar_group *consumer) {
  finding found = GAVE_UP;
  for (size_t steps = SHORTEST_SEARCH; found == GAVE_UP && steps <= LONGEST_SEARCH; steps *= 8) {
    found = search(f, consumer, producer, true, steps);
    if (found == GAVE_UP) found = search(f, producer, consumer, false, steps);
  }
  return found == NO_DETOUR;
}

static void absorb(oar_arena *arena, oar_group *group, const oar_group *other) {
  OAR_EACH (item, other->nodes) {
    if (!OAR_PUSH(arena, group->nodes, *item)) return;
    oar_node **place = &group->nodes.items[group->nodes.count - 1];
    for (; place > group->nodes.items && place[-1]->index > (*item)->index; place--) {
      place[0] = place[-1];
    }
    *place = *item;
    (*item)->group = group;
  }
}

static bool try_to_join(fuser *f, oar_group *producer, const oar_group *consumer) {
  oar_domain domain;
  if (producer == consumer || producer->nodes.count + consumer->nodes.count > MOST_NODES ||
      !join_domains(f->target, &producer->domain, &consumer->domain, &domain) ||
      (domain.product && !f->target->fusion.matmul_epilogues) ||
      !all_fit(producer, consumer, &domain) || !all_fit(consumer, producer, &domain) ||
      !are_adjacent(f, producer, consumer)) {
    return false;
  }
  absorb(f->flow->arena, producer, consumer);
  producer->domain = domain;
  return true;
}

// A node of the backward pass, such as a sigmoid's 1 - y, may read only what was stored long ago.
// In that kernel its own value would have to be kept too, so it is better off with its readers.
static bool was_stored_long_ago(const fuser *f, const oar_storage *storage) {
  if (storage->writer->index >= f->last_product) return false;
  OAR_EACH (reader, storage->readers) {
    if ((*reader)->index > f->last_product) break;
    if ((*reader)->group != storage->writer->group) return true;
  }
  return false;
}

static bool join_producers(fuser *f, const oar_node *node) {
  bool joined = false;
  for (size_t i = 0; is_fusible(node) && i < node->operand_count; i++) {
    const oar_storage *storage = oar_storage_of(&node->operands[i]);
    if (!storage->writer) continue;
    if (was_stored_long_ago(f, storage)) {
      OAR_PUSH(f->flow->arena, f->put_off, node);
    } else {
      joined |= try_to_join(f, storage->writer->group, node->group);
    }
  }
  return joined;
}

void oar_fuse(oar_dataflow *flow, const oar_target *target) {
  fuser f = {flow, target};
  OAR_EACH (item, flow->nodes) {
    const oar_node *node = *item;
    f.horizon = node->index;
    if (node->kind == OAR_NODE_MATMUL) f.last_product = node->index;
    if (flow->arena->failed || !join_producers(&f, node)) continue;
    // Now that the group has rows, what it reads once for each of them may fit too.
    for (size_t i = 0; node->kind == OAR_NODE_ROW_REDUCTION && i < node->group->nodes.count; i++) {
      join_producers(&f, node->group->nodes.items[i]);
    }
  }
  f.last_product = 0;
  for (size_t i = 0; i < f.put_off.count && !flow->arena->failed; i++) {
    join_producers(&f, f.put_off.items[i]);
  }
}
