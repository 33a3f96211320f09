// Copies a graph object for object, with no builder: nothing is checked, inferred or traced again,
// and every op and value keeps its number. After a failed allocation, the copy is left incomplete.
#include "passes/graph/compact.h"

#include <string.h>

#include "framework/ir/block.h"

typedef struct {
  oar_graph *graph;  // The copy. All that it owns is in its own arena.
  oar_arena scratch;
  oar_hash_table source_infos;     // The copy of each source info, by the original's address.
  oar_hash_table program_tensors;  // The addresses of the tensor attributes of the complete graph.
} compactor;

#define COPY(self, items, count) \
  oar_arena_copy(&(self)->graph->arena, items, count, sizeof(__typeof__(*(items))))

static bool has_failed(const compactor *self) {
  return self->graph->arena.failed || self->scratch.failed;
}

// ---- Attributes ----

// The program's constants may be large, so all plans share them.
static void find_program_tensors(compactor *self, oar_op *const *ops, size_t count) {
  for (size_t i = 0; i < count; i++) {
    for (size_t a = 0, end = oar_attribute_count(ops[i]->def); a < end; a++) {
      const oar_attribute *attribute = &ops[i]->attributes[a];
      const oar_subgraph *block = oar_subgraph_of(attribute);
      if (block) find_program_tensors(self, block->ops.items, block->ops.count);
      if (attribute->type != OAR_ATTRIBUTE_TENSOR) continue;
      oar_hash_table_insert(&self->scratch, &self->program_tensors, &attribute->tensor,
                            sizeof(const oar_feed *), attribute);
    }
  }
}

static const oar_feed *copy_tensor(compactor *self, const oar_feed *tensor) {
  if (oar_hash_table_find(&self->program_tensors, &tensor, sizeof(const oar_feed *))) return tensor;
  oar_feed copy = *tensor;
  copy.shape = COPY(self, tensor->shape, (size_t)tensor->rank);
  copy.data = oar_arena_copy(&self->graph->arena, tensor->data,
                             (size_t)oar_product(tensor->shape, tensor->rank),
                             oar_dtype_size(tensor->dtype));
  return COPY(self, &copy, 1);
}

static const oar_block *copy_block(compactor *self, const oar_subgraph *block, oar_op *holder);

static void copy_attributes(compactor *self, oar_op *op) {
  size_t count = oar_attribute_count(op->def);
  oar_attribute *attributes = COPY(self, op->attributes, count);
  op->attributes = attributes;
  for (size_t i = 0; attributes && i < count; i++) {
    oar_attribute *a = &attributes[i];
    if (!a->name) continue;
    switch (a->type) {
      case OAR_ATTRIBUTE_INT:
      case OAR_ATTRIBUTE_FLOAT:
      case OAR_ATTRIBUTE_BOOL: break;
      case OAR_ATTRIBUTE_STRING: a->s = oar_arena_string(&self->graph->arena, a->s); break;
      case OAR_ATTRIBUTE_INTS: a->ints = COPY(self, a->ints, a->count); break;
      case OAR_ATTRIBUTE_FLOATS: a->floats = COPY(self, a->floats, a->count); break;
      case OAR_ATTRIBUTE_TENSOR: a->tensor = copy_tensor(self, a->tensor); break;
      case OAR_ATTRIBUTE_BLOCK: a->block = copy_block(self, oar_subgraph_of(a), op); break;
    }
  }
}

// ---- Ops and values ----
//
// `copies` holds the copy of each value of a graph, or of one block, by id.

// Ops that share a source info still do in the copy. Its strings belong to the program.
static const oar_source_info *copy_source_info(compactor *self, const oar_op *op) {
  if (!op->source_info) return NULL;
  size_t size = sizeof(const oar_source_info *);
  const oar_source_info *copy = oar_hash_table_find(&self->source_infos, &op->source_info, size);
  if (copy) return copy;
  copy = COPY(self, op->source_info, 1);
  oar_hash_table_insert(&self->scratch, &self->source_infos, &op->source_info, size, copy);
  return copy;
}

