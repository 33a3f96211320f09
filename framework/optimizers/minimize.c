// oar_minimize(): checks an optimizer, chooses its parameters and records it in the program. No op
// is built here. optimizer.c builds the gradients and updates when an executor is created.
#include <string.h>

#include "base/options.h"
#include "framework/autodiff/backward.h"
#include "framework/ir/transaction.h"
#include "framework/ir/value_names.h"
#include "framework/optimizers/options.h"

// The name prefixes the optimizer's state, and a step selects the optimizer by it.
static void check_name(oar_builder *b, const char *name) {
  if (!oar_require_name(b, name)) return;
  OAR_EACH (other, b->program->optimizers) {
    if (strcmp(other->options.name, name) != 0) continue;
    oar_fail(b, "%s has this name too; give each optimizer its own",
             oar_source_location(other->source_info).text);
  }
}

static void check_loss(oar_builder *b, const oar_value *loss) {
  if (!oar_require_value(b, loss, "the loss")) return;
  const oar_type *type = &loss->type;
  bool is_one_number = oar_type_is_static(type) && oar_element_count(type) == 1;
  if (!loss->name) {
    oar_fail(b, "the loss has no name");
  } else if (!oar_is_floating(type->dtype) || !is_one_number) {
    oar_fail(b, "the loss \"%s\" must be one floating number, but is %s%s", loss->name,
             oar_dtype_name(type->dtype), oar_value_shape_phrase(loss).text);
  }
}

static bool is_trainable(const oar_op *op) { return op->state && op->state->trainable; }

// Fills the record's list of parameters, in the graph's order and without repeats. They are those
// that the user listed, or every trainable one.
static void choose_parameters(oar_builder *b, oar_optimizer_record *record) {
  oar_graph *graph = b->graph;
  const oar_optimizer *options = &record->options;
  bool *is_listed = OAR_NEW(&graph->arena, bool, graph->value_count);
  for (size_t i = 0; options->parameters && i < options->parameter_count; i++) {
    const oar_value *value = options->parameters[i];
    if (!oar_builder_ok(b) || !oar_require_value(b, value, "a parameter")) return;
    if (!is_trainable(value->op)) {
      oar_fail(b, "\"%s\" is not a trainable parameter", value->name ? value->name : "");
    }
    is_listed[value->id] = true;
  }
  if (!oar_builder_ok(b)) return;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    if (!is_trainable(op)) continue;
    if (options->parameters && !is_listed[op->outputs[0]->id]) continue;
    OAR_PUSH(graph->persistent, record->parameters, op->state->name);
  }
}

// Warns of each unfrozen parameter that the loss has no gradient for, and fails if that is all of
// them.
static void check_gradient_paths(oar_builder *b, const oar_value *loss,
                                 const oar_optimizer_record *record) {
  oar_graph *graph = b->graph;
  const oar_optimizer *options = &record->options;
  bool *reached = OAR_NEW(&graph->arena, bool, graph->value_count);
  if (!oar_builder_ok(b)) return;
  oar_mark_gradient_paths(graph, loss, reached);

  size_t warning_count = b->program->warnings.count;
  bool trains_something = false;
  OAR_EACH (name, record->parameters) {
    if (oar_parameter_options(options, *name).frozen) continue;
    const oar_value *parameter = oar_hash_table_get(&graph->values_by_name, *name);
    if (reached[parameter->id]) {
      trains_something = true;
      continue;
    }
    oar_program_warn(b->program,
                     "\"%s\" does not depend on parameter \"%s\", so \"%s\" will not change it",
                     loss->name, *name, options->name);
  }
  if (trains_something) return;
  b->program->warnings.count = warning_count;  // The error replaces the warnings.
  oar_fail(b, "the loss \"%s\" has no gradient for any parameter%s", loss->name,
           options->group_count ? " that is not frozen" : "");
}

static bool is_group_used(const oar_graph *graph, const oar_optimizer_record *record,
                          const oar_parameter_group *group) {
  OAR_EACH (name, record->parameters) {
    if (oar_parameter_group_matches(group, *name)) return true;
  }
  // A group that freezes may also match a running statistic, which freezes its layer. `frozen` is
  // true, false or OAR_INHERIT.
  if (group->frozen != true) return false;
  OAR_EACH (op, graph->ops) {
    const oar_state *state = (*op)->state;
    if (state && !state->trainable && oar_parameter_group_matches(group, state->name)) return true;
  }
  return false;
}

static void warn_of_unused_groups(oar_builder *b, const oar_optimizer_record *record) {
  for (size_t i = 0; i < record->options.group_count; i++) {
    const oar_parameter_group *group = &record->options.groups[i];
    if (is_group_used(b->graph, record, group)) continue;
    oar_program_warn(b->program, "group \"%s\" matches no parameter of \"%s\"", group->match,
                     record->options.name);
  }
}

void oar_minimize(oar_builder *b, oar_value *loss, const oar_optimizer *optimizer) {
  oar_optimizer_record record = {.options = OAR_OPTIMIZER_INIT(OAR_SGD)};
  oar_fail_with(b, oar_read_options(&record.options, optimizer, "oar_optimizer"));
  oar_transaction transaction;
  if (!oar_transaction_begin(b, "optimizer", record.options.name, &transaction)) return;
  record.source_info = b->scope.source_info;
  record.options.name = record.source_info->name;

  oar_check_optimizer_options(b, &record.options);
  check_name(b, record.options.name);
  oar_copy_parameter_groups(b, &record.options);
  check_loss(b, loss);
  if (oar_builder_ok(b)) choose_parameters(b, &record);
  if (oar_builder_ok(b)) check_gradient_paths(b, loss, &record);
  if (oar_builder_ok(b)) warn_of_unused_groups(b, &record);

  if (oar_builder_ok(b)) {
    record.loss = loss->name;
    record.options.parameters = NULL;  // The array is the caller's.
    OAR_PUSH(b->graph->persistent, b->program->optimizers, record);
  }
  oar_transaction_end(&transaction);
}
