// `oarlock bench` times a model's training step on synthetic data, and reports quantiles of the
// step's time.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "cli/synthetic.h"
#include "cli/tensor_text.h"

enum { DEFAULT_BATCH_SIZE = 32, MIN_WARM_UP_STEPS = 5, MIN_STEPS = 20 };

// The warm-up takes a fifth as long as the measurement.
enum { WARM_UP_DIVISOR = 5 };

typedef struct {
  const char *model, *precision, *trace;
  int64_t batch_size, classes, steps;
  cli_sizes sizes;
  double seconds;
  bool profile, json;
  cli_list names;  // The names of the values that each step fetches.
  cli_executor_flags executor_flags;
  oar_executor *executor;
  cli_batches batches;
  size_t next_batch;
  oar_fetch *fetches;
  double *times;  // The time of each measured step, in seconds.
  size_t time_count, time_capacity;
} benchmark;

static int parse(const cli_context *context, benchmark *b) {
  const cli_flag flags[] = {
      {"--batch-size", "N", "Samples in a step (default: the model's, or 32)",
       .count = &b->batch_size},
      CLI_SIZE_FLAG(&b->sizes),
      {"--classes", "N", "Integer inputs lie in [0, N) (default: 2)", .count = &b->classes},
      {"--seconds", "X", "How long to measure for (default: 3)", .number = &b->seconds},
      {"--steps", "N", "Measure this many steps, instead of for --seconds", .count = &b->steps},
      {"--fetch", "NAME", "Fetch this at each step instead of the loss", .list = &b->names},
      CLI_EXECUTOR_FLAGS(b->executor_flags),
      CLI_PRECISION_FLAG(&b->precision),
      {"--profile", NULL, "Also time each wave of kernels", .on = &b->profile},
      {"--trace", "FILE", "Write the kernels' times as a Chrome trace", .text = &b->trace},
      {"--json", NULL, "Print the results as one line of JSON", .on = &b->json},
  };
  const cli_syntax syntax = {
      .operand_name = "MODEL",
      .operand = &b->model,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  return cli_parse(context, &syntax);
}

// ---- Measuring ----------------------------------------------------------------------------------

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Takes a step and reads its result back, as a training loop would.
static int take_step(benchmark *b) {
  const cli_batches *batches = &b->batches;
  size_t batch = b->next_batch++ % batches->batch_count;
  const oar_feed *feeds = &batches->feeds[batch * batches->feed_count];
  CLI_TRY(oar_executor_step(b->executor, feeds, batches->feed_count, b->fetches, b->names.count));
  const oar_fetch *fetch = b->fetches;
  size_t count = cli_element_count(&(oar_feed){.rank = fetch->rank, .shape = fetch->shape});
  double first = 0;
  if (count > 0) CLI_TRY(oar_convert(fetch->dtype, fetch->result, OAR_FLOAT64, &first, 1));
  return isfinite(first) ? CLI_SUCCESS : cli_fail("\"%s\" is not finite", fetch->name);
}

static int record_time(benchmark *b, double seconds) {
  if (b->time_count == b->time_capacity) {
    b->time_capacity = 2 * b->time_capacity + 1024;
    double *larger = realloc(b->times, b->time_capacity * sizeof *larger);
    if (!larger) return cli_fail("out of memory");
    b->times = larger;
  }
  b->times[b->time_count++] = seconds;
  return CLI_SUCCESS;
}

// Takes steps until both limits are reached, and replaces the recorded times by theirs.
static int measure(benchmark *b, double seconds, size_t min_steps) {
  double start = seconds_now();
  double now = start;
  b->time_count = 0;
  while (b->time_count < min_steps || now - start < seconds) {
    CLI_CHECK(take_step(b));
    double previous = now;
    now = seconds_now();
    CLI_CHECK(record_time(b, now - previous));
  }
  return CLI_SUCCESS;
}

// ---- Reporting ----------------------------------------------------------------------------------

static int compare_doubles(const void *a, const void *b) {
  double first = *(const double *)a;
  double second = *(const double *)b;
  if (first < second) return -1;
  return first > second ? 1 : 0;
}

// Returns a quantile of the sorted times, in microseconds. It interpolates as Python's
// statistics.quantiles() does, which MIN_STEPS keeps within the array.
static double quantile_us(const benchmark *b, double fraction) {
  double position = fraction * (double)(b->time_count + 1) - 1;
  const double *below = b->times + (size_t)position;
  return 1e6 * (below[0] + (position - floor(position)) * (below[1] - below[0]));
}

// Reads the peak resident memory from /proc. getrusage() would also count the memory of the process
// that started this one.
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

static int print_results(benchmark *b, double first_step_seconds) {
  double peak;
  CLI_CHECK(read_peak_memory(&peak));
  qsort(b->times, b->time_count, sizeof *b->times, compare_doubles);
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
  if (!b->names.items[0])
    return cli_usage_error(context, "the model names no loss, so use --fetch");
  b->fetches = cli_allocate(b->names.count, sizeof *b->fetches);
  for (size_t i = 0; i < b->names.count; i++) b->fetches[i].name = b->names.items[i];
  if (!b->batch_size) b->batch_size = context->training.batch_size;
  if (!b->batch_size) b->batch_size = DEFAULT_BATCH_SIZE;
  oar_inspect_options sizes = OAR_INSPECT_OPTIONS_INIT;
  sizes.batch_size = b->batch_size;
  sizes.sizes = b->sizes.items;
  sizes.size_count = b->sizes.count;
  // This call checks the names that --size gives, even if no input has a dynamic size.
  CLI_TRY(oar_program_assume_size(context->program, &sizes, "batch", &b->batch_size));
  return cli_make_batches(context->program, &sizes, b->classes, &b->batches);
}

// Lets pretrained parameters start from their initializers, since a step takes equally long with
// any weights.
static int use_initial_weights(oar_program *program) {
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
  CLI_CHECK(use_initial_weights(context->program));
  double loading_seconds = seconds_now() - start;
  CLI_CHECK(prepare_step(context, b));

  start = seconds_now();
  oar_executor_options options = cli_executor_options(context, &b->executor_flags);
  options.profile = b->profile || b->trace;
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  b->executor = context->executor;
  bool has_other_processes =
      oar_executor_world_size(b->executor) > oar_executor_replica_count(b->executor);
  if (has_other_processes && !b->steps) {
    return cli_usage_error(context,
                           "all processes must take the same number of steps, so use --steps");
  }
  CLI_CHECK(take_step(b));
  double first_step_seconds = loading_seconds + seconds_now() - start;

  if (b->steps) b->seconds = 0;
  size_t warm_up_steps = MIN_WARM_UP_STEPS + (size_t)b->steps / WARM_UP_DIVISOR;
  CLI_CHECK(measure(b, b->seconds / WARM_UP_DIVISOR, warm_up_steps));
  CLI_CHECK(measure(b, b->seconds, b->steps ? (size_t)b->steps : MIN_STEPS));
  return oar_executor_rank(b->executor) == 0 ? print_results(b, first_step_seconds) : CLI_SUCCESS;
}

int cli_bench(cli_context *context) {
  benchmark b = {.classes = 2, .seconds = 3};
  CLI_CHECK(parse(context, &b));
  if (b.steps && b.steps < MIN_STEPS) {
    return cli_usage_error(context, "--steps must be at least %d", MIN_STEPS);
  }
  int status = run(context, &b);
  free(b.times);
  return status;
}
