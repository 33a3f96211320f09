#include "trainer/metrics/curves.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// In pixels. A panel's plot lies within its margins.
enum { PANEL_WIDTH = 480, PANEL_HEIGHT = 320, COLUMNS = 2, LEGEND_HEIGHT = 32 };
enum { LEFT = 64, RIGHT = PANEL_WIDTH - 28, TOP = 36, BOTTOM = PANEL_HEIGHT - 48 };
enum { MOST_POINTS = 400, MOST_DOTS = 40, MOST_INTERVALS = 6 };

static const char *const split_names[] = {"train", "eval"};
static const char *const split_colours[] = {"#0072b2", "#d55e00"};

typedef struct {
  double low, high, tick;  // If it is logarithmic, these are exponents of ten.
  bool is_logarithmic;
} axis;

typedef struct {
  const oar_history *history;
  size_t metric;
  axis x, y;
  oar_text *out;
} panel;

// ---- Axes ---------------------------------------------------------------------------------------

// Ticks are 1, 2 or 5 times a power of ten apart, and `least_tick` or more.
static axis axis_over(double low, double high, double least_tick) {
  double rough = fmax((high - low) / MOST_INTERVALS, least_tick);
  double unit = pow(10, floor(log10(rough)));
  double tick = unit * (rough <= unit ? 1 : rough <= 2 * unit ? 2 : rough <= 5 * unit ? 5 : 10);
  axis a = {floor(low / tick) * tick, ceil(high / tick) * tick, tick};
  return a.low < a.high ? a : (axis){a.low - tick, a.high + tick, tick};
}

// Beyond this, an axis would overflow.
static bool can_be_drawn(double value) { return fabs(value) < 1e300; }

static axis value_axis(const oar_history *history, size_t metric) {
  double low = INFINITY, high = -INFINITY;
  OAR_EACH (line, history->lines) {
    if (!can_be_drawn(line->values[metric])) continue;
    low = fmin(low, line->values[metric]);
    high = fmax(high, line->values[metric]);
  }
  if (low > high) return axis_over(0, 1, 0);
  if (low <= 0 || high < 100 * low) {
    double size = fmax(fabs(low), fabs(high));
    return axis_over(low, high, size > 1e-300 ? 1e-4 * size : 1);
  }
  axis a = axis_over(log10(low), log10(high), 1);
  a.is_logarithmic = true;
  return a;
}

static double between(const axis *a, double place, double from, double to) {
  return from + (place - a->low) / (a->high - a->low) * (to - from);
}

static double x_of(const panel *p, double step) { return between(&p->x, step, LEFT, RIGHT); }

static double y_of(const panel *p, double value) {
  return between(&p->y, p->y.is_logarithmic ? log10(value) : value, BOTTOM, TOP);
}

