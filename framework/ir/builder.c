#include "framework/ir/builder.h"

#include <zlib.h>

#include "base/suggest.h"
#include "framework/ir/attribute.h"
#include "framework/ir/emit.h"
#include "framework/ir/widening.h"

enum { MAX_RULE_DEPTH = 64 };

void *oar_fail_with(oar_builder *b, oar_error *error) {
  // A tensor that would be a bad feed is, within a program, a fault of the program.
  if (error && oar_error_get_code(error) == OAR_ERROR_DATA) {
    oar_error *as_data = error;
    error = oar_errorf(OAR_ERROR_PROGRAM, "%s", oar_error_message(as_data));
    oar_error_free(as_data);
  }
  if (b->error) {
    oar_error_free(error);
  } else {
    b->error = oar_error_at(error, b->scope.source_info);
  }
  return NULL;
}

void *oar_fail(oar_builder *b, const char *format, ...) {
  if (!oar_builder_ok(b)) return NULL;
  va_list arguments;
  va_start(arguments, format);
  oar_fail_with(b, oar_verrorf(OAR_ERROR_PROGRAM, format, arguments));
  va_end(arguments);
  return NULL;
}

bool oar_builder_ok(oar_builder *b) {
  if (!b->error && (b->graph->arena.failed || b->graph->persistent->failed)) {
    b->error = oar_out_of_memory();
  }
  return !b->error;
}

void oar_builder_fail(oar_builder *b, const char *message) { oar_fail(b, "%s", message); }

oar_error *oar_builder_take_error(oar_builder *b) {
  oar_builder_ok(b);
  oar_error *error = b->error;
  b->error = NULL;
  return error;
}

oar_value *oar_builder_output(const oar_builder *b, size_t index) {
  return !b->error && index < b->last_output_count ? b->last_outputs[index] : NULL;
}

oar_scope oar_enter_rule(oar_builder *b, const oar_op *op) {
  oar_scope outer = b->scope;
  b->scope = (oar_scope){
      .source_info = op->source_info, .depth = outer.depth + 1, .random_stream = op->random_stream};
  b->scope.instance = op->instance;
  if (outer.depth >= MAX_RULE_DEPTH) oar_fail(b, "the rules of %s never end", op->def->type);
  return outer;
}

const oar_op_def *oar_find_def(oar_builder *b, const char *type) {
  if (!oar_builder_ok(b)) return NULL;
  if (!type || !*type) return oar_fail(b, "the op has no type");
  const oar_op_registry *registry = b->graph->registry;
  const oar_op_def *def = registry->find(type);
  if (def && !oar_is_transient(def)) return def;
  oar_suggestion suggestion = {type};
  for (size_t i = 0; (def = registry->at(i)); i++) {
    if (oar_is_public(def)) oar_suggestion_consider(&suggestion, def->type);
  }
  return oar_fail(b, "unknown op type \"%s\"%s", type, oar_suggestion_phrase(&suggestion).text);
}

// A rule's first draw has its op's own site, so that decomposing changes no random number. Other
// composites get sites that follow from it, in case they draw too.
static uint32_t next_site(oar_scope *scope, const oar_op_def *def) {
  if (def->kind != OAR_KIND_DRAW && !oar_is_composite(def)) return 0;
  const uint32_t first_draw_taken = 1u << 31;
  if (def->kind == OAR_KIND_DRAW && !(scope->ordinal & first_draw_taken)) {
    scope->ordinal |= first_draw_taken;
    return scope->random_stream;
  }
  uint32_t n = scope->ordinal++;
  const unsigned char bytes[] = {'/', n & 255, n >> 8 & 255, n >> 16 & 255};
  return (uint32_t)crc32(scope->random_stream, bytes, sizeof bytes);
}

static oar_op *allocate_op(oar_builder *b, const oar_op *pattern, oar_value *const *inputs,
                           size_t given) {
  size_t ports = oar_port_count(pattern->def->inputs);
  oar_op *op = oar_arena_copy(&b->graph->arena, pattern, 1, sizeof *op);
  if (op) op->input_count = given > ports ? given : ports;
  if (op) op->inputs = OAR_NEW(&b->graph->arena, oar_value *, op->input_count);
  if (!op || !oar_builder_ok(b)) return oar_fail_with(b, oar_out_of_memory());
  for (size_t i = 0; i < given; i++) op->inputs[i] = inputs[i];
  return op;
}

oar_op *oar_pending_op(oar_builder *b, const oar_op_def *def, const oar_op_spec *spec) {
  if (!def || !oar_builder_ok(b)) return NULL;
  oar_op op = {
      .def = def, .source_info = b->scope.source_info, .random_stream = next_site(&b->scope, def)};
  op.instance = b->scope.instance;
  oar_error *error = oar_attributes_resolve(b->graph->persistent, def, spec->attributes,
                                            spec->attribute_count, &op.attributes);
  return error ? oar_fail_with(b, error) : allocate_op(b, &op, spec->inputs, spec->input_count);
}

