// oar_build() and oar_scalar_like(): how the user adds an op or a literal to a program.
#include "framework/ir/named_op.h"

#include "base/options.h"
#include "framework/ir/emit.h"
#include "framework/ir/op_table.h"
#include "framework/ir/random_stream.h"
#include "framework/ir/transaction.h"
#include "framework/ir/value_names.h"

// Returns the name of output `index`, or NULL if it is to have none.
static const char *output_name(oar_builder *b, const oar_op_names *names, size_t index) {
  if (names->output_names) {
    return index < names->output_name_count ? names->output_names[index] : NULL;
  }
  if (index == 0) return names->name;
  return oar_arena_printf(&b->graph->arena, "%s:%zu", names->name, index);
}

static void name_outputs(oar_builder *b, const oar_op *op, oar_value *const *outputs,
                         const oar_op_names *names) {
  if (names->output_name_count > op->output_count) {
    oar_fail(b, "the op has %zu output%s, but %zu are listed", op->output_count,
             op->output_count == 1 ? "" : "s", names->output_name_count);
  }
  for (size_t i = 0; i < op->output_count && oar_builder_ok(b); i++) {
    const char *name = output_name(b, names, i);
    if (name) oar_name_value(b, name, outputs[i]);
  }
}

// Adds a pending op and registers its names. Returns its outputs, or NULL.
static oar_value *const *add_named(oar_builder *b, oar_op *op, const oar_op_names *names) {
  op->name = op->source_info->name;  // The transaction's persistent copy of `names->name`.
  op->random_stream = names->random_stream ? *names->random_stream : oar_random_stream_of(op->name);
  oar_value *const *outputs = oar_op_add(b, op);
  if (!outputs) return NULL;
  name_outputs(b, op, outputs, names);
  // An explicit stream may be shared: a stored gradient draws the same mask as its forward op.
  if (oar_builder_ok(b) && op->is_random && !names->random_stream) oar_op_table_claim_stream(b, op);
  if (oar_builder_ok(b)) oar_op_table_add(b->program, op);
  return outputs;
}

oar_value *const *oar_build_named(oar_builder *b, const oar_op_spec *spec,
                                  const oar_op_names *names) {
  oar_transaction transaction;
  const char *type = spec->type ? spec->type : "op";
  if (!oar_transaction_begin(b, type, names->name, &transaction)) return NULL;
  const oar_op_def *def = oar_find_def(b, spec->type);
  if (oar_require_name(b, names->name)) oar_op_table_require_free(b, names->name, def);
  b->scope.parameter_prefix = names->parameter_prefix;
  b->scope.reuse = spec->reuse;

  oar_op *op = oar_pending_op(b, def, spec);
  oar_value *const *outputs = op ? add_named(b, op, names) : NULL;
  if (!oar_transaction_end(&transaction) || !outputs) return NULL;
  b->last_outputs = outputs;
  b->last_output_count = op->output_count;
  return outputs;
}

oar_value *oar_build(oar_builder *b, const oar_op_spec *given) {
  oar_op_spec spec = {.size = sizeof spec};
  oar_fail_with(b, oar_read_options(&spec, given, "oar_op_spec"));

  // A user's rule calls this too. The ops of a rule have no names.
  if (b->scope.depth) {
    oar_op_add(b, oar_pending_op(b, oar_find_def(b, spec.type), &spec));
    return oar_builder_output(b, 0);
  }

  // With `reuse`, the given name only says whose parameters to use, and the op gets a default one.
  oar_op_names names = {.name = spec.name, .parameter_prefix = spec.name};
  if (!spec.name || spec.reuse) {
    names.name = oar_op_table_default_name(b->program, spec.type ? spec.type : "op");
  }
  if (!spec.name) names.parameter_prefix = names.name;
  oar_build_named(b, &spec, &names);
  return oar_builder_output(b, 0);
}

oar_value *oar_scalar_like(oar_builder *b, const oar_value *like, double number) {
  if (!like) return oar_fail(b, "a literal's other operand is NULL");

  // A literal must not change what oar_builder_output() returns. Inside a rule there is no
  // transaction to restore that.
  if (b->scope.depth) {
    const oar_builder before = *b;
    oar_value *value = oar_scalar(b, like->type.dtype, number);
    b->last_outputs = before.last_outputs;
    b->last_output_count = before.last_output_count;
    return value;
  }

  oar_transaction transaction;
  if (!oar_transaction_begin(b, "constant", NULL, &transaction)) return NULL;
  oar_value *value = oar_scalar(b, like->type.dtype, number);
  oar_name_value(b, oar_op_table_default_name(b->program, "constant"), value);
  return oar_transaction_end(&transaction) ? value : NULL;
}
