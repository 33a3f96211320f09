#include "passes/print/graph_listing.h"

#include "framework/ir/attribute.h"
#include "framework/ir/block.h"

void oar_print_value(const oar_value *value, oar_text *out) {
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
    oar_print_value(op->inputs[i], out);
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
    oar_print_value(values[i], out);
    oar_text_printf(out, ": %s%s", oar_dtype_name(values[i]->type.dtype),
                    oar_value_shape_phrase(values[i]).text);
  }
}

static void print_results(oar_value *const *results, size_t count, int indent, oar_text *out) {
  for (size_t i = 0; i < count; i++) {
    oar_text_printf(out, "%*s%s", i ? 0 : indent, "", i ? ", " : "return ");
    oar_print_value(results[i], out);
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
