// Seeded synthetic batches for `oarlock bench`. All batches have the same floating inputs, each in
// its own memory, but different integer inputs. The model therefore cannot memorise the labels, so
// its loss never reaches zero and a long run does not drift into slow subnormal gradients.
#ifndef OARLOCK_CLI_SYNTHETIC_H_
#define OARLOCK_CLI_SYNTHETIC_H_

#include "oarlock.h"

typedef struct {
  oar_feed *feeds;  // A [batch_count, feed_count] array.
  size_t batch_count, feed_count;
} cli_batches;

// Makes a feed for every input of the program. `sizes` settles dynamic sizes, as it does for
// `inspect`. Floating inputs are standard normal, and integers are uniform in [0, classes).
int cli_make_batches(const oar_program *program, const oar_inspect_options *sizes, int64_t classes,
                     cli_batches *batches);

#endif  // OARLOCK_CLI_SYNTHETIC_H_
