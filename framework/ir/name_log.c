#include "framework/ir/name_log.h"

#include "framework/ir/program.h"

void oar_name_log_append(oar_program *program, const char *name) {
  bool has_snapshots = program->references > 1;
  oar_name_log_entry *added =
      has_snapshots ? OAR_NEW(&program->persistent, oar_name_log_entry, 1) : NULL;
  if (!added) return;
  added->name = name;
  program->name_log_tail->next = added;
  program->name_log_tail = added;
}

oar_error *oar_check_name_not_logged(const oar_graph *graph, const char *name) {
  for (const oar_name_log_entry *item = graph->name_log_position; item && (item = item->next);) {
    if (strcmp(item->name, name) != 0) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" was built after the executor, which runs the program as it was then: "
                      "build it first, or make a new executor and give it this one's state",
                      name);
  }
  return NULL;
}
