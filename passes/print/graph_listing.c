// Prints each op as "OUTPUTS = TYPE(INPUTS, ATTRIBUTES)". Attributes at their defaults are left
// out, and a block is printed below its op, like a nested function.
#include "passes/print/graph_listing.h"

#include "framework/ir/attribute.h"
#include "framework/ir/block.h"

enum { INDENT = 2 };

void oar_print_value(const oar_value *value, oar_text *out) {
  if (!value) {
    oar_text_printf(out, "_");
  } else if (value->name) {
    oar_text_printf(out, "%s", value->name);
  } else {
    oar_text_printf(out, "%%%zu", value->id);
  }
}

static void print_values(oar_value *const *values, size_t count, oar_text *out) {
  for (size_t i = 0; i < count; i++) {
    if (i > 0) oar_text_printf(out, ", ");
    oar_print_value(values[i], out);
  }
}

static void print_values_with_types(oar_value *const *values, size_t count, oar_text *out) {
  for (size_t i = 0; i < count; i++) {
    if (i > 0) oar_text_printf(out, ", ");
    oar_print_value(values[i], out);
    oar_text_printf(out, ": %s%s", oar_dtype_name(values[i]->type.dtype),
                    oar_value_shape_phrase(values[i]).text);
  }
}

static void print_return(oar_value *const *results, size_t count, int indent, oar_text *out) {
  if (!count) return;
  oar_text_printf(out, "%*sreturn ", indent, "");
  print_values(results, count, out);
  oar_text_printf(out, "\n");
}

// Prints the inputs, up to the last that is given, and then the attributes that are not blocks.
static void print_arguments(const oar_op *op, oar_text *out) {
  size_t input_count = op->input_count;
  while (input_count && !op->inputs[input_count - 1]) input_count--;
  print_values(op->inputs, input_count, out);

  const char *separator = input_count ? ", " : "";
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_attribute *attribute = &op->attributes[i];
    if (!attribute->name || oar_attribute_is_default(&op->def->attributes[i], attribute)) continue;
    if (oar_subgraph_of(attribute)) continue;
    oar_text_printf(out, "%s%s=", separator, attribute->name);
    oar_attribute_print(attribute, out);
    separator = ", ";
  }
}

static void print_op(const oar_op *op, int indent, oar_text *out);

static void print_block(const char *name, const oar_subgraph *block, int indent, oar_text *out) {
  oar_text_printf(out, "%*s%s(", indent, "", name);
  print_values_with_types(block->arguments.items, block->arguments.count, out);
  oar_text_printf(out, "):\n");
  OAR_EACH (op, block->ops) print_op(*op, indent + INDENT, out);
  print_return(block->results.items, block->results.count, indent + INDENT, out);
}

static void print_op(const oar_op *op, int indent, oar_text *out) {
  oar_text_printf(out, "%*s", indent, "");
  print_values_with_types(op->outputs, op->output_count, out);
  oar_text_printf(out, "%s%s(", op->output_count ? " = " : "", op->def->type);
  print_arguments(op, out);
  oar_text_printf(out, ")\n");
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (block) print_block(op->attributes[i].name, block, indent + INDENT, out);
  }
}

void oar_print_graph(const oar_graph *graph, oar_text *out) {
  OAR_EACH (op, graph->ops) print_op(*op, 0, out);
  print_return(graph->results.items, graph->results.count, 0, out);
}
