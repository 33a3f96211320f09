// How a user adds to a program: inputs, named ops, outputs and gradients.
#include <ctype.h>
#include <inttypes.h>
#include <zlib.h>

#include "base/options.h"
#include "base/utf8.h"
#include "framework/autodiff/backward.h"
#include "framework/ir/emit.h"
#include "framework/ir/program.h"

uint32_t oar_random_stream_of(const char *name) {
  return (uint32_t)crc32_z(0, (const unsigned char *)name, strlen(name));
}

void oar_builder_set_location(oar_builder *b, const char *file, int line) {
  if (!b->program) return;
  oar_source_info *location = &b->program->location;
  if (!file || !location->file || strcmp(file, location->file) != 0) {
    location->file = oar_arena_string(b->graph->persistent, file);
  }
  location->line = line;
}

bool oar_transaction_begin(oar_builder *b, const char *type, const char *name,
                           oar_transaction *request) {
  if (!oar_builder_ok(b)) return false;
  if (!b->program || b->scope.depth) {
    oar_fail(b, "a rule can only build ops, not %s", type);
    return false;
  }
  oar_arena *persistent = b->graph->persistent;
  oar_source_info source_info = b->program->location;
  source_info.type = oar_arena_string(persistent, type);
  source_info.name = oar_arena_string(persistent, name);
  const oar_source_info *kept = oar_arena_copy(persistent, &source_info, 1, sizeof source_info);
  if (!oar_builder_ok(b)) return false;
  *request = (oar_transaction){
      .b = b,
      .outer = b->scope,
      .mark = oar_graph_take_savepoint(b->graph),
      .generator_count = b->graph->generators.count,
      .named_op_count = b->program->named_ops.count,
      .optimizer_count = b->program->optimizers.count,
      .last_outputs = b->last_outputs,
      .last_output_count = b->last_output_count,
  };
  b->scope = (oar_scope){.source_info = kept};
  return true;
}

// The ops within the blocks of one that failed give up their names.
static void forget_ops(oar_program *program, size_t kept) {
  while (program->named_ops.count > kept) {
    const oar_op *op = program->named_ops.items[--program->named_ops.count];
    oar_hash_table_put(&program->persistent, &program->ops_by_name, op->name, NULL);
    if (oar_hash_table_find(&program->ops_by_stream, &op->random_stream,
                            sizeof op->random_stream) != op)
      continue;
    oar_hash_table_insert(&program->persistent, &program->ops_by_stream, &op->random_stream,
                          sizeof op->random_stream, NULL);
  }
}

static void note_new_names(const oar_transaction *request) {
  oar_program *program = request->b->program;
  for (size_t i = request->mark.name_count; i < program->graph->names.count; i++) {
    oar_name_log_append(program, program->graph->names.items[i].name);
  }
  for (size_t i = request->named_op_count; i < program->named_ops.count; i++) {
    oar_name_log_append(program, program->named_ops.items[i]->name);
  }
  for (size_t i = request->optimizer_count; i < program->optimizers.count; i++) {
    oar_name_log_append(program, program->optimizers.items[i].options.name);
  }
}

bool oar_transaction_end(const oar_transaction *request) {
  oar_builder *b = request->b;
  oar_leave_rule(b, request->outer);
  b->last_outputs = request->last_outputs;
  b->last_output_count = request->last_output_count;
  if (oar_builder_ok(b)) {
    note_new_names(request);
    return true;
  }
  oar_graph_roll_back(b->graph, request->mark);
  b->graph->generators.count = request->generator_count;
  forget_ops(b->program, request->named_op_count);
  return false;
}

bool oar_require_value(oar_builder *b, const oar_value *value, const char *what) {
  if (!value) return oar_fail(b, "%s is NULL", what);
  if (oar_graph_contains(b->graph, value)) return true;
  return oar_fail(
      b, "%s is %s", what,
      value->graph == b->graph ? "within a block, which must return it" : "not of this program");
}

bool oar_require_name(oar_builder *b, const char *name) {
  if (!name || !*name) return oar_fail(b, "a name is missing");
  if (*name == '@') return oar_fail(b, "\"%s\": names that begin with @ are reserved", name);
  const char *fault = oar_string_problem(name, strlen(name));
  if (fault) return oar_fail(b, "a name %s", fault);
  for (const char *c = name; *c; c++) {
    if ((unsigned char)*c < ' ') return oar_fail(b, "\"%s\" has a control character", name);
  }
  return true;
}

void oar_name_value(oar_builder *b, const char *name, oar_value *value) {
  if (!oar_builder_ok(b) || !oar_require_name(b, name)) return;
  const oar_value *holder = oar_hash_table_get(&b->graph->values_by_name, name);
  if (holder == value) return;
  if (holder) {
    oar_fail(b, "the name \"%s\" is already given to a value, by %s", name,
             oar_source_location(holder->op->source_info).text);
    return;
  }
  name = oar_arena_string(b->graph->persistent, name);
  if (name) oar_graph_name(b->graph, name, value);
}

