// Writes the body of a fused kernel: an instruction for each node of its group, with loads for what
// comes from outside the group and stores for what is read outside it.
#include "passes/schedule/body.h"

#include "ops/primitive/shape_inference.h"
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
static int64_t natural_columns(const oar_instruction_list *code, int64_t count) {
  OAR_EACH (instruction, *code) {
    const oar_view *view = &instruction->operand.view;
    if (view->rank > 1) count = common_divisor(count, view->shape[view->rank - 1]);
  }
  return count;
}

bool oar_emit_body(oar_dataflow *flow, const oar_group *group, oar_fused_body *body) {
  writer w = {flow->arena, group, &flow->draft};
  w.body->count = 0;
  OAR_EACH (node, group->nodes) {
    (*node)->instruction = compute(&w, *node);
    if (w.arena->failed) return false;
    if (must_store(*node)) store(&w, *node);
  }
  size_t count = w.body->count;
  oar_instruction *code = oar_keep(flow, w.body->items, count, sizeof *code);
  if (flow->arena->failed) return false;

  const oar_domain *domain = &group->domain;
  *body = (oar_fused_body){.code = {.items = code, .count = count, .capacity = count},
                           .commits = domain->commits};
  body->columns = domain->columns ? domain->columns : natural_columns(&body->code, domain->count);
  body->rows = domain->count / body->columns;
  if (domain->reduces_rows) body->reduces = OAR_REDUCES_ROWS;
  if (domain->reduces_columns) body->reduces = OAR_REDUCES_COLUMNS;
  return true;
}
