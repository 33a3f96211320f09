#include "passes/print/print.h"

#include <inttypes.h>

#include "framework/ir/attribute.h"
#include "framework/ir/block.h"

static void print_value(const oar_value *value, oar_text *out) {
  if (!value) {
    oar_text_printf(out, "_");
  } else if (value->name) {
    oar_text_printf(out, "%s", value->name);
  } else {
    oar_text_printf(out, "%%%zu", value->id);
  }
}

static void print_arguments(const oar_op *op, oar_text *out) {
  size_t count = op->input_count;
  while (count && !op->inputs[count - 1]) count--;
  const char *separator = "";
  for (size_t i = 0; i < count; i++, separator = ", ") {
    oar_text_printf(out, "%s", separator);
    print_value(op->inputs[i], out);
  }
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_attribute *attribute = &op->attributes[i];
    if (!attribute->name || oar_attribute_is_default(&op->def->attributes[i], attribute)) continue;
    if (oar_subgraph_of(attribute)) continue;
    oar_text_printf(out, "%s%s=", separator, attribute->name);
    oar_attribute_print(attribute, out);
    separator = ", ";
  }
}

static void print_typed(oar_value *const *values, size_t count, oar_text *out) {
  for (size_t i = 0; i < count; i++) {
    oar_text_printf(out, "%s", i ? ", " : "");
    print_value(values[i], out);
    oar_text_printf(out, ": %s%s", oar_dtype_name(values[i]->type.dtype),
                    oar_value_shape_phrase(values[i]).text);
  }
}

static void print_results(oar_value *const *results, size_t count, int indent, oar_text *out) {
  for (size_t i = 0; i < count; i++) {
    oar_text_printf(out, "%*s%s", i ? 0 : indent, "", i ? ", " : "return ");
    print_value(results[i], out);
  }
  if (count) oar_text_printf(out, "\n");
}

static void print_op(const oar_op *op, int indent, oar_text *out) {
  oar_text_printf(out, "%*s", indent, "");
  print_typed(op->outputs, op->output_count, out);
  oar_text_printf(out, "%s%s(", op->output_count ? " = " : "", op->def->type);
  print_arguments(op, out);
  oar_text_printf(out, ")\n");
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    oar_text_printf(out, "%*s%s(", indent + 2, "", op->attributes[i].name);
    print_typed(block->arguments.items, block->arguments.count, out);
    oar_text_printf(out, "):\n");
    OAR_EACH (inner, block->ops) print_op(*inner, indent + 4, out);
    print_results(block->results.items, block->results.count, indent + 4, out);
  }
}

void oar_print_graph(const oar_graph *graph, oar_text *out) {
  OAR_EACH (op, graph->ops) print_op(*op, 0, out);
  print_results(graph->results.items, graph->results.count, 0, out);
}

static const char *origin_name(const oar_op *op) {
  return op && op->source_info && op->source_info->name ? op->source_info->name : NULL;
}

static bool is_first_of_origin(const oar_kernel *kernel, const oar_instruction *instruction) {
  const char *name = origin_name(instruction->op);
  for (const oar_instruction *other = kernel->body.items; name && other < instruction; other++) {
    if (origin_name(other->op) && strcmp(origin_name(other->op), name) == 0) return false;
  }
  return name != NULL;
}

oar_phrase oar_kernel_title(const oar_kernel *kernel) {
  if (kernel->bucket) {
    size_t count = kernel->op->input_count;
    return oar_phrasef("all_reduce of %zu bytes: %zu tensor%s", kernel->bucket->bytes, count,
                       count == 1 ? "" : "s");
  }
  if (kernel->op) {
    const char *name = origin_name(kernel->op);
    return oar_phrasef("%s %s: %s", kernel->op->def->type,
                       oar_value_shape_phrase(kernel->op->outputs[0]).text, name ? name : "");
  }
  oar_phrase title = oar_phrasef("fused [%" PRId64 ", %" PRId64 "]", kernel->rows, kernel->columns);
  if (kernel->multiplies) {
    const oar_view *left = &kernel->left.view;
    title = oar_phrasef("matmul%s [%" PRId64 ", %" PRId64 "] of depth %" PRId64,
                        kernel->body.count > 2 ? "+fused" : "", kernel->rows, kernel->columns,
                        left->shape[left->rank - 1]);
  }
  const char *separator = ": ";
  OAR_EACH (instruction, kernel->body) {
    if (!is_first_of_origin(kernel, instruction)) continue;
    title = oar_phrasef("%s%s%s", title.text, separator, origin_name(instruction->op));
    separator = ", ";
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
  print_value(value, out);
  if (view->offset) oar_text_printf(out, "+%" PRId64, view->offset);
  if (view->rank < 2) return;
  oar_text_printf(out, " %s by %s", oar_shape_phrase(view->shape, view->rank).text,
                  oar_shape_phrase(view->strides, view->rank).text);
}

static void print_instruction(const oar_kernel *kernel, const oar_instruction *instruction,
                              oar_text *out) {
  static const char *const plain[OAR_DO_REDUCE_COLUMN + 1] = {
      [OAR_DO_LOAD] = "load", [OAR_DO_BROADCAST_ROW] = "spread", [OAR_DO_STORE] = "store"};
  oar_opcode opcode = instruction->opcode;
  oar_text_printf(out, "    ");
  if (opcode < OAR_DO_CHECK) {
    oar_text_printf(out, "r%td: %s%s = ", instruction - kernel->body.items,
                    oar_dtype_name(instruction->dtype), instruction->per_row ? " per row" : "");
  }
  oar_text_printf(out, "%s", plain[opcode] ? plain[opcode] : instruction->op->def->type);
  for (int i = 0; i < instruction->argument_count; i++) {
    oar_text_printf(out, " r%d", instruction->arguments[i]);
  }
  if (opcode == OAR_DO_MATMUL) {
    print_operand(&kernel->left, out);
    print_operand(&kernel->right, out);
  }
  if (opcode >= OAR_DO_STORE) oar_text_printf(out, " to");
  if (instruction->operand.buffer) print_operand(&instruction->operand, out);
  oar_text_printf(out, "\n");
}

void oar_print_kernel(const oar_kernel *kernel, oar_text *out) {
  oar_text_printf(out, "  %s\n", oar_kernel_title(kernel).text);
  for (const oar_predicate *each = kernel->conditions; each; each = each->next) {
    oar_text_printf(out, "    skipped %s", each->truth ? "unless" : "if");
    print_operand(&(oar_operand){each->buffer, {0, each->offset}}, out);
    oar_text_printf(out, "\n");
  }
  for (size_t i = 0; kernel->bucket && i < kernel->op->output_count; i++) {
    oar_text_printf(out, "    from byte %zu: ", kernel->outputs[i]->place_in_bucket);
    print_value(kernel->op->outputs[i], out);
    oar_text_printf(out, " %s\n", oar_value_shape_phrase(kernel->op->outputs[i]).text);
  }
  OAR_EACH (instruction, kernel->body) print_instruction(kernel, instruction, out);
}
