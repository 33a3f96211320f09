// Measures what inlining a model's functions would give, so that one past a limit is refused before
// any of it is built. The turns of a `repeat` are alike, so one is visited and counted many times.
#include "framework/model_file/reader.h"

enum { MAX_OPS = 1000000, MAX_NAME_BYTES = 256 << 20, MAX_ATTRIBUTE_BYTES = 1 << 30 };

// The program's own ops, or a function where one op calls it or takes it as a block.
typedef struct call {
  const struct call *caller;
  const Oarlock__Op *op;
  const Oarlock__Function *function;
  int depth;
  double copies;  // The product of the repeats around it.
  size_t prefix_bytes;
} call;

// Doubles, since repeats within repeats overflow any integer.
typedef struct {
  oar_reader *reader;
  double ops, name_bytes, attribute_bytes;
} totals;

static bool is_within_limits(const totals *t) {
  oar_builder *b = t->reader->b;
  if (t->ops > MAX_OPS) oar_fail(b, "inlining gives over %d ops", MAX_OPS);
  if (t->name_bytes > MAX_NAME_BYTES) {
    oar_fail(b, "inlining gives over %d MiB of names", MAX_NAME_BYTES >> 20);
  }
  if (t->attribute_bytes > MAX_ATTRIBUTE_BYTES) {
    oar_fail(b, "inlining gives over %d GiB of attributes", MAX_ATTRIBUTE_BYTES >> 30);
  }
  return oar_builder_ok(b);
}

static const char *name_of(const Oarlock__Op *op) {
  const char *name = op->name ? op->name : oar_first_output(op);
  return name ? name : "";
}

static void add_name(totals *t, const call *in, const char *name) {
  t->name_bytes += in->copies * (double)(in->prefix_bytes + strlen(name) + 1);
}

static void add_names(totals *t, const call *in, char *const *names, size_t count) {
  for (size_t i = 0; i < count; i++) add_name(t, in, names[i]);
}

// What a `ref` leads to. One that leads nowhere is left for the builder to report.
static const Oarlock__Attribute *value_of(const call *in, const Oarlock__Attribute *attribute) {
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

static void add_op(totals *t, const call *in, const Oarlock__Op *op);

// `part_bytes` is what follows the op's name in the prefix: a turn's number, or a block's name.
static void add_call(totals *t, const call *in, const Oarlock__Op *op,
                     const Oarlock__Function *function, int64_t turns, size_t part_bytes) {
  // The builder refuses recursion, and calls that nest too deep.
  if (in->depth >= OAR_MAX_CALL_DEPTH) return;
  for (const call *outer = in; outer; outer = outer->caller) {
    if (outer->function == function) return;
  }
  const char *output = op->reuse ? oar_first_output(op) : NULL;  // Then that names its values.
  const call callee = {
      .caller = in,
      .op = op,
      .function = function,
      .depth = in->depth + 1,
      .copies = in->copies * (double)turns,
      .prefix_bytes =
          in->prefix_bytes + strlen(name_of(op)) + (output ? strlen(output) : 0) + part_bytes,
  };
  if (!function->n_op) t->ops += callee.copies;  // Even a call that builds nothing takes time.
  for (size_t i = 0; i < function->n_op; i++) {
    add_op(t, &callee, function->op[i]);
    if (!is_within_limits(t)) return;
  }
  add_names(t, &callee, function->input, function->n_input);
  add_names(t, &callee, function->output, function->n_output);
}

static void add_attribute(totals *t, const call *in, const Oarlock__Op *op,
                          const Oarlock__Attribute *attribute) {
  const Oarlock__Attribute *value = value_of(in, attribute);
  if (!value) return;
  if (in->function) t->attribute_bytes += in->copies * bytes_of(value);
  const Oarlock__Function *block = oar_reader_block(t->reader, op, attribute->name, value->s);
  if (block) add_call(t, in, op, block, 1, strlen(attribute->name) + strlen(".."));
}

static void add_op(totals *t, const call *in, const Oarlock__Op *op) {
  if (in->function) {
    add_name(t, in, name_of(op));
    add_names(t, in, op->input, op->n_input);
    add_names(t, in, op->output, op->n_output);
  }
  const Oarlock__Function *function =
      op->type ? oar_hash_table_get(&t->reader->functions, op->type) : NULL;
  if (!function) {
    t->ops += in->copies;
    for (size_t i = 0; i < op->n_attr && oar_builder_ok(t->reader->b); i++) {
      add_attribute(t, in, op, op->attr[i]);
    }
    return;
  }
  int64_t turns = op->has_repeat ? oar_max(op->repeat, 1) : 1;
  size_t part_bytes = op->has_repeat ? strlen(oar_phrasef(".%d.", op->repeat).text) : 1;
  if (op->recompute) t->ops += in->copies * (double)turns;
  add_call(t, in, op, function, turns, part_bytes);
}

void oar_reader_check_size(oar_reader *reader) {
  const Oarlock__Program *model = reader->document.program;
  totals t = {.reader = reader};
  const call top = {.copies = 1};
  for (size_t i = 0; is_within_limits(&t) && i < model->n_op; i++) {
    const Oarlock__Op *op = model->op[i];
    oar_reader_set_location(reader, op, op->type ? op->type : "op",
                            *name_of(op) ? name_of(op) : NULL);
    add_op(&t, &top, op);
  }
}