static bool is_identifier(const char *name) {
  if (isdigit((unsigned char)*name)) return false;
  return !name[strcspn(name, " ()*+-/?[]")];
}

static oar_size declare_size(oar_builder *b, const char *input, int axis, int64_t size,
                             const char *name) {
  bool named = name && *name;
  if (size < -1) oar_fail(b, "size %" PRId64 " is neither -1 nor a count", size);
  if (named && size != -1) {
    oar_fail(b, "size %" PRId64 " is fixed, but is named \"%s\"", size, name);
  }
  if (named && oar_require_name(b, name) && !is_identifier(name)) {
    oar_fail(b, "\"%s\" cannot name a size: use a word", name);
  }
  if (size != -1) return size;
  if (!named) {
    name = axis ? oar_arena_printf(&b->graph->arena, "%s.shape[%d]", input, axis) : "batch";
  }
  return name ? oar_size_atom(&b->graph->sizes, name) : 1;
}

oar_value *oar_input(oar_builder *b, const char *name, oar_dtype dtype, int rank,
                     const int64_t *shape, const char *const *size_names) {
  oar_transaction request;
  if (!oar_transaction_begin(b, "input", name, &request)) return NULL;
  oar_require_name(b, name);
  if (!oar_dtype_size(dtype)) oar_fail(b, "%d is not an element type", dtype);
  if (rank < 0 || rank > OAR_MAX_RANK) {
    oar_fail(b, "rank %d is not between 0 and %d", rank, OAR_MAX_RANK);
  }
  if (rank && !shape) oar_fail(b, "the shape is NULL");
  oar_type type = {dtype};
  for (int axis = 0; shape && axis < rank && oar_builder_ok(b); axis++) {
    type.shape[type.rank++] =
        declare_size(b, name, axis, shape[axis], size_names ? size_names[axis] : NULL);
  }
  if (!oar_type_fits(&type)) oar_fail(b, "the shape is too large");
  oar_value *value = oar_emit_input(b, b->scope.source_info->name, &type);
  oar_name_value(b, name, value);
  return oar_transaction_end(&request) ? value : NULL;
}

void oar_output(oar_builder *b, oar_value *value) {
  oar_transaction request;
  bool is_result = b->is_in_block;
  if (!is_result && !oar_transaction_begin(b, "output", NULL, &request)) return;
  if (oar_require_value(b, value, is_result ? "a result" : "the value")) {
    OAR_PUSH(&b->graph->arena, b->graph->results, value);
  }
  if (!is_result) oar_transaction_end(&request);
}

static void require_free_op_name(oar_builder *b, const char *name, const oar_op_def *def) {
  const oar_op *other = oar_hash_table_get(&b->program->ops_by_name, name);
  if (!other) return;
  oar_fail(b, "%s has this name too%s", oar_source_location(other->source_info).text,
           def && def->add_parameters ? "; set reuse to share its parameters" : "");
}

static void claim_site(oar_builder *b, const oar_op *op) {
  oar_hash_table *sites = &b->program->ops_by_stream;
  const oar_op *other = oar_hash_table_find(sites, &op->random_stream, sizeof op->random_stream);
  if (other) {
    oar_fail(b, "would draw the same random numbers as \"%s\", whose name has the same CRC-32",
             other->name);
  } else {
    oar_hash_table_insert(b->graph->persistent, sites, &op->random_stream, sizeof op->random_stream,
                          op);
  }
}

static void name_outputs(oar_builder *b, const oar_op *op, oar_value *const *outputs,
                         const oar_op_names *names) {
  if (names->output_name_count > op->output_count) {
    oar_fail(b, "has %zu output%s, not %zu", op->output_count, op->output_count == 1 ? "" : "s",
             names->output_name_count);
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    const char *name = i < names->output_name_count ? names->output_names[i] : NULL;
    if (!names->output_names) {
      name = i ? oar_arena_printf(&b->graph->arena, "%s:%zu", op->name, i) : op->name;
    }
    if (name) oar_name_value(b, name, outputs[i]);
  }
}

