// Begins, commits and rolls back the user's changes to a program.
#include "framework/ir/transaction.h"

#include <string.h>

#include "framework/ir/name_log.h"
#include "framework/ir/op_table.h"

void oar_builder_set_location(oar_builder *b, const char *file, int line) {
  if (!b->program) return;
  oar_source_info *location = &b->program->location;
  // A front end calls this for every op, so the file's name is copied only when it changes.
  bool is_same_file = file && location->file && strcmp(file, location->file) == 0;
  if (!is_same_file) location->file = oar_arena_string(b->graph->persistent, file);
  location->line = line;
}

bool oar_transaction_begin(oar_builder *b, const char *type, const char *name,
                           oar_transaction *transaction) {
  if (!oar_builder_ok(b)) return false;
  if (!b->program || b->scope.depth) {
    oar_fail(b, "a rule can only build ops, so it cannot add this %s", type);
    return false;
  }
  oar_arena *persistent = b->graph->persistent;
  oar_source_info *source_info =
      oar_arena_copy(persistent, &b->program->location, 1, sizeof *source_info);
  if (source_info) {
    source_info->type = oar_arena_string(persistent, type);
    source_info->name = oar_arena_string(persistent, name);
  }
  if (!oar_builder_ok(b)) return false;
  *transaction = (oar_transaction){
      .b = b,
      .outer = b->scope,
      .savepoint = oar_graph_take_savepoint(b->graph),
      .generator_count = b->graph->generators.count,
      .named_op_count = b->program->named_ops.count,
      .optimizer_count = b->program->optimizers.count,
      .last_outputs = b->last_outputs,
      .last_output_count = b->last_output_count,
  };
  b->scope = (oar_scope){.source_info = source_info};
  return true;
}

static void log_new_names(const oar_transaction *transaction) {
  oar_program *program = transaction->b->program;
  for (size_t i = transaction->savepoint.name_count; i < program->graph->names.count; i++) {
    oar_name_log_append(program, program->graph->names.items[i].name);
  }
  for (size_t i = transaction->named_op_count; i < program->named_ops.count; i++) {
    oar_name_log_append(program, program->named_ops.items[i]->name);
  }
  for (size_t i = transaction->optimizer_count; i < program->optimizers.count; i++) {
    oar_name_log_append(program, program->optimizers.items[i].options.name);
  }
}

bool oar_transaction_end(const oar_transaction *transaction) {
  oar_builder *b = transaction->b;
  b->scope = transaction->outer;
  b->last_outputs = transaction->last_outputs;
  b->last_output_count = transaction->last_output_count;
  if (oar_builder_ok(b)) {
    log_new_names(transaction);
    return true;
  }
  oar_graph_roll_back(b->graph, transaction->savepoint);
  b->graph->generators.count = transaction->generator_count;
  // An op that failed was never registered, but the ops inside its blocks were.
  oar_op_table_roll_back(b->program, transaction->named_op_count);
  return false;
}
