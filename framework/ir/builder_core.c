// The builder's error handling, rule scopes and lookup of op types.
#include "framework/ir/builder_core.h"

#include <stdarg.h>

#include "base/suggest.h"

// Stops a user's decomposition that, directly or not, builds its own op type. Each block that an op
// lies in counts too.
enum { MAX_RULE_DEPTH = 64 };

void *oar_fail_with(oar_builder *b, oar_error *error) {
  // The checks of tensors report bad data. A bad tensor inside a program is a bad program.
  if (error && oar_error_get_code(error) == OAR_ERROR_DATA) {
    oar_error *data_error = error;
    error = oar_errorf(OAR_ERROR_PROGRAM, "%s", oar_error_message(data_error));
    oar_error_free(data_error);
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

void oar_builder_fail(oar_builder *b, const char *message) { oar_fail(b, "%s", message); }

oar_error *oar_builder_take_error(oar_builder *b) {
  if (oar_builder_ok(b)) return NULL;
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
      .source_info = op->source_info,
      .depth = outer.depth + 1,
      .random_stream = op->random_stream,
  };
  if (outer.depth >= MAX_RULE_DEPTH) {
    oar_fail(b,
             "ops nest more than %d deep: too many branches or loops lie within each other, or a "
             "rule never ends",
             MAX_RULE_DEPTH);
  }
  return outer;
}

const oar_op_def *oar_find_def(oar_builder *b, const char *type) {
  if (!oar_builder_ok(b)) return NULL;
  if (!type || !*type) return oar_fail(b, "the op has no type");
  const oar_op_registry *registry = b->graph->registry;
  const oar_op_def *def = registry->find(type);
  if (def && !oar_is_transient(def)) return def;

  oar_suggestion suggestion = {.name = type};
  for (size_t i = 0; registry->at(i); i++) {
    const oar_op_def *candidate = registry->at(i);
    if (oar_is_public(candidate)) oar_suggestion_consider(&suggestion, candidate->type);
  }
  return oar_fail(b, "unknown op type \"%s\"%s", type, oar_suggestion_phrase(&suggestion).text);
}

bool oar_require_value(oar_builder *b, const oar_value *value, const char *what) {
  if (!value) return oar_fail(b, "%s is NULL", what);
  if (oar_graph_contains(b->graph, value)) return true;
  if (value->graph != b->graph) return oar_fail(b, "%s belongs to another program", what);
  return oar_fail(b, "%s is within a block, which must return it", what);
}
