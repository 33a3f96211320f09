// A log of the names that a program gains after an executor was created from it.
//
// An executor runs the program as it was at that moment. The log exists only to give a good error
// when the user asks the executor for something that was built afterwards. It is an append-only
// linked list with atomic links, so an executor may read it while another thread builds.
#ifndef OARLOCK_FRAMEWORK_IR_NAME_LOG_H_
#define OARLOCK_FRAMEWORK_IR_NAME_LOG_H_

#include "framework/ir/graph.h"

struct oar_name_log_entry {
  const char *name;  // NULL in the first entry, which only marks the start.
  _Atomic(const oar_name_log_entry *) next;
};

// Logs the name of a value, an op or an optimizer that has joined the program. The name is not
// copied, so it must be in the program's persistent arena.
void oar_name_log_append(oar_program *program, const char *name);

// For a name that `graph` lacks, returns an error if the program gained the name after the graph's
// executor was created. Otherwise returns NULL.
oar_error *oar_check_name_not_logged(const oar_graph *graph, const char *name);

#endif  // OARLOCK_FRAMEWORK_IR_NAME_LOG_H_
