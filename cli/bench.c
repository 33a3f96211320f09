// oarlock bench
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/flags.h"
#include "cli/synthetic.h"
#include "cli/tensor_text.h"

enum { DEFAULT_BATCH_SIZE = 32, FEWEST_WARM_UP_STEPS = 5, FEWEST_STEPS = 20 };

typedef struct {
  const char *model, *precision, *trace;
  int64_t batch_size, classes, steps;
  cli_sizes sizes;
  double seconds;
  bool profile, json;
  cli_list names;  // Of what to fetch.
  cli_placement placement;
  oar_executor *executor;
  cli_batches batches;
  size_t next_batch;
  oar_fetch *fetches;
  double *times;  // Of each step, in seconds.
  size_t time_count, time_capacity;
} benchmark;

static int parse(const cli_context *context, benchmark *b) {
  const cli_flag flags[] = {
      {"--batch-size", "N", "Samples in a step (default: the model's, or 32)",
       .count = &b->batch_size},
      CLI_SIZE_FLAG(&b->sizes),
      {"--classes", "N", "Integer inputs lie in [0, N) (default: 2)", .count = &b->classes},
      {"--seconds", "X", "How long to measure for (default: 3)", .number = &b->seconds},
      {"--steps", "N", "Measure this many steps instead", .count = &b->steps},
      {"--fetch", "NAME", "Fetch this at each step instead of the loss", .list = &b->names},
      CLI_PLACEMENT_FLAGS(b->placement),
      CLI_PRECISION_FLAG(&b->precision),
      {"--profile", NULL, "Time each kernel too", .on = &b->profile},
      {"--trace", "FILE", "Write the kernels' times as a Chrome trace", .text = &b->trace},
      {"--json", NULL, "Print the results as one line of JSON", .on = &b->json},
  };
  return cli_parse(context, &(cli_syntax){"MODEL", &b->model, flags, CLI_COUNT(flags)});
}

// ---- Measuring ----------------------------------------------------------------------------------

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Takes a step and reads its result back, as a training loop would.
static int step(benchmark *b) {
  const cli_batches *batches = &b->batches;
  const oar_feed *feeds =
      batches->feeds + b->next_batch++ % batches->batch_count * batches->feed_count;
  CLI_TRY(oar_executor_step(b->executor, feeds, batches->feed_count, b->fetches, b->names.count));
  const oar_fetch *fetch = b->fetches;
  size_t count = cli_element_count(&(oar_feed){.rank = fetch->rank, .shape = fetch->shape});
  double first = 0;
  CLI_TRY(oar_convert(fetch->dtype, fetch->result, OAR_FLOAT64, &first, count > 0));
  return isfinite(first) ? CLI_SUCCESS : cli_fail("\"%s\" is not finite", fetch->name);
}

static int record(benchmark *b, double seconds) {
  if (b->time_count == b->time_capacity) {
    b->time_capacity = 2 * b->time_capacity + 1024;
    double *larger = realloc(b->times, b->time_capacity * sizeof *larger);
    if (!larger) return cli_fail("out of memory");
    b->times = larger;
  }
  b->times[b->time_count++] = seconds;
  return CLI_SUCCESS;
}

static int measure(benchmark *b, double seconds, size_t fewest_steps) {
  double start = seconds_now(), tick = start;
  for (b->time_count = 0; b->time_count < fewest_steps || tick - start < seconds;) {
    CLI_CHECK(step(b));
    double previous = tick;
    tick = seconds_now();
    CLI_CHECK(record(b, tick - previous));
  }
  return CLI_SUCCESS;
}

// ---- Reporting ----------------------------------------------------------------------------------

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Of sorted times, as Python's statistics.quantiles() finds it.
static double quantile_us(const benchmark *b, double fraction) {
  double position = fraction * (double)(b->time_count + 1) - 1;
  const double *below = b->times + (size_t)position;
  return 1e6 * (below[0] + (position - floor(position)) * (below[1] - below[0]));
}

// getrusage() would count the memory of the process that started this one.
static int read_peak_memory(double *mebibytes) {
  static const char key[] = "VmHWM:";
  FILE *status = fopen("/proc/self/status", "re");
  char line[256];
  *mebibytes = 0;
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, key, strlen(key)) == 0) *mebibytes = strtod(line + strlen(key), NULL) / 1024;
  }
  if (status) fclose(status);
  return *mebibytes > 0 ? CLI_SUCCESS : cli_fail("/proc/self/status gives no peak memory");
}

