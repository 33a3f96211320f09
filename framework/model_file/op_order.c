// Topological sort by depth-first search. The stack is a linked list, not recursion, because a
// chain of ops may be very long.
#include "framework/model_file/op_order.h"

#include <string.h>

#include "framework/model_file/captures.h"

struct oar_order_node {
  oar_local_op op;
  enum { UNVISITED, ON_STACK, DONE } status;
  oar_names reads;
  size_t next_read;       // The first of `reads` whose producer has not been looked at.
  oar_order_node *below;  // While on the stack, the node that is waiting for this one.
};

// ---- Indexing ----

// Enters a node in a table under `name`, or fails if another node is there. `verb` and `advice`
// are parts of the message.
static void claim(oar_model_reader *reader, oar_hash_table *table, const char *name,
                  const oar_order_node *node, const char *verb, const char *advice) {
  const oar_order_node *other = oar_hash_table_get(table, name);
  if (!other) {
    oar_hash_table_put(reader->scratch, table, name, node);
    return;
  }
  int line = oar_document_line(&reader->document, other->op.message);
  oar_fail(reader->b, "%s already %s \"%s\"%s",
           line ? oar_phrasef("the op on line %d", line).text : "an earlier op", verb, name,
           advice);
}

// An op goes by its own name, or else by its first output's, or else by its type and position.
// With `reuse`, the name in the message belongs to another op.
static const char *local_name(oar_model_reader *reader, const Oarlock__Op *message,
                              size_t position) {
  if (message->name && !message->reuse) return message->name;
  const char *output = oar_first_output(message);
  if (output) return output;
  return oar_arena_printf(reader->scratch, "%s_%zu", oar_type_in_message(message), position);
}

static void index_op(oar_op_order *order, const Oarlock__Op *message, size_t position) {
  oar_model_reader *reader = order->reader;
  oar_order_node *node = &order->nodes[position];
  node->op = (oar_local_op){.message = message, .name = local_name(reader, message, position)};
  node->reads = oar_model_reader_reads(reader, message);
  if (!oar_model_reader_ok(reader)) return;
  oar_frame_blame(reader, order->frame, &node->op);
  for (size_t i = 0; i < message->n_output; i++) {
    if (*message->output[i]) {
      claim(reader, &order->producers, message->output[i], node, "writes", "");
    }
  }
  claim(reader, &order->by_name, node->op.name, node, "has the name",
        "; rename one, or set `reuse` to share parameters");
}

oar_op_order oar_op_order_begin(oar_model_reader *reader, const oar_frame *frame,
                                Oarlock__Op *const *ops, size_t count) {
  oar_op_order order = {
      .reader = reader,
      .frame = frame,
      .nodes = OAR_NEW(reader->scratch, oar_order_node, count),
      .count = count,
  };
  for (size_t i = 0; i < count && oar_model_reader_ok(reader); i++) index_op(&order, ops[i], i);
  return order;
}

// ---- Searching ----

// Returns the node that must be built for a name to exist, or NULL. That is the op that writes the
// name, or the op whose name is its longest dotted prefix, as "fc" makes "fc.weight".
static oar_order_node *producer_of(const oar_op_order *order, const char *name) {
  oar_order_node *producer = oar_hash_table_get(&order->producers, name);
  if (producer || oar_frame_find(order->reader, order->frame, name)) return producer;
  for (size_t length = strlen(name); !producer && length-- > 0;) {
    if (name[length] == '.') producer = oar_hash_table_find(&order->by_name, name, length);
  }
  return producer;
}

// Returns an unbuilt node that must be built before this one, or NULL if there is none left.
static oar_order_node *next_dependency(const oar_op_order *order, oar_order_node *node) {
  while (node->next_read < node->reads.count) {
    oar_order_node *producer = producer_of(order, node->reads.items[node->next_read++]);
    if (producer && producer->status != DONE) return producer;
  }
  // An op that reuses parameters also waits for the op that creates them.
  const Oarlock__Op *message = node->op.message;
  if (!message->reuse || !message->name) return NULL;
  oar_order_node *owner = oar_hash_table_get(&order->by_name, message->name);
  return owner && owner->status != DONE ? owner : NULL;
}

// The cycle is the part of the stack from its top down to `first`.
static void report_cycle(const oar_op_order *order, const oar_order_node *first) {
  oar_phrase path = oar_phrasef("%s", first->op.name);
  for (const oar_order_node *node = order->top; node != first; node = node->below) {
    path = oar_phrasef("%s -> %s", path.text, node->op.name);
  }
  oar_frame_blame(order->reader, order->frame, &first->op);
  oar_fail(order->reader->b, "the op depends on itself, through the cycle %s -> %s", path.text,
           first->op.name);
}

static void push(oar_op_order *order, oar_order_node *node) {
  node->status = ON_STACK;
  node->below = order->top;
  order->top = node;
}

const oar_local_op *oar_op_order_next(oar_op_order *order) {
  while (oar_model_reader_ok(order->reader)) {
    oar_order_node *node = order->top;
    if (!node) {
      if (order->next_root == order->count) return NULL;
      oar_order_node *root = &order->nodes[order->next_root++];
      if (root->status == UNVISITED) push(order, root);
      continue;
    }
    oar_order_node *dependency = next_dependency(order, node);
    if (!dependency) {
      node->status = DONE;
      order->top = node->below;
      return &node->op;
    }
    if (dependency->status == ON_STACK) {
      report_cycle(order, dependency);
    } else {
      push(order, dependency);
    }
  }
  return NULL;
}
