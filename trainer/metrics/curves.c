// A small plotter that writes SVG text. Each panel has its own value axis, which is logarithmic if
// the values span two decades or more. Long runs are downsampled by averaging consecutive lines.
#include "trainer/metrics/curves.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// The layout, in pixels. LEFT, RIGHT, TOP and BOTTOM are the edges of the plot within its panel.
enum { PANEL_WIDTH = 480, PANEL_HEIGHT = 320, LEGEND_HEIGHT = 32, LEGEND_ENTRY_WIDTH = 80 };
enum { LEFT = 64, RIGHT = PANEL_WIDTH - 28, TOP = 36, BOTTOM = PANEL_HEIGHT - 48 };

enum {
  PANELS_PER_ROW = 2,
  MAX_POINTS = 400,        // A curve with more lines than this is downsampled.
  MAX_MARKERS = 40,        // A curve with at most this many lines has a dot at each.
  MAX_TICK_INTERVALS = 6,  // This is before the axis is widened to end on ticks.
};

// The curve of one split, in every panel.
typedef struct {
  const char *name, *colour;
  bool is_eval;
} series;

static const series all_series[] = {
    {.name = "train", .colour = "#0072b2", .is_eval = false},
    {.name = "eval", .colour = "#d55e00", .is_eval = true},
};

typedef struct {
  double low, high, tick;  // On a logarithmic axis, these are exponents of ten.
  bool is_logarithmic;
} axis;

typedef struct {
  const oar_history *history;
  size_t metric;  // Index of the value that the panel shows.
  axis x, y;
  oar_text *out;
} panel;

// ---- Axes ---------------------------------------------------------------------------------------

// Rounds up to 1, 2 or 5 times a power of ten.
static double round_up_tick(double rough) {
  double unit = pow(10, floor(log10(rough)));
  if (rough <= unit) return unit;
  if (rough <= 2 * unit) return 2 * unit;
  if (rough <= 5 * unit) return 5 * unit;
  return 10 * unit;
}

// Returns an axis that covers a range and ends on ticks, which are at least `min_tick` apart.
static axis axis_over(double low, double high, double min_tick) {
  double tick = round_up_tick(fmax((high - low) / MAX_TICK_INTERVALS, min_tick));
  axis result = {.low = floor(low / tick) * tick, .high = ceil(high / tick) * tick, .tick = tick};
  if (result.low >= result.high) {
    result.low -= tick;
    result.high += tick;
  }
  return result;
}

// Returns false for a NaN, and for a value so large that its axis would overflow.
static bool can_be_drawn(double value) { return fabs(value) < 1e300; }

static axis value_axis(const oar_history *history, size_t metric) {
  double low = INFINITY, high = -INFINITY;
  OAR_EACH (line, history->lines) {
    if (!can_be_drawn(line->values[metric])) continue;
    low = fmin(low, line->values[metric]);
    high = fmax(high, line->values[metric]);
  }
  if (low > high) return axis_over(0, 1, 0);  // There is nothing to draw.
  if (low > 0 && high >= 100 * low) {
    axis result = axis_over(log10(low), log10(high), 1);
    result.is_logarithmic = true;
    return result;
  }
  // Ticks that were too close for the size of the values would all get the same label.
  double magnitude = fmax(fabs(low), fabs(high));
  double min_tick = magnitude > 1e-300 ? 1e-4 * magnitude : 1;
  return axis_over(low, high, min_tick);
}

static axis step_axis(const oar_history *history) {
  double last_step = 1;
  OAR_EACH (line, history->lines) last_step = fmax(last_step, (double)line->step);
  axis result = axis_over(0, last_step, 1);
  result.high = last_step;
  return result;
}

// Maps a position on an axis to a pixel, given the pixels of the axis's low and high ends.
static double to_pixel(const axis *along, double position, double low_pixel, double high_pixel) {
  double fraction = (position - along->low) / (along->high - along->low);
  return low_pixel + fraction * (high_pixel - low_pixel);
}

static double x_of(const panel *p, double step) { return to_pixel(&p->x, step, LEFT, RIGHT); }