static int report(benchmark *b, double first_step_seconds) {
  double peak;
  CLI_CHECK(read_peak_memory(&peak));
  qsort(b->times, b->time_count, sizeof *b->times, ascending);
  printf(b->json ? "{\"median_us\": %.2f, \"p10_us\": %.2f, \"p90_us\": %.2f, \"steps\": %zu, "
                   "\"first_step_ms\": %.2f, \"peak_rss_mib\": %.1f}\n"
                 : "median_us      %.2f\np10_us         %.2f\np90_us         %.2f\n"
                   "steps          %zu\nfirst_step_ms  %.2f\npeak_rss_mib   %.1f\n",
         quantile_us(b, 0.5), quantile_us(b, 0.1), quantile_us(b, 0.9), b->time_count,
         1e3 * first_step_seconds, peak);
  if (b->trace) CLI_TRY(oar_executor_save_trace(b->executor, b->trace));
  if (!b->profile) return CLI_SUCCESS;
  char *table;
  CLI_TRY(oar_executor_profile(b->executor, &table));
  if (!b->json) putchar('\n');
  cli_put_result(table, b->json ? stderr : stdout);
  return CLI_SUCCESS;
}

// ---- The command --------------------------------------------------------------------------------

static int prepare_step(cli_context *context, benchmark *b) {
  if (!b->names.count) b->names = (cli_list){&context->training.loss, 1};
  if (!b->names.items[0]) return cli_misuse(context, "the model names no loss, so use --fetch");
  b->fetches = cli_allocate(b->names.count, sizeof *b->fetches);
  for (size_t i = 0; i < b->names.count; i++) b->fetches[i].name = b->names.items[i];
  if (!b->batch_size) b->batch_size = context->training.batch_size;
  if (!b->batch_size) b->batch_size = DEFAULT_BATCH_SIZE;
  oar_inspect_options sizes = OAR_INSPECT_OPTIONS_INIT;
  sizes.batch_size = b->batch_size;
  sizes.sizes = b->sizes.items;
  sizes.size_count = b->sizes.count;
  // This checks them all, even if no input is open.
  CLI_TRY(oar_program_assume_size(context->program, &sizes, "batch", &b->batch_size));
  return cli_make_batches(context->program, &sizes, b->classes, &b->batches);
}

// A step takes as long with any weights.
static int do_without_weights(oar_program *program) {
  cli_list names = cli_names(program, OAR_LIST_PARAMETERS);
  for (size_t i = 0; i < names.count; i++) {
    oar_value *parameter;
    CLI_TRY(oar_program_find(program, names.items[i], &parameter));
    oar_set_pretrained(oar_program_builder(program), parameter, false);
  }
  return CLI_SUCCESS;
}

static int run(cli_context *context, benchmark *b) {
  double start = seconds_now();
  CLI_CHECK(cli_load(context, b->model));
  CLI_CHECK(cli_set_precision(context, b->precision));
  CLI_CHECK(do_without_weights(context->program));
  double loading = seconds_now() - start;
  CLI_CHECK(prepare_step(context, b));

  start = seconds_now();
  oar_executor_options options = cli_executor_options(context, &b->placement);
  options.profile = b->profile || b->trace;
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  b->executor = context->executor;
  if (!b->steps && oar_executor_world_size(b->executor) > oar_executor_replica_count(b->executor)) {
    return cli_misuse(context, "several processes must take as many steps each, so use --steps");
  }
  CLI_CHECK(step(b));
  double first_step = loading + seconds_now() - start;

  if (b->steps) b->seconds = 0;
  CLI_CHECK(measure(b, b->seconds / 5, FEWEST_WARM_UP_STEPS + (size_t)b->steps / 5));
  CLI_CHECK(measure(b, b->seconds, b->steps ? (size_t)b->steps : FEWEST_STEPS));
  return oar_executor_rank(b->executor) == 0 ? report(b, first_step) : CLI_SUCCESS;
}

int cli_bench(cli_context *context) {
  benchmark b = {.classes = 2, .seconds = 3};
  CLI_CHECK(parse(context, &b));
  if (b.steps && b.steps < FEWEST_STEPS) {
    return cli_misuse(context, "--steps must be at least %d", FEWEST_STEPS);
  }
  int status = run(context, &b);
  free(b.times);
  return status;
}
