// Seeded batches for timing a model. All have the same normal floats, each in its own copy, and
// different integers. So no loss can reach zero, and no long run drifts into subnormal gradients.
#ifndef OARLOCK_CLI_SYNTHETIC_H_
#define OARLOCK_CLI_SYNTHETIC_H_

#include "cli/cli.h"

typedef struct {
  oar_feed *feeds;  // [batch_count, feed_count]
  size_t batch_count, feed_count;
} cli_batches;

// Open sizes are as `inspect` assumes, and integers lie in [0, classes). Gives the exit status.
int cli_make_batches(const oar_program *program, const oar_inspect_options *sizes, int64_t classes,
                     cli_batches *batches);

#endif  // OARLOCK_CLI_SYNTHETIC_H_
