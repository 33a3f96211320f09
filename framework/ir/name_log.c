// Appends to, and searches, the log of names that a program gained after an executor was created.
#include "framework/ir/name_log.h"

#include <string.h>

#include "framework/ir/program.h"

void oar_name_log_append(oar_program *program, const char *name) {
  // Executors hold references, so with only the user's reference the log has no reader.
  if (program->references <= 1) return;
  oar_name_log_entry *entry = OAR_NEW(&program->persistent, oar_name_log_entry, 1);
  if (!entry) return;
  entry->name = name;
  program->name_log_tail->next = entry;
  program->name_log_tail = entry;
}

oar_error *oar_check_name_not_logged(const oar_graph *graph, const char *name) {
  if (!graph->name_log_position) return NULL;
  const oar_name_log_entry *entry = graph->name_log_position->next;
  while (entry && strcmp(entry->name, name) != 0) entry = entry->next;
  if (!entry) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT,
                    "\"%s\" was built after the executor, which runs the program as it was then: "
                    "build it first, or make a new executor and give it this one's state",
                    name);
}
