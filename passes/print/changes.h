// Reports what each pass changes in a graph, as the number of ops of each type that it removes and
// adds. This is the output of `oarlock inspect --stage passes`.
#ifndef OARLOCK_PASSES_PRINT_CHANGES_H_
#define OARLOCK_PASSES_PRINT_CHANGES_H_

#include "base/text.h"
#include "framework/ir/graph.h"

// How many ops of each type a graph had when it was last counted. Initialise it as {0}.
typedef OAR_LIST(struct oar_op_count) oar_op_counts;

// Counts the ops of `graph`, on which `pass` has just run, and appends how they differ from
// `counts`. It then leaves the new numbers in `counts`, whose items live in `arena`.
void oar_print_changes(const char *pass, const oar_graph *graph, oar_arena *arena,
                       oar_op_counts *counts, oar_text *out);

#endif  // OARLOCK_PASSES_PRINT_CHANGES_H_
