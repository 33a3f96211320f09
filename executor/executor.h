// What the trainer needs of an executor, beyond oarlock.h.
#ifndef OARLOCK_EXECUTOR_EXECUTOR_H_
#define OARLOCK_EXECUTOR_EXECUTOR_H_

#include "oarlock.h"

// The program as it was when the executor was made.
const oar_program *oar_executor_program(const oar_executor *executor);

uint64_t oar_executor_seed(const oar_executor *executor);

// The row that the last step's error names, or -1.
int64_t oar_executor_failed_row(const oar_executor *executor);

#endif  // OARLOCK_EXECUTOR_EXECUTOR_H_