static double y_of(const panel *p, double value) {
  return to_pixel(&p->y, p->y.is_logarithmic ? log10(value) : value, BOTTOM, TOP);
}

static void draw_value_axis(const panel *p) {
  long last_tick = lround(p->y.high / p->y.tick);
  for (long i = lround(p->y.low / p->y.tick); i <= last_tick; i++) {
    double position = (double)i * p->y.tick;
    double y = to_pixel(&p->y, position, BOTTOM, TOP);
    double label = p->y.is_logarithmic ? pow(10, position) : position;
    oar_text_printf(p->out, "<path d='M%d %.1fH%d' stroke='#e4e4e4'/>", LEFT, y, RIGHT);
    oar_text_printf(p->out, "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT - 6, y + 4,
                    label);
  }
}

static void draw_step_axis(const panel *p) {
  for (long i = 0; (double)i * p->x.tick <= p->x.high; i++) {
    double step = (double)i * p->x.tick;
    double x = x_of(p, step);
    oar_text_printf(p->out, "<path d='M%.1f %dv4' stroke='#888'/>", x, BOTTOM);
    oar_text_printf(p->out, "<text x='%.1f' y='%d' text-anchor='middle'>%.8g</text>\n", x,
                    BOTTOM + 18, step);
  }
  oar_text_printf(p->out, "<path d='M%d %dH%d' stroke='#888'/>", LEFT, BOTTOM, RIGHT);
  oar_text_printf(p->out, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n",
                  (LEFT + RIGHT) / 2, BOTTOM + 36);
}

// ---- Curves -------------------------------------------------------------------------------------

static size_t count_lines(const oar_history *history, const series *curve) {
  size_t count = 0;
  OAR_EACH (line, history->lines) {
    if (line->is_eval == curve->is_eval) count++;
  }
  return count;
}

// Sums over the consecutive lines whose mean is one point of a curve.
typedef struct {
  double steps, values;
  size_t count;
} point_sums;

// The state of a curve that is being drawn.
typedef struct {
  const char *colour;
  bool is_down;  // Whether the next point is joined to the one before it.
  bool has_markers;
  oar_text markers;  // The points' markers, which are written after the path is closed.
} pen;

// A point with no finite value leaves a gap in the curve.
static void draw_point(const panel *p, pen *drawing, point_sums sums) {
  if (!sums.count) {
    drawing->is_down = false;
    return;
  }
  double x = x_of(p, sums.steps / (double)sums.count);
  double y = y_of(p, sums.values / (double)sums.count);
  // "h0" is a line of no length, which makes a point show even if none follows it.
  oar_text_printf(p->out, drawing->is_down ? "L%.1f %.1f" : "M%.1f %.1fh0", x, y);
  drawing->is_down = true;
  if (drawing->has_markers) {
    oar_text_printf(&drawing->markers, "<circle cx='%.1f' cy='%.1f' r='2.5' fill='%s'/>", x, y,
                    drawing->colour);
  }
}

static void draw_curve(const panel *p, const series *curve) {
  size_t line_count = count_lines(p->history, curve);
  if (!line_count) return;
  size_t lines_per_point = (line_count + MAX_POINTS - 1) / MAX_POINTS;
  pen drawing = {.colour = curve->colour, .has_markers = line_count <= MAX_MARKERS};
  oar_text_printf(p->out,
                  "<path fill='none' stroke='%s' stroke-width='1.8' stroke-linecap='round' d='",
                  curve->colour);
  point_sums sums = {0};
  size_t lines_seen = 0;
  OAR_EACH (line, p->history->lines) {
    if (line->is_eval != curve->is_eval) continue;
    if (can_be_drawn(line->values[p->metric])) {
      sums.steps += (double)line->step;
      sums.values += line->values[p->metric];
      sums.count++;
    }
    lines_seen++;
    if (lines_seen % lines_per_point == 0 || lines_seen == line_count) {
      draw_point(p, &drawing, sums);
      sums = (point_sums){0};
    }
  }
  oar_text_printf(p->out, "'/>%s\n", drawing.markers.size ? drawing.markers.data : "");
  if (drawing.markers.failed) p->out->failed = true;
  oar_text_free(&drawing.markers);
}

