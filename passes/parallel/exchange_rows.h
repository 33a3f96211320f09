// The pass that makes replicas and micro-batches exchange a gradient's rows, and not its table.
#ifndef OARLOCK_PASSES_PARALLEL_EXCHANGE_ROWS_H_
#define OARLOCK_PASSES_PARALLEL_EXCHANGE_ROWS_H_

#include "passes/graph/pass.h"

oar_pass oar_exchange_rows_pass;

#endif  // OARLOCK_PASSES_PARALLEL_EXCHANGE_ROWS_H_
