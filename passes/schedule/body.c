// Turns a group of nodes into a kernel.
#include "ops/primitive/rules.h"
#include "passes/schedule/dataflow.h"

typedef struct {
  oar_arena *arena;
  const oar_group *group;
  oar_instruction_list *body;
} writer;

static int emit(writer *w, oar_instruction instruction) {
  OAR_PUSH(w->arena, *w->body, instruction);
  return (int)w->body->count - 1;
}

static bool same_source(const oar_instruction *a, const oar_instruction *b) {
  const oar_view *x = &a->operand.view, *y = &b->operand.view;
  size_t bytes = (size_t)x->rank * sizeof(int64_t);
  return a->opcode == b->opcode && a->per_row == b->per_row && a->arguments[0] == b->arguments[0] &&
         a->operand.buffer == b->operand.buffer && x->rank == y->rank && x->offset == y->offset &&
         memcmp(x->shape, y->shape, bytes) == 0 && memcmp(x->strides, y->strides, bytes) == 0;
}

// For loads and spreads, which several nodes may ask for.
static int emit_once(writer *w, oar_instruction instruction) {
  OAR_EACH (earlier, *w->body) {
    if (same_source(earlier, &instruction)) return (int)(earlier - w->body->items);
  }
  return emit(w, instruction);
}

static int argument(writer *w, const oar_operand *operand, bool per_row) {
  const oar_node *source = oar_storage_of(operand)->writer;
  oar_dtype dtype = operand->buffer->value->type.dtype;
  if (!source || source->group != w->group) {
    oar_operand read = {operand->buffer, oar_view_coalesce(&operand->view)};
    return emit_once(w, (oar_instruction){OAR_DO_LOAD, dtype, per_row, .operand = read});
  }
  if (w->body->items[source->instruction].per_row == per_row) return source->instruction;
  return emit_once(w, (oar_instruction){OAR_DO_BROADCAST_ROW, dtype, .argument_count = 1,
                                        .arguments = {source->instruction}});
}

static oar_operand destination(const oar_node *node) {
  oar_buffer *buffer = &node->outputs[0]->buffer;
  return (oar_operand){buffer, {1, 0, {oar_element_count(&buffer->value->type)}, {1}}};
}

// Returns the instruction that holds the node's value.
static int compute(writer *w, const oar_node *node) {
  const oar_op *op = node->op;
  oar_instruction next = {.dtype = node->outputs[0]->buffer.value->type.dtype,
                          .per_row = node->count != w->group->domain.count,
                          .map = op ? (oar_map)op->def->map : 0,
                          .op = op};
  for (size_t i = 0; node->kind != OAR_NODE_MATMUL && i < node->operand_count; i++) {
    next.arguments[next.argument_count++] = argument(w, &node->operands[i], next.per_row);
  }
  if (!op || w->arena->failed) return next.arguments[0];
  switch (op->def->kind) {
    case OAR_KIND_MAP: next.opcode = OAR_DO_MAP; break;
    case OAR_KIND_CAST: next.opcode = OAR_DO_CAST; break;
    case OAR_KIND_RANDOM_BITS:
      next.opcode = OAR_DO_RANDOM_BITS;
      next.start = oar_int_attribute(op, "start");
      break;
    case OAR_KIND_MATMUL: next.opcode = OAR_DO_MATMUL; break;
    case OAR_KIND_ARANGE:
      next.opcode = OAR_DO_ARANGE;
      next.start = oar_op_attribute(op, "stop") ? oar_int_attribute(op, "start") : 0;
      next.step = oar_int_attribute(op, "step");
      break;
    case OAR_KIND_REDUCE:
      next.per_row = node->kind == OAR_NODE_ROW_REDUCTION;
      next.opcode = next.per_row ? OAR_DO_REDUCE_ROW : OAR_DO_REDUCE_COLUMN;
      if (!next.per_row) next.operand = destination(node);
      break;
    case OAR_KIND_CHECK:
      next.opcode = OAR_DO_CHECK;
      emit(w, next);
      return next.arguments[0];
    default: return next.arguments[0];  // An update only stores.
  }
  return emit(w, next);
}

static bool must_store(const oar_node *node) {
  const oar_storage *output = node->outputs[0];
  if (node->kind == OAR_NODE_COLUMN_REDUCTION) return false;
  OAR_EACH (reader, output->readers) {
    if ((*reader)->group != node->group) return true;
  }
  return output->is_result || node->kind == OAR_NODE_UPDATE;
}

static void store(writer *w, const oar_node *node) {
  const oar_instruction *value = &w->body->items[node->instruction];
  emit(w, (oar_instruction){OAR_DO_STORE, value->dtype, value->per_row, .argument_count = 1,
                            .arguments = {node->instruction}, .operand = destination(node),
                            .op = node->op});
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

// The longest rows along which every load has one stride.
static int64_t natural_columns(const oar_kernel *kernel, int64_t count) {
  OAR_EACH (instruction, kernel->body) {
    const oar_view *view = &instruction->operand.view;
    if (view->rank > 1) count = common_divisor(count, view->shape[view->rank - 1]);
  }
  return count;
}

static void make_lone_kernel(const oar_dataflow *flow, const oar_node *node, oar_kernel *kernel) {
  kernel->op = node->op;
  kernel->conditions = node->demand;
  kernel->inputs = OAR_NEW(flow->kept, oar_buffer *, node->operand_count);
  kernel->outputs = OAR_NEW(flow->kept, oar_buffer *, node->output_count);
  flow->arena->failed |= flow->kept->failed;
  if (flow->arena->failed) return;
  for (size_t i = 0; i < node->operand_count; i++) kernel->inputs[i] = node->operands[i].buffer;
  for (size_t i = 0; i < node->output_count; i++) kernel->outputs[i] = &node->outputs[i]->buffer;
  if (node->op->def->kind == OAR_KIND_ALL_REDUCE) kernel->bucket = kernel->outputs[0]->bucket;
}

void oar_make_kernel(oar_dataflow *flow, const oar_group *group, oar_kernel *kernel) {
  if (group->nodes.items[0]->kind == OAR_NODE_ALONE) {
    make_lone_kernel(flow, group->nodes.items[0], kernel);
    return;
  }
  writer w = {flow->arena, group, &flow->draft};
  w.body->count = 0;
  OAR_EACH (node, group->nodes) {
    (*node)->instruction = compute(&w, *node);
    if (w.arena->failed) return;
    if (must_store(*node)) store(&w, *node);
  }
  size_t count = w.body->count;
  kernel->body = (oar_instruction_list){
      oar_keep(flow, w.body->items, count, sizeof(oar_instruction)), count, count};
  const oar_domain *domain = &group->domain;
  kernel->columns = domain->columns ? domain->columns : natural_columns(kernel, domain->count);
  kernel->rows = domain->count / kernel->columns;
  kernel->reduces_rows = domain->reduces_rows;
  kernel->reduces_columns = domain->reduces_columns;
  kernel->commits = domain->commits;
  if (!domain->product) return;
  kernel->multiplies = true;
  kernel->conditions = domain->product->demand;
  kernel->left = domain->product->operands[0];
  kernel->right = domain->product->operands[1];
}