oar_value *const *oar_build_named(oar_builder *b, const oar_op_spec *spec,
                                  const oar_op_names *names) {
  oar_transaction request;
  if (!oar_transaction_begin(b, spec->type ? spec->type : "op", names->name, &request)) return NULL;
  const oar_op_def *def = oar_find_def(b, spec->type);
  if (oar_require_name(b, names->name)) require_free_op_name(b, names->name, def);
  b->scope.parameter_prefix = names->parameter_prefix;
  b->scope.reuse = spec->reuse;

  oar_op *op = oar_pending_op(b, def, spec);
  if (op) op->name = op->source_info->name;
  if (op)
    op->random_stream =
        names->random_stream ? *names->random_stream : oar_random_stream_of(op->name);
  oar_value *const *outputs = op ? oar_op_add(b, op) : NULL;
  if (outputs) name_outputs(b, op, outputs, names);
  if (outputs && oar_builder_ok(b) && op->is_random && !names->random_stream) claim_site(b, op);
  if (outputs && oar_builder_ok(b) && OAR_PUSH(b->graph->persistent, b->program->named_ops, op)) {
    oar_hash_table_put(b->graph->persistent, &b->program->ops_by_name, op->name, op);
  }
  if (!oar_transaction_end(&request) || !outputs) return NULL;
  b->last_outputs = outputs;
  b->last_output_count = op->output_count;
  return outputs;
}

// The first of TYPE_0, TYPE_1... that is free.
static const char *default_name(oar_builder *b, const char *type) {
  oar_program *program = b->program;
  size_t *count = oar_hash_table_get(&program->unnamed_counts, type);
  if (!count) {
    count = OAR_NEW(&program->persistent, size_t, 1);
    const char *key = oar_arena_string(&program->persistent, type);
    if (!count || !key) return NULL;
    oar_hash_table_put(&program->persistent, &program->unnamed_counts, key, count);
  }
  for (;; ++*count) {
    const char *name = oar_arena_printf(&program->persistent, "%s_%zu", type, *count);
    if (!name || oar_program_name_is_free(program, name)) return name;
  }
}

oar_value *oar_build(oar_builder *b, const oar_op_spec *given) {
  oar_op_spec spec = {sizeof spec};
  oar_fail_with(b, oar_read_options(&spec, given, "oar_op_spec"));
  if (b->scope.depth) {
    oar_op_add(b, oar_pending_op(b, oar_find_def(b, spec.type), &spec));
    return oar_builder_output(b, 0);
  }

  const char *name = spec.name;
  if (!name || spec.reuse) name = default_name(b, spec.type ? spec.type : "op");
  oar_build_named(b, &spec, &(oar_op_names){name, spec.name ? spec.name : name});
  return oar_builder_output(b, 0);
}

oar_value *oar_scalar_like(oar_builder *b, const oar_value *like, double number) {
  if (!like) return oar_fail(b, "a literal's other operand is NULL");
  if (b->scope.depth) {
    const oar_builder before = *b;
    oar_value *value = oar_scalar(b, like->type.dtype, number);
    b->last_outputs = before.last_outputs;
    b->last_output_count = before.last_output_count;
    return value;
  }
  oar_transaction request;
  if (!oar_transaction_begin(b, "constant", NULL, &request)) return NULL;
  oar_value *value = oar_scalar(b, like->type.dtype, number);
  oar_name_value(b, default_name(b, "constant"), value);
  return oar_transaction_end(&request) ? value : NULL;
}

static void require_floating(oar_builder *b, oar_value_span values, const char *what) {
  for (size_t i = 0; i < values.count && oar_require_value(b, values.items[i], what); i++) {
    const oar_value *value = values.items[i];
    if (oar_is_floating(value->type.dtype)) continue;
    oar_fail(b, "\"%s\" is %s, and only floating values have gradients",
             value->name ? value->name : what, oar_dtype_name(value->type.dtype));
  }
}

void oar_gradients(oar_builder *b, oar_value *y, oar_value *y_gradient, oar_value *const *xs,
                   size_t count, oar_value *const *stops, size_t stop_count,
                   oar_value **gradients) {
  for (size_t i = 0; i < count; i++) gradients[i] = NULL;
  oar_transaction request;
  if (!oar_transaction_begin(b, "gradients", y ? y->name : NULL, &request)) return;
  require_floating(b, (oar_value_span){&y, 1}, "y");
  require_floating(b, (oar_value_span){xs, count}, "an x");
  for (size_t i = 0; i < stop_count; i++) oar_require_value(b, stops[i], "a stop");
  if (y_gradient) oar_require_value(b, y_gradient, "the gradient of y");

  b->scope.depth = 1;
  if (oar_builder_ok(b)) {
    y_gradient = y_gradient ? oar_broadcast_like(b, y_gradient, y) : oar_full_like(b, y, 1);
    oar_append_backward(b, y, y_gradient, (oar_value_span){xs, count},
                        (oar_value_span){stops, stop_count}, gradients);
  }
  for (size_t i = 0; i < count && oar_builder_ok(b); i++) {
    if (!gradients[i]) continue;
    // A gradient that passed through unchanged is a value of its own, with a name of its own.
    if (gradients[i]->name) gradients[i] = oar_identity(b, gradients[i]);
    oar_name_gradient(b, xs[i], gradients[i]);
  }
  if (oar_transaction_end(&request)) return;
  for (size_t i = 0; i < count; i++) gradients[i] = NULL;
}
