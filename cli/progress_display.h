// Shows a training run as it goes. Lines of metrics go to standard output. Progress goes to
// standard error: as a bar if that is a terminal, and otherwise as a plain line every ten seconds.
#ifndef OARLOCK_CLI_PROGRESS_DISPLAY_H_
#define OARLOCK_CLI_PROGRESS_DISPLAY_H_

#include "oarlock.h"

typedef struct {
  bool is_terminal;
  bool bar_is_shown;
  bool has_had_a_report;
  double last_line_seconds;  // The run's time at the latest plain line of progress.
} cli_display;

cli_display cli_display_create(void);
void cli_display_progress(cli_display *display, const oar_report *report);
void cli_display_metrics(cli_display *display, const oar_report *report);

// Erases the bar, which leaves the terminal's line free for other text.
void cli_display_clear(cli_display *display);

#endif  // OARLOCK_CLI_PROGRESS_DISPLAY_H_
