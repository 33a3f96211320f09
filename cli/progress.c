#include "cli/progress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { PLAIN_LINE_SECONDS = 10, DEFAULT_COLUMNS = 80, WIDEST_BAR = 30 };

cli_progress cli_progress_start(void) {
  const char *terminal = getenv("TERM");
  bool is_dumb = terminal && strcmp(terminal, "dumb") == 0;
  return (cli_progress){.is_terminal = isatty(STDERR_FILENO) && !is_dumb};
}

void cli_progress_clear(cli_progress *progress) {
  if (progress->bar_is_shown) fputs("\r\033[K", stderr);
  fflush(stderr);
  progress->bar_is_shown = false;
}

static int terminal_columns(void) {
  struct winsize size;
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col
                                                                     : DEFAULT_COLUMNS;
}

// A line that wrapped could not be drawn over, so it stays short of the last column.
static void draw_bar(double done, const char *status) {
  int room = terminal_columns() - 1;
  int width = room - (int)strlen(status) - (int)strlen("100% [] ");
  if (width > WIDEST_BAR) width = WIDEST_BAR;
  fputc('\r', stderr);
  if (width > 0) {
    fprintf(stderr, "%3d%% [", (int)(100 * done));
    for (int i = 0; i < width; i++) fputc(i < (int)(done * width) ? '#' : '.', stderr);
    fputs("] ", stderr);
  }
  fprintf(stderr, "%.*s\033[K", room, status);
  fflush(stderr);
}

void cli_progress_update(cli_progress *progress, const oar_report *report) {
  char status[160];
  snprintf(status, sizeof status,
           "epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "/%" PRId64 "  %s loss %.4g",
           report->epoch, report->epochs, report->step, report->steps, report->split,
           report->values[0]);
  if (progress->is_terminal) {
    draw_bar((double)report->step / (double)report->steps, status);
    progress->bar_is_shown = true;
  } else if (report->seconds >= progress->last_line_seconds + PLAIN_LINE_SECONDS) {
    fprintf(stderr, "%s\n", status);
    progress->last_line_seconds = report->seconds;
  }
}

static int digits_of(int64_t number) { return snprintf(NULL, 0, "%" PRId64, number); }

void cli_progress_metrics(cli_progress *progress, const oar_report *report) {
  cli_progress_clear(progress);
  printf("epoch %*" PRId64 "  step %*" PRId64 "  %-5s", digits_of(report->epochs), report->epoch,
         digits_of(report->steps), report->step, report->split);
  for (size_t i = 0; i < report->count; i++) {
    fputs("  ", stdout);
    cli_put_text(report->names[i], stdout);
    printf(" %#.4g", report->values[i]);
  }
  printf("  (%.1f s)\n", report->seconds);
  fflush(stdout);
}