static oar_value **define_values(compactor *self, oar_value *const *values, size_t count,
                                 oar_op *op, oar_value **copies) {
  oar_value **defined = OAR_NEW(&self->graph->arena, oar_value *, count);
  for (size_t i = 0; defined && i < count; i++) {
    oar_value *copy = COPY(self, values[i], 1);
    if (!copy) break;
    copy->graph = self->graph;
    copy->op = op;
    copy->replacement = NULL;
    if (copy->symbolic_data) {
      copy->symbolic_data = COPY(self, copy->symbolic_data, (size_t)oar_element_count(&copy->type));
    }
    defined[i] = copies[copy->id] = copy;
  }
  return defined;
}

static oar_value **look_up_values(compactor *self, oar_value *const *values, size_t count,
                                  oar_value *const *copies) {
  oar_value **found = OAR_NEW(&self->graph->arena, oar_value *, count);
  for (size_t i = 0; found && i < count; i++) found[i] = values[i] ? copies[values[i]->id] : NULL;
  return found;
}

static oar_op **copy_ops(compactor *self, oar_op *const *ops, size_t count, oar_value **copies) {
  oar_op **list = OAR_NEW(&self->graph->arena, oar_op *, count);
  for (size_t i = 0; i < count && !has_failed(self); i++) {
    const oar_op *op = ops[i];
    oar_op *copy = list[i] = COPY(self, op, 1);
    if (!copy) break;
    copy->source_info = copy_source_info(self, op);
    copy->inputs = look_up_values(self, op->inputs, op->input_count, copies);
    copy->outputs = define_values(self, op->outputs, op->output_count, copy, copies);
    copy_attributes(self, copy);
  }
  return list;
}

static const oar_block *copy_block(compactor *self, const oar_subgraph *block, oar_op *holder) {
  oar_subgraph *copy = COPY(self, block, 1);
  oar_value **copies = OAR_NEW(&self->scratch, oar_value *, block->value_count);
  if (has_failed(self)) return NULL;
  copy->block.user = copy;
  copy->arguments.items =
      define_values(self, block->arguments.items, block->arguments.count, holder, copies);
  copy->ops.items = copy_ops(self, block->ops.items, block->ops.count, copies);
  copy->results.items = look_up_values(self, block->results.items, block->results.count, copies);
  copy->arguments.capacity = copy->arguments.count;
  copy->ops.capacity = copy->ops.count;
  copy->results.capacity = copy->results.count;
  return &copy->block;
}

static void copy_graph(compactor *self, const oar_graph *graph) {
  oar_graph *copy = self->graph;
  oar_value **copies = OAR_NEW(&self->scratch, oar_value *, graph->value_count);
  copy->ops.items = copy_ops(self, graph->ops.items, graph->ops.count, copies);
  if (has_failed(self)) return;
  copy->ops.count = copy->ops.capacity = graph->ops.count;
  copy->value_count = graph->value_count;
  OAR_EACH (result, graph->results) OAR_PUSH(&copy->arena, copy->results, copies[(*result)->id]);
  OAR_EACH (binding, graph->names) oar_graph_name(copy, binding->name, copies[binding->value->id]);
}

oar_error *oar_compact_graph(const oar_graph *graph, const oar_graph *complete,
                             oar_arena *persistent, oar_graph **copy) {
  compactor self = {.graph = oar_graph_derive(graph, persistent)};
  if (!self.graph) return oar_out_of_memory();
  find_program_tensors(&self, complete->ops.items, complete->ops.count);
  copy_graph(&self, graph);
  bool failed = has_failed(&self);
  oar_arena_free(&self.scratch);
  if (failed) oar_graph_free(self.graph);
  *copy = failed ? NULL : self.graph;
  return failed ? oar_out_of_memory() : NULL;
}
