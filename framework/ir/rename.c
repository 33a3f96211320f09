// Changing a value's name, for importers, which learn only afterwards which op was a node's last.
#include "framework/ir/program.h"

static bool is_renamable(oar_builder *b, const oar_value *value) {
  const oar_training *training = &b->program->training;
  if (oar_is_transient(value->op->def))
    return oar_fail(b, "an input or a parameter keeps its name");
  if (!value->name) return oar_fail(b, "the value has no name");
  bool is_cited = training->loss && strcmp(training->loss, value->name) == 0;
  for (size_t i = 0; i < training->metric_count; i++) {
    is_cited |= strcmp(training->metrics[i], value->name) == 0;
  }
  OAR_EACH (minimization, b->program->optimizers) {
    is_cited |= strcmp(minimization->loss, value->name) == 0;
  }
  return !is_cited || oar_fail(b, "\"%s\" is a loss or a metric, and keeps its name", value->name);
}

// An op's name also selects its random stream and prefixes its parameters. Those must not change.
// Its further outputs are named after it, so it would leave a name that no new op can take.
static void rename_op(oar_program *program, oar_op *op, const char *old, const char *name) {
  bool follows = op->name && strcmp(op->name, old) == 0 && !op->is_random && !op->created_inputs &&
                 !op->holds_blocks && op->output_count == 1 &&
                 !oar_hash_table_get(&program->ops_by_name, name);
  oar_source_info *source_info =
      oar_arena_copy(&program->persistent, op->source_info, 1, sizeof *source_info);
  if (!follows || !source_info ||
      !oar_hash_table_put(&program->persistent, &program->ops_by_name, name, op)) {
    return;
  }
  oar_hash_table_put(&program->persistent, &program->ops_by_name, old, NULL);
  source_info->name = op->name = name;
  op->source_info = source_info;
}

void oar_rename(oar_builder *b, oar_value *value, const char *name) {
  oar_transaction request;
  if (!oar_transaction_begin(b, "rename", name, &request)) return;
  oar_graph *graph = b->graph;
  if (oar_require_value(b, value, "the value") && is_renamable(b, value)) {
    oar_name_value(b, name, value);
  }
  if (oar_builder_ok(b) && graph->names.count > request.mark.name_count) {
    // The new name takes the old one's place in the list, which is nearly always the last but one.
    const char *old = value->name;
    oar_name_binding *naming = &graph->names.items[--graph->names.count];
    value->name = naming->name;
    while (naming->name != old) naming--;
    naming->name = value->name;
    oar_hash_table_put(&graph->arena, &graph->values_by_name, old, NULL);
    rename_op(b->program, value->op, old, value->name);
    oar_name_log_append(b->program, value->name);
  }
  oar_transaction_end(&request);
}
