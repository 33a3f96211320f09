// oar_rename(): changes a value's name. An importer turns each foreign node into several ops, and
// learns only afterwards which of their values should carry the node's name.
#include <string.h>

#include "framework/ir/name_log.h"
#include "framework/ir/transaction.h"
#include "framework/ir/value_names.h"

// The training section and the optimizers refer to their values by name.
static bool is_loss_or_metric(const oar_program *program, const char *name) {
  const oar_training *training = &program->training;
  if (training->loss && strcmp(training->loss, name) == 0) return true;
  for (size_t i = 0; i < training->metric_count; i++) {
    if (strcmp(training->metrics[i], name) == 0) return true;
  }
  OAR_EACH (optimizer, program->optimizers) {
    if (strcmp(optimizer->loss, name) == 0) return true;
  }
  return false;
}

static bool require_renamable(oar_builder *b, const oar_value *value) {
  if (oar_is_transient(value->op->def)) {
    return oar_fail(b, "an input or a parameter keeps its name");
  }
  if (!value->name) return oar_fail(b, "the value has no name");
  if (is_loss_or_metric(b->program, value->name)) {
    return oar_fail(b, "\"%s\" is a loss or a metric, and keeps its name", value->name);
  }
  return true;
}

// Whether anything else was derived from the op's name: a random stream, the names of parameters or
// of ops in blocks, or the names of further outputs. Renaming such an op would change its results,
// or leave names behind that collide with those of a later op of the old name.
static bool has_dependent_names(const oar_op *op) {
  return op->is_random || op->created_inputs || op->holds_blocks || op->output_count != 1;
}

// Renames an op along with its output, if the two had the same name and it is safe.
static void rename_op(oar_program *program, oar_op *op, const char *old_name,
                      const char *new_name) {
  if (!op->name || strcmp(op->name, old_name) != 0 || has_dependent_names(op)) return;
  if (oar_hash_table_get(&program->ops_by_name, new_name)) return;

  oar_arena *persistent = &program->persistent;
  oar_source_info *source_info =
      oar_arena_copy(persistent, op->source_info, 1, sizeof *source_info);
  if (!source_info) return;
  if (!oar_hash_table_put(persistent, &program->ops_by_name, new_name, op)) return;
  oar_hash_table_put(persistent, &program->ops_by_name, old_name, NULL);
  source_info->name = new_name;
  op->name = new_name;
  op->source_info = source_info;
}

// Makes the alias that was just bound to `value` its primary name, and unbinds the old one.
static void replace_name_by_last_alias(oar_graph *graph, oar_value *value) {
  const char *old_name = value->name;
  oar_name_binding *binding = &graph->names.items[--graph->names.count];
  value->name = binding->name;
  // The search goes backwards because the old name is nearly always the latest but one.
  while (binding->name != old_name) binding--;
  binding->name = value->name;
  oar_hash_table_put(&graph->arena, &graph->values_by_name, old_name, NULL);
}

void oar_rename(oar_builder *b, oar_value *value, const char *name) {
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "rename", name, &transaction)) return;
  if (oar_require_value(b, value, "the value") && require_renamable(b, value)) {
    oar_name_value(b, name, value);
  }
  bool is_new_name = b->graph->names.count > transaction.savepoint.name_count;
  if (oar_builder_ok(b) && is_new_name) {
    const char *old_name = value->name;
    replace_name_by_last_alias(b->graph, value);
    rename_op(b->program, value->op, old_name, value->name);
    oar_name_log_append(b->program, value->name);
  }
  oar_transaction_end(&transaction);
}