oar_op *oar_pending_copy(oar_builder *b, const oar_op *op, oar_value *const *inputs) {
  return oar_builder_ok(b) ? allocate_op(b, op, inputs, op->input_count) : NULL;
}

static const char *dtypes_phrase(unsigned dtypes) {
  switch (dtypes) {
    case OAR_FLOATING: return "floating";
    case OAR_INTEGER: return "an integer";
    case OAR_NUMERIC: return "a number";
    default: return oar_dtype_name((oar_dtype)__builtin_ctz(dtypes));
  }
}

static void check_inputs(oar_builder *b, const oar_op *op) {
  size_t ports = oar_port_count(op->def->inputs);
  if (op->input_count > ports && (!ports || op->def->inputs[ports - 1].use != OAR_PORT_VARIADIC)) {
    oar_fail(b, "%s takes at most %zu input%s, not %zu", op->def->type, ports,
             ports == 1 ? "" : "s", op->input_count);
    return;
  }
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_port *port = oar_port_at(op->def->inputs, i);
    const oar_value *input = op->inputs[i];
    if (!input) {
      bool needed = port->use == OAR_PORT_SINGLE || port->use == OAR_PORT_VARIADIC;
      if (needed) oar_fail(b, "input \"%s\" is missing", port->name);
    } else if (!oar_graph_contains(b->graph, input)) {
      oar_fail(b, "input \"%s\" is %s", port->name,
               input->graph == b->graph ? "a value within a block, which must return it"
                                        : "not a value of this program");
    } else if (!(port->dtypes >> input->type.dtype & 1)) {
      oar_fail(b, "input \"%s\" must be %s, not %s", port->name, dtypes_phrase(port->dtypes),
               oar_dtype_name(input->type.dtype));
    }
  }
}

