// Estimates what inlining would produce by walking the call tree. The iterations of a `repeat` are
// alike, so the walk visits one and multiplies.
#include "framework/model_file/inlined_size.h"

#include <string.h>

enum { MAX_OPS = 1000000, MAX_NAME_BYTES = 256 << 20, MAX_ATTRIBUTE_BYTES = 1 << 30 };

// A node of the call tree: a function that `op` calls or takes as a block. At the root, which
// stands for the program's own ops, `caller`, `op` and `function` are NULL.
typedef struct call_node {
  const struct call_node *caller;
  const Oarlock__Op *op;
  const Oarlock__Function *function;
  int depth;
  double copies;        // How often it is inlined: the product of the enclosing repeats.
  size_t prefix_bytes;  // The length of the prefix that its names get.
} call_node;

// The totals are doubles because nested repeats can overflow any integer.
typedef struct {
  oar_model_reader *reader;
  double ops, name_bytes, attribute_bytes;
} totals;

static bool is_within_limits(const totals *t) {
  oar_builder *b = t->reader->b;
  if (t->ops > MAX_OPS) oar_fail(b, "inlining the functions exceeds the limit of %d ops", MAX_OPS);
  if (t->name_bytes > MAX_NAME_BYTES) {
    oar_fail(b, "inlining the functions exceeds the limit of %d MiB of names",
             MAX_NAME_BYTES >> 20);
  }
  if (t->attribute_bytes > MAX_ATTRIBUTE_BYTES) {
    oar_fail(b, "inlining the functions exceeds the limit of %d GiB of attributes",
             MAX_ATTRIBUTE_BYTES >> 30);
  }
  return oar_builder_ok(b);
}

static const char *name_of(const Oarlock__Op *op) {
  const char *name = op->name ? op->name : oar_first_output(op);
  return name ? name : "";
}

static void add_name(totals *t, const call_node *in, const char *name) {
  t->name_bytes += in->copies * (double)(in->prefix_bytes + strlen(name) + 1);
}

static void add_names(totals *t, const call_node *in, char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++) add_name(t, in, names[i]);
}

// Follows `ref`s to an attribute that has a value. A broken `ref` is reported when its op is built.
static const Oarlock__Attribute *follow_refs(const call_node *in,
                                             const Oarlock__Attribute *attribute) {
  for (; attribute && attribute->ref && in->function; in = in->caller) {
    const char *ref = attribute->ref;
    attribute = oar_attribute_named(in->op->attr, in->op->n_attr, ref);
    if (!attribute) attribute = oar_attribute_named(in->function->attr, in->function->n_attr, ref);
  }
  return attribute;
}

static double bytes_of(const Oarlock__Attribute *a) {
  size_t bytes = sizeof(oar_attribute) + (a->n_ints + a->n_floats) * sizeof(double);
  if (a->s) bytes += strlen(a->s);
  if (!a->tensor) return (double)bytes;
  double data = (double)oar_dtype_size((oar_dtype)a->tensor->dtype);
  for (size_t axis = 0; axis < a->tensor->n_shape; axis++) data *= (double)a->tensor->shape[axis];
  return (double)bytes + (data > 0 ? data : 0);
}

static void add_op(totals *t, const call_node *in, const Oarlock__Op *op);

// `suffix_bytes` is the length of what follows the op's name in the prefix, such as ".12." for an
// iteration or ".body." for a block.
static void add_call(totals *t, const call_node *in, const Oarlock__Op *op,
                     const Oarlock__Function *function, int64_t iterations, size_t suffix_bytes) {
  // Recursion, and calls that nest too deeply, are reported when they are built.
  if (in->depth >= OAR_MAX_CALL_DEPTH) return;
  for (const call_node *outer = in; outer; outer = outer->caller) {
    if (outer->function == function) return;
  }
  // With `reuse`, the call's first output takes the place of its name in the prefix.
  const char *output = op->reuse ? oar_first_output(op) : NULL;
  size_t name_bytes = strlen(name_of(op)) + (output ? strlen(output) : 0);
  const call_node callee = {
      .caller = in,
      .op = op,
      .function = function,
      .depth = in->depth + 1,
      .copies = in->copies * (double)iterations,
      .prefix_bytes = in->prefix_bytes + name_bytes + suffix_bytes,
  };
  if (!function->n_op) t->ops += callee.copies;  // Even a call that builds nothing takes time.
  for (size_t i = 0; i < function->n_op; i++) {
    add_op(t, &callee, function->op[i]);
    if (!is_within_limits(t)) return;
  }
  add_names(t, &callee, function->input, function->n_input);
  add_names(t, &callee, function->output, function->n_output);
}

static void add_attribute(totals *t, const call_node *in, const Oarlock__Op *op,
                          const Oarlock__Attribute *attribute) {
  const Oarlock__Attribute *value = follow_refs(in, attribute);
  if (!value) return;
  if (in->function) t->attribute_bytes += in->copies * bytes_of(value);
  const Oarlock__Function *block = oar_model_reader_block(t->reader, op, attribute->name, value->s);
  if (block) add_call(t, in, op, block, 1, strlen(attribute->name) + strlen(".."));
}

static void add_op(totals *t, const call_node *in, const Oarlock__Op *op) {
  // Names at the top level are not counted, because the file's own size bounds them.
  if (in->function) {
    add_name(t, in, name_of(op));
    add_names(t, in, op->input, op->n_input);
    add_names(t, in, op->output, op->n_output);
  }
  const Oarlock__Function *function = oar_model_reader_function(t->reader, op->type);
  if (!function) {
    t->ops += in->copies;
    for (size_t i = 0; i < op->n_attr && oar_builder_ok(t->reader->b); i++) {
      add_attribute(t, in, op, op->attr[i]);
    }
    return;
  }
  int64_t iterations = op->has_repeat ? oar_max(op->repeat, 1) : 1;
  size_t suffix_bytes = op->has_repeat ? strlen(oar_phrasef(".%d.", op->repeat).text) : 1;
  // A recomputed call ends with a `recompute` op.
  if (op->recompute) t->ops += in->copies * (double)iterations;
  add_call(t, in, op, function, iterations, suffix_bytes);
}

void oar_model_reader_check_size(oar_model_reader *reader) {
  const Oarlock__Program *model = reader->document.program;
  totals t = {.reader = reader};
  const call_node top = {.copies = 1};
  for (size_t i = 0; is_within_limits(&t) && i < model->n_op; i++) {
    const Oarlock__Op *op = model->op[i];
    oar_model_reader_set_location(reader, op, oar_type_in_message(op),
                                  *name_of(op) ? name_of(op) : NULL);
    add_op(&t, &top, op);
  }
}
