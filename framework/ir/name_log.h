// The names that a program gains after an executor has taken its snapshot, which are kept only to
// explain why the executor does not know them.
//
// They are a list that only grows, so that an executor may read it while another thread builds.
#ifndef OARLOCK_FRAMEWORK_IR_NAME_LOG_H_
#define OARLOCK_FRAMEWORK_IR_NAME_LOG_H_

#include "framework/ir/graph.h"

struct oar_name_log_entry {
  const char *name;
  _Atomic(const oar_name_log_entry *) next;
};

// Lists a value, op or optimizer that has joined the program. `name` must last.
void oar_name_log_append(oar_program *program, const char *name);

// For a name that `graph` lacks: the error that says so, if it came after the snapshot, or NULL.
oar_error *oar_check_name_not_logged(const oar_graph *graph, const char *name);

#endif  // OARLOCK_FRAMEWORK_IR_NAME_LOG_H_
