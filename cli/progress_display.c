// Formats the progress bar and the lines of metrics of `oarlock train`.
#include "cli/progress_display.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/output.h"

#define ERASE_TO_END_OF_LINE "\033[K"

enum { SECONDS_BETWEEN_PLAIN_LINES = 10, DEFAULT_COLUMNS = 80, MAX_BAR_WIDTH = 30 };

// A longer estimate, of over 30 years, means that the run has no real limit.
static const double max_seconds_left = 1e9;

cli_display cli_display_create(void) {
  const char *terminal = getenv("TERM");
  bool is_dumb = terminal && strcmp(terminal, "dumb") == 0;
  return (cli_display){.is_terminal = isatty(STDERR_FILENO) && !is_dumb};
}

void cli_display_clear(cli_display *display) {
  if (display->bar_is_shown) fputs("\r" ERASE_TO_END_OF_LINE, stderr);
  fflush(stderr);
  display->bar_is_shown = false;
}

// Before the first report of a resumed run, says where it resumed.
static void announce_resume(cli_display *display, const oar_report *report) {
  if (report->first_step && !display->has_had_a_report) {
    fprintf(stderr, "resumed from step %" PRId64 "\n", report->first_step);
  }
  display->has_had_a_report = true;
}

// ---- Progress -----------------------------------------------------------------------------------

static int terminal_columns(void) {
  struct winsize size;
  bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? size.ws_col : DEFAULT_COLUMNS;
}

// On a narrow terminal the bar shrinks first, and then the status is cut off.
static void draw_bar(double fraction_done, const char *status) {
  // A line that wrapped could not be drawn over, so the line stays short of the last column.
  int columns = terminal_columns() - 1;
  int width = columns - (int)strlen(status) - (int)strlen("100% [] ");
  if (width > MAX_BAR_WIDTH) width = MAX_BAR_WIDTH;
  fputc('\r', stderr);
  if (width > 0) {
    int filled = (int)(fraction_done * width);
    fprintf(stderr, "%3d%% [", (int)(100 * fraction_done));
    for (int i = 0; i < width; i++) fputc(i < filled ? '#' : '.', stderr);
    fputs("] ", stderr);
  }
  fprintf(stderr, "%.*s" ERASE_TO_END_OF_LINE, columns, status);
  fflush(stderr);
}

// Writes the time as 0:07, 12:34 or 1:02:03.
static void format_time_left(char *text, size_t capacity, double seconds) {
  long total = lround(seconds);
  long hours = total / 3600;
  long minutes = total / 60 % 60;
  if (hours) {
    snprintf(text, capacity, "  %ld:%02ld:%02ld left", hours, minutes, total % 60);
  } else {
    snprintf(text, capacity, "  %ld:%02ld left", minutes, total % 60);
  }
}

// Writes text such as "epoch 2/3  loss 0.4037  8182 samples/s  0:17 left".
static void format_status(const oar_report *report, char *text, size_t capacity) {
  const char *loss_label = strcmp(report->split, "eval") == 0 ? "eval loss" : "loss";
  size_t size = (size_t)snprintf(text, capacity, "epoch %" PRId64 "/%" PRId64 "  %s %.4g",
                                 report->epoch, report->epochs, loss_label, report->values[0]);
  if (isfinite(report->samples_per_second)) {
    int decimals = report->samples_per_second < 100 ? 1 : 0;
    size += (size_t)snprintf(text + size, capacity - size, "  %.*f samples/s", decimals,
                             report->samples_per_second);
  }
  // The comparison is also false for NaN, which means that there is no estimate yet.
  if (report->seconds_left < max_seconds_left) {
    format_time_left(text + size, capacity - size, report->seconds_left);
  }
}

void cli_display_progress(cli_display *display, const oar_report *report) {
  announce_resume(display, report);
  char status[200];
  format_status(report, status, sizeof status);
  if (display->is_terminal) {
    draw_bar((double)report->step / (double)report->steps, status);
    display->bar_is_shown = true;
  } else if (report->seconds >= display->last_line_seconds + SECONDS_BETWEEN_PLAIN_LINES) {
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  %s\n", report->step, report->steps, status);
    display->last_line_seconds = report->seconds;
  }
}

// ---- Lines of metrics ---------------------------------------------------------------------------

static int count_digits(int64_t number) { return snprintf(NULL, 0, "%" PRId64, number); }

void cli_display_metrics(cli_display *display, const oar_report *report) {
  announce_resume(display, report);
  cli_display_clear(display);
  printf("epoch %*" PRId64 "  step %*" PRId64 "  %-5s", count_digits(report->epochs), report->epoch,
         count_digits(report->steps), report->step, report->split);
  for (size_t i = 0; i < report->count; i++) {
    fputs("  ", stdout);
    cli_put_text(report->names[i], stdout);
    printf(" %#.4g", report->values[i]);
  }
  printf("  (%.1f s)\n", report->seconds);
  fflush(stdout);
}