static void draw_axes(const panel *p) {
  for (long i = lround(p->y.low / p->y.tick); i <= lround(p->y.high / p->y.tick); i++) {
    double place = (double)i * p->y.tick, y = between(&p->y, place, BOTTOM, TOP);
    oar_text_printf(p->out, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>", LEFT, y, RIGHT);
    oar_text_printf(p->out, "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT - 6, y + 4,
                    p->y.is_logarithmic ? pow(10, place) : place);
  }
  for (long i = 0; (double)i * p->x.tick <= p->x.high; i++) {
    double step = (double)i * p->x.tick, x = x_of(p, step);
    oar_text_printf(p->out, "<path d='M%.1f %dv4' stroke='#888'/>", x, BOTTOM);
    oar_text_printf(p->out, "<text x='%.1f' y='%d' text-anchor='middle'>%.8g</text>\n", x,
                    BOTTOM + 18, step);
  }
  oar_text_printf(p->out, "<path d='M%d %dH%d' stroke='#888'/>", LEFT, BOTTOM, RIGHT);
  oar_text_printf(p->out, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n",
                  (LEFT + RIGHT) / 2, BOTTOM + 36);
}

// ---- Curves -------------------------------------------------------------------------------------

static size_t count_lines(const oar_history *history, bool is_eval) {
  size_t count = 0;
  OAR_EACH (line, history->lines) count += line->is_eval == is_eval;
  return count;
}

// In a long run, each point is the mean of several lines. One with no finite value is a gap.
static void draw_curve(const panel *p, bool is_eval) {
  size_t total = count_lines(p->history, is_eval), seen = 0, count = 0;
  if (!total) return;
  size_t group = (total + MOST_POINTS - 1) / MOST_POINTS;
  double step = 0, value = 0;
  bool is_joined = false;
  oar_text dots = {0};
  const char *colour = split_colours[is_eval];
  oar_text_printf(p->out,
                  "<path fill='none' stroke='%s' stroke-width='1.8' stroke-linecap='round' d='",
                  colour);
  OAR_EACH (line, p->history->lines) {
    if (line->is_eval != is_eval) continue;
    if (can_be_drawn(line->values[p->metric])) {
      step += (double)line->step;
      value += line->values[p->metric];
      count++;
    }
    if (++seen < total && seen % group) continue;
    double x = x_of(p, step / (double)count), y = y_of(p, value / (double)count);
    bool is_drawn = count > 0;
    if (is_drawn) {  // A point by itself still shows, as a line of no length.
      oar_text_printf(p->out, "%c%.1f %.1f%s", is_joined ? 'L' : 'M', x, y, is_joined ? "" : "h0");
    }
    if (is_drawn && total <= MOST_DOTS) {
      oar_text_printf(&dots, "<circle cx='%.1f' cy='%.1f' r='2.5' fill='%s'/>", x, y, colour);
    }
    is_joined = is_drawn;
    step = value = 0;
    count = 0;
  }
  oar_text_printf(p->out, "'/>%s\n", dots.size ? dots.data : "");
  p->out->failed |= dots.failed;
  oar_text_free(&dots);
}

// XML has no way to write a control character, U+FFFE or U+FFFF.
static void put_name(oar_text *out, const char *name) {
  for (; *name; name++) {
    bool is_no_character = strncmp(name, "\xef\xbf", 2) == 0 && (name[2] | 1) == '\xbf';
    if (is_no_character) name += 2;
    if (is_no_character || (unsigned char)*name < ' ') {
      oar_text_printf(out, "&#xfffd;");
    } else if (strchr("<>&", *name)) {
      oar_text_printf(out, "&#%d;", *name);
    } else {
      oar_text_append(out, name, 1);
    }
  }
}

static void draw_panel(const panel *p, int64_t best_step) {
  oar_text_printf(p->out, "<g transform='translate(%zu %zu)'>\n", p->metric % COLUMNS * PANEL_WIDTH,
                  LEGEND_HEIGHT + p->metric / COLUMNS * PANEL_HEIGHT);
  oar_text_printf(p->out, "<text x='%d' y='%d' font-size='15' font-weight='bold'>", LEFT, TOP - 14);
  put_name(p->out, p->history->names[p->metric]);
  oar_text_printf(p->out, "%s</text>\n", p->y.is_logarithmic ? " (log scale)" : "");
  draw_axes(p);
  if (best_step) {
    oar_text_printf(p->out, "<path d='M%.1f %dV%d' stroke='#555' stroke-dasharray='3'/>\n",
                    x_of(p, (double)best_step), TOP, BOTTOM);
  }
  draw_curve(p, false);
  draw_curve(p, true);
  oar_text_printf(p->out, "</g>\n");
}

static void draw_key(oar_text *out, int place, const char *colour, int dashes, const char *text) {
  int x = LEFT + 80 * place;
  oar_text_printf(out, "<path d='M%d 20h21' stroke='%s' stroke-width='2' stroke-dasharray='%d'/>",
                  x, colour, dashes);
  oar_text_printf(out, "<text x='%d' y='24'>%s</text>\n", x + 27, text);
}

void oar_curves_draw(const oar_history *history, int64_t best_step, oar_text *out) {
  size_t width = PANEL_WIDTH * (history->count < COLUMNS ? history->count : COLUMNS);
  size_t height = LEGEND_HEIGHT + PANEL_HEIGHT * ((history->count + COLUMNS - 1) / COLUMNS);
  oar_text_printf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%zu' height='%zu' viewBox='0 0 "
                  "%zu %zu' font-family='sans-serif' font-size='12' fill='#222'>\n"
                  "<rect width='100%%' height='100%%' fill='white'/>\n",
                  width, height, width, height);
  int keys = 0;
  for (int split = 0; split < 2; split++) {
    if (!count_lines(history, split)) continue;
    draw_key(out, keys++, split_colours[split], 0, split_names[split]);
  }
  if (best_step) {
    draw_key(out, keys, "#555", 3, oar_phrasef("best checkpoint, step %" PRId64, best_step).text);
  }
  double last_step = 1;
  OAR_EACH (line, history->lines) last_step = fmax(last_step, (double)line->step);
  axis steps = axis_over(0, last_step, 1);
  steps.high = last_step;
  for (size_t i = 0; i < history->count; i++) {
    draw_panel(&(panel){history, i, steps, value_axis(history, i), out}, best_step);
  }
  oar_text_printf(out, "</svg>\n");
}
