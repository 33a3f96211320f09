// Shows a training run: its lines of metrics on standard output, and on standard error a bar if
// that is a terminal, or else a plain line now and then.
#ifndef OARLOCK_CLI_PROGRESS_DISPLAY_H_
#define OARLOCK_CLI_PROGRESS_DISPLAY_H_

#include "cli/cli.h"

typedef struct {
  bool is_terminal, bar_is_shown, has_begun;
  double last_line_seconds;
} cli_progress;

cli_progress cli_progress_start(void);
void cli_progress_update(cli_progress *progress, const oar_report *report);
void cli_progress_metrics(cli_progress *progress, const oar_report *report);
// Leaves the terminal's line free for other text.
void cli_progress_clear(cli_progress *progress);

#endif  // OARLOCK_CLI_PROGRESS_DISPLAY_H_