// ---- The picture --------------------------------------------------------------------------------

// Appends UTF-8 text as XML. Control characters, U+FFFE and U+FFFF cannot be written in XML at all,
// and become the replacement character.
static void put_escaped(oar_text *out, const char *text) {
  while (*text) {
    bool is_noncharacter =
        strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0;
    if (is_noncharacter || (unsigned char)*text < ' ') {
      oar_text_printf(out, "&#xfffd;");
    } else if (strchr("<>&", *text)) {
      oar_text_printf(out, "&#%d;", *text);
    } else {
      oar_text_append(out, text, 1);
    }
    text += is_noncharacter ? 3 : 1;
  }
}

static void draw_panel(const panel *p, int64_t best_step) {
  size_t left = p->metric % PANELS_PER_ROW * PANEL_WIDTH;
  size_t top = LEGEND_HEIGHT + p->metric / PANELS_PER_ROW * PANEL_HEIGHT;
  oar_text_printf(p->out, "<g transform='translate(%zu %zu)'>\n", left, top);
  oar_text_printf(p->out, "<text x='%d' y='%d' font-size='15' font-weight='bold'>", LEFT, TOP - 14);
  put_escaped(p->out, p->history->names[p->metric]);
  oar_text_printf(p->out, "%s</text>\n", p->y.is_logarithmic ? " (log scale)" : "");
  draw_value_axis(p);
  draw_step_axis(p);
  if (best_step) {
    oar_text_printf(p->out, "<path d='M%.1f %dV%d' stroke='#555' stroke-dasharray='3'/>\n",
                    x_of(p, (double)best_step), TOP, BOTTOM);
  }
  for (size_t i = 0; i < OAR_COUNT(all_series); i++) draw_curve(p, &all_series[i]);
  oar_text_printf(p->out, "</g>\n");
}

// A `dash_length` of 0 gives a solid line.
static void draw_legend_entry(oar_text *out, int index, const char *colour, int dash_length,
                              const char *text) {
  int x = LEFT + LEGEND_ENTRY_WIDTH * index;
  oar_text_printf(out, "<path d='M%d 20h21' stroke='%s' stroke-width='2' stroke-dasharray='%d'/>",
                  x, colour, dash_length);
  oar_text_printf(out, "<text x='%d' y='24'>%s</text>\n", x + 27, text);
}

static void draw_legend(const oar_history *history, int64_t best_step, oar_text *out) {
  int entries = 0;
  for (size_t i = 0; i < OAR_COUNT(all_series); i++) {
    if (!count_lines(history, &all_series[i])) continue;
    draw_legend_entry(out, entries++, all_series[i].colour, 0, all_series[i].name);
  }
  if (best_step) {
    oar_phrase text = oar_phrasef("best checkpoint, step %" PRId64, best_step);
    draw_legend_entry(out, entries, "#555", 3, text.text);
  }
}

void oar_curves_draw(const oar_history *history, int64_t best_step, oar_text *out) {
  size_t columns = history->count < PANELS_PER_ROW ? history->count : PANELS_PER_ROW;
  size_t rows = (history->count + PANELS_PER_ROW - 1) / PANELS_PER_ROW;
  size_t width = PANEL_WIDTH * columns;
  size_t height = LEGEND_HEIGHT + PANEL_HEIGHT * rows;
  oar_text_printf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%zu' height='%zu' viewBox='0 0 "
                  "%zu %zu' font-family='sans-serif' font-size='12' fill='#222'>\n"
                  "<rect width='100%%' height='100%%' fill='white'/>\n",
                  width, height, width, height);
  draw_legend(history, best_step, out);
  axis steps = step_axis(history);
  for (size_t i = 0; i < history->count; i++) {
    panel p = {
        .history = history, .metric = i, .x = steps, .y = value_axis(history, i), .out = out};
    draw_panel(&p, best_step);
  }
  oar_text_printf(out, "</svg>\n");
}
