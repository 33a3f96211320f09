// Totals over steps whose results are all scalars.
#ifndef OARLOCK_EXECUTOR_TALLY_H_
#define OARLOCK_EXECUTOR_TALLY_H_

#include <stdint.h>

typedef struct {
  double weight;  // Of a step. It may change only when the shapes of the feeds do.
  double *sums;   // For each result, of its values times their weights.
  int64_t steps;  // That have succeeded.
} oar_tally;

#endif  // OARLOCK_EXECUTOR_TALLY_H_
