#include "framework/ir/later_names.h"

#include "framework/ir/program.h"

void oar_note_later_name(oar_program *program, const char *name) {
  bool has_snapshots = program->references > 1;
  oar_later_name *added = has_snapshots ? OAR_NEW(&program->lasting, oar_later_name, 1) : NULL;
  if (!added) return;
  added->name = name;
  program->last_name->next = added;
  program->last_name = added;
}

oar_error *oar_refuse_later_name(const oar_graph *graph, const char *name) {
  for (const oar_later_name *item = graph->taken_after; item && (item = item->next);) {
    if (strcmp(item->name, name) != 0) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" was built after the executor, which runs the program as it was then: "
                      "build it first, or make a new executor and give it this one's state",
                      name);
  }
  return NULL;
}
