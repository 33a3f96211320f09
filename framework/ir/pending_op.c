// Creates pending ops, checks them against their schemas and appends them to the graph.
#include "framework/ir/pending_op.h"

#include "framework/ir/attribute.h"
#include "framework/ir/random_stream.h"

// ---- Creating ----

// Chooses the random stream of an op that a rule builds. The rule's first draw takes the stream of
// the rule's own op, so decomposing an op changes none of its random numbers. Later draws get
// derived streams, and so do composites, because they may contain draws.
static uint32_t next_random_stream(oar_scope *scope, const oar_op_def *def) {
  if (def->kind != OAR_KIND_DRAW && !oar_is_composite(def)) return 0;
  if (def->kind == OAR_KIND_DRAW && !scope->is_stream_taken) {
    scope->is_stream_taken = true;
    return scope->random_stream;
  }
  return oar_child_random_stream(scope->random_stream, scope->child_count++);
}

// Copies `prototype` into the graph's arena, with `given` inputs and NULL for the others.
static oar_op *allocate_op(oar_builder *b, const oar_op *prototype, oar_value *const *inputs,
                           size_t given, size_t input_count) {
  oar_op *op = oar_arena_copy(&b->graph->arena, prototype, 1, sizeof *op);
  if (!op) return oar_fail_with(b, oar_out_of_memory());
  op->input_count = input_count;
  op->inputs = OAR_NEW(&b->graph->arena, oar_value *, op->input_count);
  if (!oar_builder_ok(b)) return oar_fail_with(b, oar_out_of_memory());
  for (size_t i = 0; i < given; i++) op->inputs[i] = inputs[i];
  return op;
}

oar_op *oar_pending_op(oar_builder *b, const oar_op_def *def, const oar_op_spec *spec) {
  if (!def || !oar_builder_ok(b)) return NULL;
  oar_op op = {
      .def = def,
      .source_info = b->scope.source_info,
      .random_stream = next_random_stream(&b->scope, def),
  };
  oar_error *error = oar_attributes_resolve(b->graph->persistent, def, spec->attributes,
                                            spec->attribute_count, &op.attributes);
  if (error) return oar_fail_with(b, error);
  size_t given = spec->input_count, port_count = oar_port_count(def->inputs);
  return allocate_op(b, &op, spec->inputs, given, given > port_count ? given : port_count);
}

oar_op *oar_pending_copy(oar_builder *b, const oar_op *op, oar_value *const *inputs) {
  return oar_builder_ok(b) ? allocate_op(b, op, inputs, op->input_count, op->input_count) : NULL;
}

// ---- Checking ----

// Describes the set of element types that a port takes, to follow "must be".
static const char *dtypes_phrase(unsigned dtypes) {
  switch (dtypes) {
    case OAR_FLOATING: return "floating";
    case OAR_INTEGER: return "an integer";
    case OAR_NUMERIC: return "a number";
    default: return oar_dtype_name((oar_dtype)__builtin_ctz(dtypes));  // A set of one type.
  }
}

static void check_input(oar_builder *b, const oar_port *port, const oar_value *input) {
  if (!input) {
    bool is_required = port->use == OAR_PORT_SINGLE || port->use == OAR_PORT_VARIADIC;
    if (is_required) oar_fail(b, "input \"%s\" is missing", port->name);
  } else if (input->graph != b->graph) {
    oar_fail(b, "input \"%s\" is not a value of this program", port->name);
  } else if (!oar_graph_contains(b->graph, input)) {
    oar_fail(b, "input \"%s\" is a value within a block, which must return it", port->name);
  } else if (!(port->dtypes & 1u << input->type.dtype)) {
    oar_fail(b, "input \"%s\" must be %s, not %s", port->name, dtypes_phrase(port->dtypes),
             oar_dtype_name(input->type.dtype));
  }
}

static void check_inputs(oar_builder *b, const oar_op *op) {
  size_t port_count = oar_port_count(op->def->inputs);
  bool is_variadic = port_count && op->def->inputs[port_count - 1].use == OAR_PORT_VARIADIC;
  if (op->input_count > port_count && !is_variadic) {
    oar_fail(b, "%s takes at most %zu input%s, not %zu", op->def->type, port_count,
             port_count == 1 ? "" : "s", op->input_count);
    return;
  }
  for (size_t i = 0; i < op->input_count; i++) {
    check_input(b, &op->def->inputs[i < port_count ? i : port_count - 1], op->inputs[i]);
  }
}

