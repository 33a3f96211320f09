// Emits a body in one pass over its group's nodes, with an instruction for each. What comes from
// outside the group is loaded, once, and what is needed outside it is stored.
#include "passes/schedule/emit_body.h"

#include "ops/primitive/schema.h"

typedef struct {
  oar_arena *arena;
  const oar_fusion_group *group;
  oar_instruction_list *code;
} body_builder;

// Appends an instruction, and returns its index.
static int emit(body_builder *e, oar_instruction instruction) {
  OAR_PUSH(e->arena, *e->code, instruction);
  return (int)e->code->count - 1;
}

// ---- Arguments ----------------------------------------------------------------------------------

// Emits a load or a row broadcast, unless an equal one is there already. Returns its index.
static int emit_once(body_builder *e, oar_instruction wanted) {
  OAR_EACH (earlier, *e->code) {
    bool is_equal = earlier->opcode == wanted.opcode && earlier->per_row == wanted.per_row &&
                    earlier->arguments[0] == wanted.arguments[0] &&
                    earlier->operand.buffer == wanted.operand.buffer &&
                    oar_same_view(&earlier->operand.view, &wanted.operand.view);
    if (is_equal) return (int)(earlier - e->code->items);
  }
  return emit(e, wanted);
}

// Returns an instruction that has an operand's value, for each row or for each element.
static int emit_argument(body_builder *e, const oar_operand *operand, bool per_row) {
  const oar_node *producer = oar_producer_of(operand->buffer);
  oar_dtype dtype = oar_buffer_dtype(operand->buffer);
  if (!producer || producer->group != e->group) {
    const oar_operand source = {.buffer = operand->buffer,
                                .view = oar_view_coalesce(&operand->view)};
    const oar_instruction load = {
        .opcode = OAR_DO_LOAD, .dtype = dtype, .per_row = per_row, .operand = source};
    return emit_once(e, load);
  }
  if (e->code->items[producer->instruction].per_row == per_row) return producer->instruction;
  return emit_once(e, (oar_instruction){.opcode = OAR_DO_BROADCAST_ROW,
                                        .dtype = dtype,
                                        .argument_count = 1,
                                        .arguments = {producer->instruction}});
}

// ---- Nodes --------------------------------------------------------------------------------------

// All of the buffer that a node writes, as a vector.
static oar_operand destination_of(const oar_node *node) {
  oar_buffer *buffer = &node->outputs[0]->buffer;
  int64_t elements = oar_element_count(&buffer->value->type);
  return (oar_operand){.buffer = buffer, .view = {.rank = 1, .shape = {elements}, .strides = {1}}};
}

static void select_reduction(const oar_node *node, oar_instruction *instruction) {
  instruction->map = (oar_map)node->op->def->map;
  if (node->kind == OAR_NODE_ROW_REDUCTION) {
    instruction->opcode = OAR_DO_REDUCE_ROW;
    instruction->per_row = true;
  } else {
    instruction->opcode = OAR_DO_REDUCE_COLUMN;
    instruction->operand = destination_of(node);
  }
}

// Sets the opcode for a node's op, and the fields that go with it. Returns false if it has none.
static bool select_opcode(const oar_node *node, oar_instruction *instruction) {
  const oar_op *op = node->op;
  switch (op->def->kind) {
    case OAR_KIND_CAST: instruction->opcode = OAR_DO_CAST; return true;
    case OAR_KIND_CHECK: instruction->opcode = OAR_DO_CHECK; return true;
    case OAR_KIND_WINDOW:
    case OAR_KIND_MATMUL: instruction->opcode = OAR_DO_MATMUL; return true;
    case OAR_KIND_REDUCE: select_reduction(node, instruction); return true;
    case OAR_KIND_MAP:
      instruction->opcode = OAR_DO_MAP;
      instruction->map = (oar_map)op->def->map;
      return true;
    case OAR_KIND_RANDOM_BITS:
      instruction->opcode = OAR_DO_RANDOM_BITS;
      instruction->start = oar_int_attribute(op, "start");
      if (oar_op_attribute(op, "step")) instruction->step = oar_int_attribute(op, "step");
      return true;
    case OAR_KIND_ARANGE:
      instruction->opcode = OAR_DO_ARANGE;
      // As in NumPy, a range with no `stop` runs from 0 up to `start`.
      instruction->start = oar_op_attribute(op, "stop") ? oar_int_attribute(op, "start") : 0;
      instruction->step = oar_int_attribute(op, "step");
      return true;

    // These are not fusible. emit_kernel.c says what becomes of each.
    case OAR_KIND_COMPOSITE:
    case OAR_KIND_INPUT:
    case OAR_KIND_STATE:
    case OAR_KIND_CONSTANT:
    case OAR_KIND_IF:
    case OAR_KIND_WHILE:
    case OAR_KIND_SCAN:
    case OAR_KIND_VJP:
    case OAR_KIND_IS_TRAINING:
    case OAR_KIND_DRAW:
    case OAR_KIND_SIZE:
    case OAR_KIND_ROWS_READ:
    case OAR_KIND_RESHAPE:
    case OAR_KIND_TRANSPOSE:
    case OAR_KIND_SLICE:
    case OAR_KIND_BROADCAST:
    case OAR_KIND_UPDATE:
    case OAR_KIND_KEEP:
    case OAR_KIND_CONCAT:
    case OAR_KIND_UNSLICE:
    case OAR_KIND_GATHER:
    case OAR_KIND_SCATTER_ADD:
    case OAR_KIND_SCATTER:
    case OAR_KIND_LAST_OCCURRENCE:
    case OAR_KIND_SPMM:
    case OAR_KIND_SDDMM:
    case OAR_KIND_CUMULATIVE:
    case OAR_KIND_ATTENTION:
    case OAR_KIND_ATTENTION_GRADIENT:
    case OAR_KIND_HOST:
    case OAR_KIND_ALL_REDUCE:
    case OAR_KIND_LOOP:
    case OAR_KIND_FENCE: break;
  }
  return false;
}

