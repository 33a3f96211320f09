// The public functions that read a program back: listing its names, and walking its ops and blocks,
// as an exporter does.
#include "framework/ir/block.h"
#include "framework/ir/program.h"

// ---- Listings ----

// The caller's array. `count` goes on past `capacity`, to tell the caller how much room it needs.
typedef struct {
  const char **names;
  size_t count, capacity;
} name_list;

static void append_name(name_list *list, const char *name) {
  if (!name) return;
  if (list->count < list->capacity) list->names[list->count] = name;
  list->count++;
}

size_t oar_program_list(const oar_program *program, oar_listing listing, const char **names,
                        size_t capacity) {
  const oar_graph *graph = program->graph;
  name_list list = {.names = names, .capacity = capacity};
  switch (listing) {
    case OAR_LIST_INPUTS:
      OAR_EACH (op, graph->ops) {
        if ((*op)->def->kind == OAR_KIND_INPUT) append_name(&list, (*op)->name);
      }
      break;
    case OAR_LIST_PARAMETERS:
      OAR_EACH (op, graph->ops) {
        if ((*op)->state) append_name(&list, (*op)->name);
      }
      break;
    case OAR_LIST_TRAINABLE_PARAMETERS:
      OAR_EACH (op, graph->ops) {
        if ((*op)->state && (*op)->state->trainable) append_name(&list, (*op)->name);
      }
      break;
    case OAR_LIST_OP_TYPES:
      OAR_EACH (op, graph->ops) {
        if (!oar_is_transient((*op)->def)) append_name(&list, (*op)->def->type);
      }
      break;
    case OAR_LIST_OUTPUTS:
      OAR_EACH (output, graph->results) append_name(&list, (*output)->name);
      break;
    case OAR_LIST_VALUES:
      OAR_EACH (binding, graph->names) append_name(&list, binding->name);
      break;
    case OAR_LIST_OPTIMIZERS:
      OAR_EACH (optimizer, program->optimizers) append_name(&list, optimizer->options.name);
      break;
  }
  return list.count;
}

// ---- Ops and blocks ----

const oar_op *oar_value_op(const oar_value *value) { return value->op; }

const char *oar_op_type(const oar_op *op) { return op->def->type; }

oar_value *oar_op_output(const oar_op *op, size_t index) {
  return index < op->output_count ? op->outputs[index] : NULL;
}

// Returns NULL if the op has no such attribute, or if the attribute is not a block.
static const oar_subgraph *find_block(const oar_op *op, const char *name) {
  const oar_attribute *attribute = oar_op_attribute(op, name);
  return attribute ? oar_subgraph_of(attribute) : NULL;
}

oar_value *oar_op_block_argument(const oar_op *op, const char *name, size_t index) {
  const oar_subgraph *block = find_block(op, name);
  return block && index < block->arguments.count ? block->arguments.items[index] : NULL;
}

oar_value *oar_op_block_result(const oar_op *op, const char *name, size_t index) {
  const oar_subgraph *block = find_block(op, name);
  return block && index < block->results.count ? block->results.items[index] : NULL;
}
