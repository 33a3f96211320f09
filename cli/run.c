// `oarlock run` runs one step from the initial weights, applies no update, and prints or saves the
// values and gradients that were asked for.
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "cli/tensor_text.h"

static const char gradient_suffix[] = "@grad";

typedef struct {
  const char *model, *loss, *out;
  bool infer, no_optimize;
  cli_files files;
  cli_list names;  // The names of the values to fetch.
  cli_executor_flags executor_flags;
  oar_array **arrays;  // One for each of `files`.
  oar_feed *feeds;     // A view of each array.
  oar_fetch *fetches;  // One for each of `names`.
  // For each fetch, whether it is an X@grad to which no gradient flows. X itself is then fetched,
  // to learn the shape of the zeros.
  bool *is_zero;
} run_command;

static int parse(const cli_context *context, run_command *command) {
  const cli_flag flags[] = {
      {"--feed", "INPUT=FILE", "An input's value: an array, or TABLE:COLUMNS",
       .files = &command->files},
      {"--fetch", "NAME", "A value to compute (default: the model's outputs)",
       .list = &command->names},
      {"--loss", "NAME", "The value to differentiate, so that X@grad can be fetched",
       .text = &command->loss},
      {"--infer", NULL, "Run in inference mode, not in training mode", .on = &command->infer},
      {"--out", "DIR", "Write each value to DIR/NAME.npy instead of printing it",
       .text = &command->out},
      CLI_EXECUTOR_FLAGS(command->executor_flags),
      {"--no-optimize", NULL, "Use the reference kernels, with no fusion",
       .on = &command->no_optimize},
  };
  const cli_syntax syntax = {
      .operand_name = "MODEL",
      .operand = &command->model,
      .flags = flags,
      .flag_count = CLI_COUNT(flags),
  };
  return cli_parse(context, &syntax);
}

// ---- Fetches ------------------------------------------------------------------------------------

// Returns X if `name` is X@grad, and otherwise NULL.
static const char *differentiated_name(const char *name) {
  int length = (int)strlen(name) - (int)strlen(gradient_suffix);
  if (length <= 0 || strcmp(name + length, gradient_suffix) != 0) return NULL;
  return cli_format("%.*s", length, name);
}

// Adds the gradients that are to be fetched to the program, and points their fetches at them.
static int add_gradients(const cli_context *context, run_command *command) {
  oar_value *loss;
  CLI_TRY(oar_program_find(context->program, command->loss, &loss));
  oar_value **wrt = cli_allocate(command->names.count, sizeof(oar_value *));
  oar_value **gradients = cli_allocate(command->names.count, sizeof(oar_value *));
  size_t count = 0;
  for (size_t i = 0; i < command->names.count; i++) {
    const char *wrt_name = differentiated_name(command->names.items[i]);
    if (wrt_name) CLI_TRY(oar_program_find(context->program, wrt_name, &wrt[count++]));
  }
  oar_builder *builder = oar_program_builder(context->program);
  if (count) oar_gradients(builder, loss, NULL, wrt, count, NULL, 0, gradients);
  CLI_TRY(oar_builder_take_error(builder));

  for (size_t i = 0; i < command->names.count; i++) {
    const char *wrt_name = differentiated_name(command->names.items[i]);
    if (!wrt_name) continue;
    const oar_value *gradient = *gradients++;
    command->fetches[i].name = gradient ? oar_value_name(gradient) : wrt_name;
    command->is_zero[i] = !gradient;
    if (!gradient)
      cli_note("warning: no gradient flows from \"%s\" to \"%s\"", command->loss, wrt_name);
  }
  return CLI_SUCCESS;
}

static int check_fetch(const cli_context *context, const char *name) {
  oar_value *value;
  oar_error *error = oar_program_find(context->program, name, &value);
  if (!error || !differentiated_name(name)) return cli_handle_error(error);
  oar_error_free(error);
  return cli_usage_error(context, "fetching \"%s\" needs --loss", name);
}

static int choose_fetches(const cli_context *context, run_command *command) {
  if (!command->names.count) command->names = cli_names(context->program, OAR_LIST_OUTPUTS);
  if (!command->names.count)
    return cli_usage_error(context, "the model lists no output, so use --fetch");
  command->fetches = cli_allocate(command->names.count, sizeof *command->fetches);
  command->is_zero = cli_allocate(command->names.count, sizeof *command->is_zero);
  for (size_t i = 0; i < command->names.count; i++)
    command->fetches[i].name = command->names.items[i];
  if (command->loss) CLI_CHECK(add_gradients(context, command));
  for (size_t i = 0; i < command->names.count; i++)
    CLI_CHECK(check_fetch(context, command->fetches[i].name));
  return CLI_SUCCESS;
}

