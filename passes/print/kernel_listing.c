#include "passes/print/kernel_listing.h"

#include <inttypes.h>

#include "passes/print/graph_listing.h"

static const char *origin_name(const oar_op *op) {
  return op && op->source_info && op->source_info->name ? op->source_info->name : NULL;
}

static bool is_first_with_name(const oar_fused_body *body, size_t index, const char *name) {
  for (size_t i = 0; i < index; i++) {
    const char *other = origin_name(body->code.items[i].op);
    if (other && strcmp(other, name) == 0) return false;
  }
  return true;
}

const char *oar_next_kernel_op_name(const oar_kernel *kernel, size_t *cursor) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) return (*cursor)++ == 0 ? origin_name(kernel->op) : NULL;
  while (*cursor < body->code.count) {
    size_t index = (*cursor)++;
    const char *name = origin_name(body->code.items[index].op);
    if (name && is_first_with_name(body, index, name)) return name;
  }
  return NULL;
}

// What a kernel does and on what shape.
static oar_phrase kernel_heading(const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body)
    return oar_phrasef("%s %s", kernel->op->def->type,
                       oar_value_shape_phrase(kernel->op->outputs[0]).text);
  oar_phrase domain = oar_phrasef("[%" PRId64 ", %" PRId64 "]", body->rows, body->columns);
  if (kernel->kind == OAR_KERNEL_FUSED) return oar_phrasef("fused %s", domain.text);
  bool only_stores = body->code.count == 2;
  return oar_phrasef("matmul%s %s with K = %" PRId64, only_stores ? "" : "+fused", domain.text,
                     oar_matmul_k(&kernel->matmul));
}

oar_phrase oar_kernel_title(const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) {
    size_t count = kernel->inputs.count;
    return oar_phrasef("all_reduce of %zu bytes: %zu tensor%s", kernel->all_reduce.bucket->bytes,
                       count, count == 1 ? "" : "s");
  }
  oar_phrase title = kernel_heading(kernel);
  const char *separator = ": ";
  const char *name;
  for (size_t cursor = 0; (name = oar_next_kernel_op_name(kernel, &cursor)); separator = ", ") {
    title = oar_phrasef("%s%s%s", title.text, separator, name);
  }
  return title;
}

static void print_operand(const oar_operand *operand, oar_text *out) {
  const oar_value *value = operand->buffer->value;
  const oar_view *view = &operand->view;
  if (operand->buffer->role == OAR_BUFFER_CONSTANT && oar_view_is_uniform(view)) {
    oar_dtype dtype = value->type.dtype;
    const void *data = oar_known_data(value);
    if (oar_is_floating(dtype)) {
      oar_text_printf(out, " %s", oar_number(oar_load_float(dtype, data, view->offset)).text);
    } else {
      oar_text_printf(out, " %" PRId64, oar_load_int(dtype, data, view->offset));
    }
    return;
  }
  oar_text_printf(out, " ");
  oar_print_value(value, out);
  if (view->offset) oar_text_printf(out, "+%" PRId64, view->offset);
  if (view->rank < 2) return;
  oar_text_printf(out, " %s by %s", oar_shape_phrase(view->shape, view->rank).text,
                  oar_shape_phrase(view->strides, view->rank).text);
}

static const char *instruction_name(const oar_instruction *instruction) {
  if (instruction->opcode == OAR_DO_LOAD) return "load";
  if (instruction->opcode == OAR_DO_STORE) return "store";
  if (instruction->opcode == OAR_DO_BROADCAST_ROW) return "broadcast_row";
  return instruction->op->def->type;
}

static void print_instruction(const oar_kernel *kernel, const oar_instruction *instruction,
                              oar_text *out) {
  oar_opcode opcode = instruction->opcode;
  oar_text_printf(out, "    ");
  if (oar_opcode_has_value(opcode)) {
    oar_text_printf(out, "r%td: %s%s = ", instruction - oar_kernel_body(kernel)->code.items,
                    oar_dtype_name(instruction->dtype), instruction->per_row ? " per row" : "");
  }
  oar_text_printf(out, "%s", instruction_name(instruction));
  for (int i = 0; i < instruction->argument_count; i++) {
    oar_text_printf(out, " r%d", instruction->arguments[i]);
  }
  if (opcode == OAR_DO_MATMUL) {
    print_operand(&kernel->matmul.left, out);
    print_operand(&kernel->matmul.right, out);
  }
  if (opcode == OAR_DO_STORE || opcode == OAR_DO_REDUCE_COLUMN) oar_text_printf(out, " to");
  if (instruction->operand.buffer) print_operand(&instruction->operand, out);
  oar_text_printf(out, "\n");
}

void oar_print_kernel(const oar_kernel *kernel, oar_text *out) {
  oar_text_printf(out, "  %s\n", oar_kernel_title(kernel).text);
  for (const oar_predicate *each = kernel->predicate; each; each = each->next) {
    oar_text_printf(out, "    skipped %s", each->truth ? "unless" : "if");
    print_operand(&(oar_operand){each->buffer, {0, each->offset}}, out);
    oar_text_printf(out, "\n");
  }
  for (size_t i = 0; kernel->kind == OAR_KERNEL_ALL_REDUCE && i < kernel->outputs.count; i++) {
    oar_text_printf(out, "    from byte %zu: ", kernel->outputs.items[i]->offset_in_bucket);
    oar_print_value(kernel->op->outputs[i], out);
    oar_text_printf(out, " %s\n", oar_value_shape_phrase(kernel->op->outputs[i]).text);
  }
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body) return;
  OAR_EACH (instruction, body->code) print_instruction(kernel, instruction, out);
}
