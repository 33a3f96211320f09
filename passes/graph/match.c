#include "passes/graph/match.h"

#include <ctype.h>

static double take_number(const char **at) {
  char *end;
  double number = oar_parse_number(*at, &end);
  *at = end;
  return number;
}

// Each of these takes a term from the pattern at `*at`, or returns false.
static bool match_value(const char **at, oar_value *value, oar_match *match);

static bool match_op(const char **at, const oar_op *op, const oar_op_registry *registry,
                     oar_match *match) {
  const char *type = op->def->kind == OAR_KIND_RESHAPE ? "reshape" : op->def->type;
  if (**at != *type) return false;
  size_t length = strlen(type);
  if (strncmp(*at, type, length) != 0 || (*at)[length] != '(') return false;
  *at += length + 1;
  for (size_t i = 0; **at != ')'; i++) {
    if (i == op->input_count || !match_value(at, op->inputs[i], match)) return false;
    *at += strspn(*at, ", ");
  }
  ++*at;
  return registry->find_built_in(op->def->type) == op->def;
}

static bool match_letter(const char **at, oar_value *value, oar_match *match) {
  oar_value **bound = *(*at)++ == 'x' ? &match->x : &match->y;
  if (*bound && *bound != value) return false;
  *bound = value;
  if (**at != '=') return true;
  ++*at;
  return match_value(at, value, match);
}

static bool match_value(const char **at, oar_value *value, oar_match *match) {
  if (**at == '_') {
    ++*at;
    return true;
  }
  if (!value) return false;
  if (!isalpha((unsigned char)**at)) {
    double number;
    return oar_is_uniform_constant(value, &number) && number == take_number(at);
  }
  if (!isalpha((unsigned char)(*at)[1])) return match_letter(at, value, match);
  return match_op(at, value->op, value->graph->registry, match);
}

bool oar_apply_rules(oar_builder *b, const oar_pattern_rule *rules, size_t count, const oar_op *op,
                     oar_value **outputs) {
  for (const oar_pattern_rule *rule = rules; rule < rules + count; rule++) {
    oar_match match = {op, .outputs = outputs};
    const char *at = rule->pattern;
    if (!match_op(&at, op, b->graph->registry, &match)) continue;
    outputs[0] =
        rule->replace ? rule->replace(b, &match) : oar_broadcast_like(b, match.x, op->outputs[0]);
    if (outputs[0]) return true;
  }
  return false;
}