// ---- Results ------------------------------------------------------------------------------------

// Creates a folder and its parents, like mkdir -p.
static int make_folder(const char *path) {
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    const char *folder = cli_format("%.*s", (int)(end - path), path);
    if (mkdir(folder, 0777) != 0 && errno != EEXIST) {
      return cli_fail("%s: cannot create: %s", folder, strerror(errno));
    }
  }
  return CLI_SUCCESS;
}

// Percent-encodes slashes, which could lead out of the folder, and control characters. "%" is
// encoded too, so that no two names share a file.
static const char *encode_file_name(const char *name) {
  char *encoded = cli_allocate(strlen(name) + 1, strlen("%2F"));
  for (char *end = encoded; *name; name++) {
    unsigned char byte = (unsigned char)*name;
    if (byte == '/' || byte == '%' || byte < ' ') {
      end += snprintf(end, sizeof "%2F", "%%%02X", byte);
    } else {
      *end++ = *name;
    }
  }
  return encoded;
}

static const char *result_path(const run_command *command, size_t index) {
  return cli_format("%s/%s.npy", command->out, encode_file_name(command->names.items[index]));
}

static int prepare_folder(const cli_context *context, const run_command *command) {
  for (size_t i = 0; i < command->names.count; i++) {
    CLI_TRY(oar_executor_check_output(context->executor, result_path(command, i)));
  }
  return make_folder(command->out);
}

static int output_results(const cli_context *context, const run_command *command) {
  if (command->out) CLI_CHECK(prepare_folder(context, command));
  for (size_t i = 0; i < command->names.count; i++) {
    const oar_fetch *fetch = &command->fetches[i];
    oar_feed tensor = {
        .name = command->names.items[i],
        .dtype = fetch->dtype,
        .rank = fetch->rank,
        .shape = fetch->shape,
        .data = fetch->result,
    };
    if (command->is_zero[i]) {
      tensor.data = cli_allocate(cli_element_count(&tensor), oar_dtype_size(tensor.dtype));
    }
    if (command->out) {
      CLI_TRY(oar_array_save(&tensor, result_path(command, i)));
    } else {
      cli_print_tensor(&tensor);
    }
  }
  return CLI_SUCCESS;
}

// ---- The step -----------------------------------------------------------------------------------

static int load_feeds(const cli_context *context, run_command *command) {
  for (size_t i = 0; i < command->files.count; i++) {
    const oar_data_file *file = &command->files.items[i];
    oar_value *input;
    CLI_TRY(oar_program_find(context->program, file->input, &input));
    CLI_TRY(oar_array_load(file->file, oar_value_dtype(input), &command->arrays[i]));
    CLI_TRY(oar_program_add_source(context->program, file->file));
    oar_array_view(command->arrays[i], file->input, &command->feeds[i]);
  }
  return CLI_SUCCESS;
}

static oar_error *take_step(oar_executor *executor, const run_command *command) {
  size_t feed_count = command->files.count;
  size_t fetch_count = command->names.count;
  if (command->infer) {
    return oar_executor_infer(executor, command->feeds, feed_count, command->fetches, fetch_count);
  }
  // No state outlives the step, so it runs no updates. Inputs that only they read need no feed.
  return oar_executor_step_with(executor, command->feeds, feed_count, command->fetches, fetch_count,
                                NULL, 0);
}

static int run(cli_context *context, run_command *command) {
  CLI_CHECK(cli_load(context, command->model));
  CLI_CHECK(choose_fetches(context, command));
  CLI_CHECK(load_feeds(context, command));
  oar_executor_options options = cli_executor_options(context, &command->executor_flags);
  options.optimize = !command->no_optimize;
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  CLI_TRY(take_step(context->executor, command));
  return oar_executor_rank(context->executor) == 0 ? output_results(context, command) : CLI_SUCCESS;
}

int cli_run(cli_context *context) {
  run_command command = {0};
  CLI_CHECK(parse(context, &command));
  command.arrays = cli_allocate(command.files.count, sizeof(oar_array *));
  command.feeds = cli_allocate(command.files.count, sizeof *command.feeds);
  int status = run(context, &command);
  for (size_t i = 0; i < command.files.count; i++) oar_array_free(command.arrays[i]);
  return status;
}