// Expresses a value as an attribute of the given type, if it is known.
static bool as_attribute(const oar_value *value, oar_attribute_type type, oar_attribute *result) {
  const void *data = oar_known_data(value);
  if (!data || value->type.rank > (type == OAR_ATTRIBUTE_INTS)) return false;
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

// Turns the settings whose values are known into attributes, and checks that none is lacking.
static void settle_attributes(oar_builder *b, oar_op *op) {
  const oar_op_def *def = op->def;
  size_t count = oar_attribute_count(def);
  bool overridden[OAR_MAX_ATTRIBUTES] = {0};
  for (size_t i = 0; i < oar_port_count(def->inputs); i++) {
    if (def->inputs[i].use != OAR_PORT_ATTRIBUTE || !op->inputs[i]) continue;
    int index = oar_attribute_index(def, def->inputs[i].name);
    overridden[index] = true;
    oar_attribute known;
    if (!as_attribute(op->inputs[i], def->attributes[index].value.type, &known)) continue;
    oar_attribute *copy = oar_arena_copy(b->graph->persistent, op->attributes, count, sizeof *copy);
    if (!copy) return;
    oar_fail_with(b, oar_attribute_coerce(b->graph->persistent, &def->attributes[index], &known,
                                          &copy[index]));
    op->attributes = copy;
    op->inputs[i] = NULL;
  }
  for (size_t i = 0; i < count; i++) {
    if (def->attributes[i].use == OAR_REQUIRED && !op->attributes[i].name && !overridden[i]) {
      oar_fail(b, "attribute \"%s\" must be set", def->attributes[i].value.name);
    }
  }
}

static void allocate_outputs(oar_builder *b, oar_op *op) {
  const oar_op_def *def = op->def;
  size_t count = def->count_outputs ? def->count_outputs(b, op) : oar_port_count(def->outputs);
  if (count > OAR_MAX_OUTPUTS) oar_fail(b, "has more than %d outputs", OAR_MAX_OUTPUTS);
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

static void infer_outputs(oar_builder *b, oar_op *op) {
  if (op->def->infer) {
    op->def->infer(b, op);
  } else {
    oar_infer_from_rule(b, op, oar_emit_decomposition);
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    if (oar_type_fits(&op->outputs[i]->type)) continue;
    oar_fail(b, "a result of shape %s is too large", oar_value_shape_phrase(op->outputs[i]).text);
  }
}

oar_value *const *oar_op_append(oar_builder *b, oar_op *op) {
  if (!oar_builder_ok(b)) return NULL;
  oar_value **outputs = op->outputs;
  bool replaced = false;
  if (b->intercept) {
    outputs = OAR_NEW(&b->graph->arena, oar_value *, op->output_count);
    oar_scope outer = oar_enter_rule(b, op);
    replaced = oar_builder_ok(b) && b->intercept(b, op, outputs, b->intercept_context);
    oar_leave_rule(b, outer);
  }
  if (!replaced) {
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

// Adds the op in float32, between casts. The graph then says plainly what is rounded, and so no
// pass, file or exporter has to know of literals.
static oar_value *const *add_widened(oar_builder *b, oar_op *op, oar_dtype half) {
  oar_op *wide = oar_pending_widened_copy(b, op);
  oar_value *const *results = oar_op_add(b, wide);
  if (!results) return NULL;
  op->output_count = wide->output_count;
  op->outputs = oar_arena_copy(&b->graph->arena, results, op->output_count, sizeof(oar_value *));
  if (op->outputs) oar_round_to_half(b, op->outputs, op->output_count, half);
  if (!oar_builder_ok(b)) return NULL;
  b->last_outputs = op->outputs;
  b->last_output_count = op->output_count;
  return op->outputs;
}

oar_value *const *oar_op_add(oar_builder *b, oar_op *op) {
  if (!op) return NULL;
  const oar_source_info *blamed = b->scope.source_info;
  b->scope.source_info = op->source_info;
  check_inputs(b, op);
  if (oar_builder_ok(b)) settle_attributes(b, op);
  oar_dtype half = oar_builder_ok(b) ? oar_half_type_beside_literal(op) : OAR_ANY_DTYPE;
  if (half) {
    oar_value *const *outputs = add_widened(b, op, half);
    b->scope.source_info = blamed;
    return outputs;
  }
  if (oar_builder_ok(b) && op->def->add_parameters) op->def->add_parameters(b, op);
  if (oar_builder_ok(b) && op->def->trace_blocks) op->def->trace_blocks(b, op);
  if (oar_builder_ok(b)) allocate_outputs(b, op);
  if (oar_builder_ok(b)) infer_outputs(b, op);
  b->scope.source_info = blamed;
  return oar_op_append(b, op);
}

oar_value *oar_emit(oar_builder *b, const oar_op_spec *spec) {
  const oar_op_def *def = b->graph->registry->find_built_in(spec->type);
  oar_op_add(b, oar_pending_op(b, def ? def : oar_find_def(b, spec->type), spec));
  return oar_builder_output(b, 0);
}

static oar_value *emit_source(oar_builder *b, const oar_op_def *def, const char *name,
                              const oar_state *state, const oar_type *type) {
  oar_op *op = oar_pending_op(b, def, &(oar_op_spec){0});
  if (!op) return NULL;
  op->name = name;
  op->state = state;
  allocate_outputs(b, op);
  if (!op->output_count) return oar_fail_with(b, oar_out_of_memory());
  op->outputs[0]->type = *type;
  oar_op_append(b, op);
  return oar_builder_output(b, 0);
}

oar_value *oar_emit_input(oar_builder *b, const char *name, const oar_type *type) {
  return emit_source(b, &oar_input_op, name, NULL, type);
}

oar_value *oar_emit_state(oar_builder *b, const oar_state *state) {
  return emit_source(b, &oar_state_op, state->name, state, &state->type);
}

static void check_rule_outputs(oar_builder *b, const oar_op *op, oar_value *const *outputs) {
  for (size_t i = 0; i < op->output_count; i++) {
    if (outputs[i] && oar_graph_contains(b->graph, outputs[i])) continue;
    oar_fail(b, "the rule of %s gave no value for output \"%s\"", op->def->type,
             oar_port_at(op->def->outputs, i)->name);
  }
}

void oar_emit_decomposition(oar_builder *b, const oar_op *op, oar_value **outputs) {
  oar_scope outer = oar_enter_rule(b, op);
  oar_dtype half = op->def->widens ? oar_half_type_of(op) : OAR_ANY_DTYPE;
  const oar_op *seen = half ? oar_pending_widened_copy(b, op) : op;
  if (oar_builder_ok(b)) op->def->decompose(b, seen, outputs);
  if (half) oar_round_to_half(b, outputs, op->output_count, half);
  check_rule_outputs(b, op, outputs);
  oar_leave_rule(b, outer);
}

void oar_inherit_traits(oar_op *op, const oar_op *part) {
  op->is_random |= part->is_random;
  op->reads_mode |= part->reads_mode;
  op->updates_state |= part->updates_state || part->def->kind == OAR_KIND_UPDATE;
  op->holds_blocks |= part->holds_blocks;
}

void oar_infer_from_rule(oar_builder *b, oar_op *op,
                         void (*rule)(oar_builder *b, const oar_op *op, oar_value **outputs)) {
  oar_graph *graph = b->graph;
  oar_graph_savepoint mark = oar_graph_take_savepoint(graph);
  oar_interceptor *intercept = b->intercept;
  b->intercept = NULL;
  oar_scope outer = oar_enter_rule(b, op);
  oar_value **results = OAR_NEW(&graph->arena, oar_value *, op->output_count);
  if (oar_builder_ok(b)) rule(b, op, results);
  if (oar_builder_ok(b)) check_rule_outputs(b, op, results);
  for (size_t i = 0; oar_builder_ok(b) && i < op->output_count; i++) {
    op->outputs[i]->type = results[i]->type;
    if (op->def->decompose) op->outputs[i]->symbolic_data = results[i]->symbolic_data;
  }
  for (size_t i = mark.op_count; op->def->decompose && i < graph->ops.count; i++) {
    oar_inherit_traits(op, graph->ops.items[i]);
  }
  oar_leave_rule(b, outer);
  b->intercept = intercept;
  oar_graph_roll_back(graph, mark);
}
