#include "cli/progress_display.h"

#include <inttypes.h>
#include <math.h>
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

static void tell_of_resuming(cli_progress *progress, const oar_report *report) {
  if (report->first_step && !progress->has_begun) {
    fprintf(stderr, "resumed from step %" PRId64 "\n", report->first_step);
  }
  progress->has_begun = true;
}

// As 0:07, 12:34 or 1:02:03.
static void append_time(char *text, size_t room, double seconds) {
  long whole = lround(seconds), hours = whole / 3600, minutes = whole / 60 % 60;
  if (hours) {
    snprintf(text, room, "  %ld:%02ld:%02ld left", hours, minutes, whole % 60);
  } else {
    snprintf(text, room, "  %ld:%02ld left", minutes, whole % 60);
  }
}

static void describe(const oar_report *report, char *status, size_t room) {
  size_t size = (size_t)snprintf(
      status, room, "epoch %" PRId64 "/%" PRId64 "  %s %.4g", report->epoch, report->epochs,
      strcmp(report->split, "eval") ? "loss" : "eval loss", report->values[0]);
  if (isfinite(report->samples_per_second)) {
    size += (size_t)snprintf(status + size, room - size, "  %.*f samples/s",
                             report->samples_per_second < 100, report->samples_per_second);
  }
  if (report->seconds_left < 1e9) append_time(status + size, room - size, report->seconds_left);
}

void cli_progress_update(cli_progress *progress, const oar_report *report) {
  char status[200];
  tell_of_resuming(progress, report);
  describe(report, status, sizeof status);
  if (progress->is_terminal) {
    draw_bar((double)report->step / (double)report->steps, status);
    progress->bar_is_shown = true;
  } else if (report->seconds >= progress->last_line_seconds + PLAIN_LINE_SECONDS) {
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  %s\n", report->step, report->steps, status);
    progress->last_line_seconds = report->seconds;
  }
}

static int digits_of(int64_t number) { return snprintf(NULL, 0, "%" PRId64, number); }

void cli_progress_metrics(cli_progress *progress, const oar_report *report) {
  tell_of_resuming(progress, report);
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
