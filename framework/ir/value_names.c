// Checks the names that users choose, and binds them to values.
#include "framework/ir/value_names.h"

#include <string.h>

#include "base/utf8.h"

bool oar_require_name(oar_builder *b, const char *name) {
  if (!name || !*name) return oar_fail(b, "a name is missing");
  if (*name == '@') return oar_fail(b, "\"%s\": names that begin with @ are reserved", name);
  const char *problem = oar_string_problem(name, strlen(name));
  if (problem) return oar_fail(b, "a name %s", problem);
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
  const char *copy = oar_arena_string(b->graph->persistent, name);
  if (copy) oar_graph_name(b->graph, copy, value);
}