// Emits the code that computes a node's value, and records which instruction has that value.
static oar_error *emit_value(body_builder *e, oar_node *node) {
  oar_instruction instruction = {.dtype = oar_buffer_dtype(&node->outputs[0]->buffer),
                                 .per_row = node->elements != e->group->traits.elements,
                                 .op = node->op};
  // A matmul's operands belong to the kernel, and the body sees only its result.
  size_t argument_count = node->kind == OAR_NODE_MATMUL ? 0 : node->operand_count;
  for (size_t i = 0; i < argument_count; i++) {
    instruction.arguments[i] = emit_argument(e, &node->operands[i], instruction.per_row);
  }
  instruction.argument_count = (int)argument_count;

  // A copy and an update compute nothing. They only store their operand.
  if (node->kind == OAR_NODE_COPY || node->kind == OAR_NODE_UPDATE) {
    node->instruction = instruction.arguments[0];
  } else if (select_opcode(node, &instruction)) {
    int index = emit(e, instruction);
    // A check passes on the value that it checks.
    node->instruction = instruction.opcode == OAR_DO_CHECK ? instruction.arguments[0] : index;
  } else {
    return oar_errorf(OAR_ERROR_PROGRAM, "a bug in Oarlock: %s is fusible, but has no opcode",
                      node->op->def->type);
  }
  return e->arena->failed ? oar_out_of_memory() : NULL;
}

static bool needs_store(const oar_node *node) {
  // A column reduction writes its own results.
  if (node->kind == OAR_NODE_COLUMN_REDUCTION) return false;
  const oar_dataflow_buffer *output = node->outputs[0];
  if (output->is_result || node->kind == OAR_NODE_UPDATE) return true;
  OAR_EACH (consumer, output->consumers) {
    if ((*consumer)->group != node->group) return true;
  }
  return false;
}

static void emit_store(body_builder *e, const oar_node *node) {
  const oar_instruction *value = &e->code->items[node->instruction];
  emit(e, (oar_instruction){.opcode = OAR_DO_STORE,
                            .dtype = value->dtype,
                            .per_row = value->per_row,
                            .argument_count = 1,
                            .arguments = {node->instruction},
                            .operand = destination_of(node),
                            .op = node->op});
}

// ---- The domain ---------------------------------------------------------------------------------

// Unless a matmul or a reduction fixes the row length, it is the longest along which every load has
// a constant stride. A device can then vectorise along a row with no index arithmetic.
static int64_t choose_columns(const oar_fusion_traits *traits, const oar_instruction_list *code) {
  if (traits->columns) return traits->columns;
  int64_t columns = traits->elements;
  OAR_EACH (instruction, *code) {
    const oar_view *view = &instruction->operand.view;
    if (view->rank > 1) columns = oar_gcd(columns, view->shape[view->rank - 1]);
  }
  return columns;
}

oar_error *oar_emit_body(oar_dataflow *flow, const oar_fusion_group *group, oar_fused_body *body) {
  body_builder e = {.arena = flow->scratch, .group = group, .code = &flow->scratch_code};
  e.code->count = 0;
  OAR_EACH (node, group->nodes) {
    OAR_TRY(emit_value(&e, *node));
    if (needs_store(*node)) emit_store(&e, *node);
  }

  size_t count = e.code->count;
  oar_instruction *code = oar_copy_to_schedule(flow, e.code->items, count, sizeof *code);
  if (flow->scratch->failed) return oar_out_of_memory();

  const oar_fusion_traits *traits = &group->traits;
  int64_t columns = choose_columns(traits, e.code);
  *body = (oar_fused_body){.code = {.items = code, .count = count, .capacity = count},
                           .rows = traits->elements / columns,
                           .columns = columns,
                           .reduces_rows = traits->reduces_rows,
                           .slab_rows = traits->slab_rows,
                           .commits = traits->commits};
  return NULL;
}