// Expresses a value as an attribute of the given type. Returns false if the value's elements are
// not known yet, or if it has too many axes.
static bool as_attribute(const oar_value *value, oar_attribute_type type, oar_attribute *result) {
  const void *data = oar_known_data(value);
  int max_rank = type == OAR_ATTRIBUTE_INTS ? 1 : 0;
  if (!data || value->type.rank > max_rank) return false;
  *result = (oar_attribute){.type = type, .count = (size_t)oar_element_count(&value->type)};
  if (type == OAR_ATTRIBUTE_INTS) {
    result->ints = data;
  } else if (oar_is_floating(value->type.dtype)) {
    result->f = oar_load_float(value->type.dtype, data, 0);
  } else {
    result->type = OAR_ATTRIBUTE_INT;
    result->i = oar_load_int(value->type.dtype, data, 0);
  }
  return true;
}

// Replaces input `input_index` by attribute `attribute_index`, if the input's value is known.
static void fold_into_attribute(oar_builder *b, oar_op *op, size_t input_index,
                                int attribute_index) {
  const oar_attribute_def *def = &op->def->attributes[attribute_index];
  oar_attribute known;
  if (!as_attribute(op->inputs[input_index], def->value.type, &known)) return;

  // Copies of an op share its attribute array, so this op needs an array of its own.
  oar_arena *persistent = b->graph->persistent;
  oar_attribute *attributes =
      oar_arena_copy(persistent, op->attributes, oar_attribute_count(op->def), sizeof *attributes);
  if (!attributes) return;
  oar_fail_with(b, oar_attribute_coerce(persistent, def, &known, &attributes[attribute_index]));
  op->attributes = attributes;
  op->inputs[input_index] = NULL;
}

static void check_attributes(oar_builder *b, oar_op *op) {
  const oar_op_def *def = op->def;
  bool is_given_as_input[OAR_MAX_ATTRIBUTES] = {0};
  for (size_t i = 0, port_count = oar_port_count(def->inputs); i < port_count; i++) {
    if (def->inputs[i].use != OAR_PORT_ATTRIBUTE || !op->inputs[i]) continue;
    int index = oar_attribute_index(def, def->inputs[i].name);
    is_given_as_input[index] = true;
    fold_into_attribute(b, op, i, index);
  }
  size_t count = oar_attribute_count(def);
  for (size_t i = 0; i < count; i++) {
    bool is_set = op->attributes[i].name || is_given_as_input[i];
    if (def->attributes[i].use == OAR_REQUIRED && !is_set) {
      oar_fail(b, "attribute \"%s\" must be set", def->attributes[i].value.name);
    }
  }
}

void oar_op_check_schema(oar_builder *b, oar_op *op) {
  check_inputs(b, op);
  if (oar_builder_ok(b)) check_attributes(b, op);
}

// ---- Appending ----

void oar_op_allocate_outputs(oar_builder *b, oar_op *op) {
  const oar_op_def *def = op->def;
  size_t count = def->count_outputs ? def->count_outputs(b, op) : oar_port_count(def->outputs);
  if (count > OAR_MAX_OUTPUTS && !oar_is_transient(def)) {
    oar_fail(b, "the op has more than %d outputs", OAR_MAX_OUTPUTS);
  }
  if (!oar_builder_ok(b)) return;
  oar_value *values = OAR_NEW(&b->graph->arena, oar_value, count);
  op->outputs = OAR_NEW(&b->graph->arena, oar_value *, count);
  if (!values || !op->outputs) return;
  op->output_count = count;
  for (size_t i = 0; i < count; i++) {
    values[i] = (oar_value){.graph = b->graph, .op = op};
    op->outputs[i] = &values[i];
  }
}

// Offers the op to the interceptor. Returns the replacements of its outputs, or NULL to keep it.
static oar_value **intercept(oar_builder *b, const oar_op *op) {
  // Most ops have one output and are kept, so they are offered without allocating.
  oar_value *single = NULL;
  oar_value **replacements =
      op->output_count > 1 ? OAR_NEW(&b->graph->arena, oar_value *, op->output_count) : &single;
  oar_scope outer = oar_enter_rule(b, op);
  bool is_replaced = oar_builder_ok(b) && b->intercept(b, op, replacements, b->intercept_context);
  oar_leave_rule(b, outer);
  if (!is_replaced) return NULL;
  return oar_arena_copy(&b->graph->arena, replacements, op->output_count, sizeof(oar_value *));
}

oar_value *const *oar_op_append(oar_builder *b, oar_op *op) {
  if (!oar_builder_ok(b)) return NULL;
  oar_value **outputs = b->intercept ? intercept(b, op) : NULL;
  if (!outputs) {
    outputs = op->outputs;
    op->index = b->graph->ops.count;
    for (size_t i = 0; i < op->output_count; i++) outputs[i]->id = b->graph->value_count++;
    OAR_PUSH(&b->graph->arena, b->graph->ops, op);
  }
  if (!oar_builder_ok(b)) return NULL;
  b->last_outputs = outputs;
  b->last_output_count = op->output_count;
  return outputs;
}
