// Numbers to assume for the dynamic sizes of a program's inputs when there are no feeds to decide
// them, as when a program is inspected or benchmarked.
#ifndef OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_
#define OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_

#include "framework/ir/program.h"

typedef struct {
  int64_t batch;
  // The other dynamic sizes, in the order of the inputs. A size of 0 means the same as the batch.
  OAR_LIST(oar_named_size) others;
} oar_dynamic_sizes;

// Chooses every size, by the rules of oar_program_assume_size(). The list is allocated in `arena`.
oar_error *oar_assume_sizes(oar_arena *arena, const oar_program *program,
                            const oar_inspect_options *options, oar_dynamic_sizes *sizes);

// The number that was chosen for `name`, which must be a dynamic size of some input.
int64_t oar_assumed_size(const oar_dynamic_sizes *sizes, const char *name);

#endif  // OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_
