// The pattern matcher: a recursive-descent parser that walks the graph as it reads the pattern.
//
// Each match_ function reads one term of the pattern at `*cursor`. If the term matches, the
// function moves the cursor past it and returns true. There is no backtracking.
#include "passes/graph/match.h"

#include <ctype.h>
#include <string.h>

#include "base/c_locale.h"
#include "framework/ir/emit.h"
#include "passes/graph/constants.h"

bool oar_is_built_in(const oar_op *op, const char *type) {
  if (strcmp(op->def->type, type) != 0) return false;
  return op->def == op->outputs[0]->graph->registry->find_built_in(type);
}

static bool match_value(const char **cursor, oar_value *value, oar_match *match);

static bool match_number(const char **cursor, const oar_value *value) {
  double actual;
  if (!oar_is_uniform_constant(value, &actual)) return false;
  char *end;
  double expected = oar_parse_number(*cursor, &end);
  *cursor = end;
  return actual == expected;
}

// Ops such as `squeeze` all count as reshapes.
static const char *type_in_patterns(const oar_op *op) {
  return op->def->kind == OAR_KIND_RESHAPE ? "reshape" : op->def->type;
}

static bool match_op(const char **cursor, const oar_op *op, const oar_op_registry *registry,
                     oar_match *match) {
  const char *type = type_in_patterns(op);
  size_t length = strlen(type);
  if (strncmp(*cursor, type, length) != 0 || (*cursor)[length] != '(') return false;
  *cursor += length + 1;
  for (size_t i = 0; **cursor != ')'; i++) {
    if (i == op->input_count || !match_value(cursor, op->inputs[i], match)) return false;
    *cursor += strspn(*cursor, ", ");
  }
  ++*cursor;
  // A user's op may have the name of a built-in type, and mean something else.
  return registry->find_built_in(op->def->type) == op->def;
}

static bool match_letter(const char **cursor, oar_value *value, oar_match *match) {
  oar_value **bound = **cursor == 'x' ? &match->x : &match->y;
  ++*cursor;
  if (*bound && *bound != value) return false;
  *bound = value;
  if (**cursor != '=') return true;
  ++*cursor;
  return match_value(cursor, value, match);
}

static bool match_value(const char **cursor, oar_value *value, oar_match *match) {
  const char *term = *cursor;
  if (term[0] == '_') {
    ++*cursor;
    return true;
  }
  if (!value) return false;
  if (!isalpha((unsigned char)term[0])) return match_number(cursor, value);
  if (!isalpha((unsigned char)term[1])) return match_letter(cursor, value, match);
  return match_op(cursor, value->op, value->graph->registry, match);
}

bool oar_apply_rules(oar_builder *b, const oar_pattern_rule *rules, size_t count, const oar_op *op,
                     oar_value **outputs) {
  const char *type = type_in_patterns(op);
  for (const oar_pattern_rule *rule = rules; rule < rules + count; rule++) {
    // Most attempts end at this cheap test.
    if (rule->pattern[0] != type[0] || rule->pattern[1] != type[1]) continue;
    oar_match match = {.op = op, .outputs = outputs};
    const char *cursor = rule->pattern;
    if (!match_op(&cursor, op, b->graph->registry, &match)) continue;
    if (rule->replace) {
      outputs[0] = rule->replace(b, &match);
    } else {
      outputs[0] = oar_broadcast_like(b, match.x, op->outputs[0]);
    }
    if (outputs[0]) return true;
  }
  return false;
}
