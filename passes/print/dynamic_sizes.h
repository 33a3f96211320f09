// Numbers for the open sizes of a program's inputs, where there are no data to decide them.
#ifndef OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_
#define OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_

#include "framework/ir/program.h"

typedef struct {
  int64_t batch;
  OAR_LIST(oar_named_size) others;  // In the order of the inputs.
} oar_dynamic_sizes;

// As oar_program_assume_size() describes.
oar_error *oar_assume_sizes(oar_arena *arena, const oar_program *program,
                            const oar_inspect_options *options, oar_dynamic_sizes *sizes);

// `name` is one of them.
int64_t oar_assumed_size(const oar_dynamic_sizes *sizes, const char *name);

#endif  // OARLOCK_PASSES_PRINT_DYNAMIC_SIZES_H_
