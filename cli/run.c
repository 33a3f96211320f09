// oarlock run
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/flags.h"
#include "cli/tensor_text.h"

static const char gradient_suffix[] = "@grad";

typedef struct {
  const char *model, *loss, *out;
  bool infer, no_optimize;
  cli_files files;
  cli_list names;  // Of what to fetch.
  cli_placement placement;
  oar_array **arrays;
  oar_feed *feeds;
  oar_fetch *fetches;
  bool *is_zero;  // For a gradient that is zero, the value itself is fetched, for its shape.
} job;

static int parse(const cli_context *context, job *j) {
  const cli_flag flags[] = {
      {"--feed", "INPUT=FILE", "An input's value: an array, or TABLE:COLUMNS", .files = &j->files},
      {"--fetch", "NAME", "A value to compute (default: the model's outputs)", .list = &j->names},
      {"--loss", "NAME", "Lets X@grad be fetched, the gradient of this value", .text = &j->loss},
      {"--infer", NULL, "Run the inference form, not the training form", .on = &j->infer},
      {"--out", "DIR", "Write NAME.npy files there instead of printing", .text = &j->out},
      CLI_PLACEMENT_FLAGS(j->placement),
      {"--no-optimize", NULL, "Use the reference kernels, with no fusion", .on = &j->no_optimize},
  };
  return cli_parse(context, &(cli_syntax){"MODEL", &j->model, flags, CLI_COUNT(flags)});
}

// ---- Fetches ------------------------------------------------------------------------------------

// X for X@grad, or else NULL.
static const char *gradient_subject(const char *name) {
  int length = (int)strlen(name) - (int)strlen(gradient_suffix);
  if (length <= 0 || strcmp(name + length, gradient_suffix) != 0) return NULL;
  return cli_format("%.*s", length, name);
}

static int add_gradients(const cli_context *context, job *j) {
  oar_value *loss;
  CLI_TRY(oar_program_find(context->program, j->loss, &loss));
  oar_value **subjects = cli_allocate(j->names.count, sizeof(oar_value *));
  oar_value **gradients = cli_allocate(j->names.count, sizeof(oar_value *));
  size_t count = 0;
  for (size_t i = 0; i < j->names.count; i++) {
    const char *subject = gradient_subject(j->names.items[i]);
    if (subject) CLI_TRY(oar_program_find(context->program, subject, &subjects[count++]));
  }
  oar_builder *builder = oar_program_builder(context->program);
  if (count) oar_gradients(builder, loss, NULL, subjects, count, NULL, 0, gradients);
  CLI_TRY(oar_builder_take_error(builder));

  for (size_t i = 0; i < j->names.count; i++) {
    const char *subject = gradient_subject(j->names.items[i]);
    if (!subject) continue;
    const oar_value *gradient = *gradients++;
    j->fetches[i].name = gradient ? oar_value_name(gradient) : subject;
    j->is_zero[i] = !gradient;
    if (!gradient) cli_note("warning: no gradient flows from \"%s\" to \"%s\"", j->loss, subject);
  }
  return CLI_SUCCESS;
}

static int check_fetch(const cli_context *context, const char *name) {
  oar_value *value;
  oar_error *error = oar_program_find(context->program, name, &value);
  if (!error || !gradient_subject(name)) return cli_report(error);
  oar_error_free(error);
  return cli_misuse(context, "fetching \"%s\" needs --loss", name);
}

static int choose_fetches(const cli_context *context, job *j) {
  if (!j->names.count) j->names = cli_names(context->program, OAR_LIST_OUTPUTS);
  if (!j->names.count) return cli_misuse(context, "the model lists no output, so use --fetch");
  j->fetches = cli_allocate(j->names.count, sizeof *j->fetches);
  j->is_zero = cli_allocate(j->names.count, sizeof *j->is_zero);
  for (size_t i = 0; i < j->names.count; i++) j->fetches[i].name = j->names.items[i];
  if (j->loss) CLI_CHECK(add_gradients(context, j));
  for (size_t i = 0; i < j->names.count; i++) CLI_CHECK(check_fetch(context, j->fetches[i].name));
  return CLI_SUCCESS;
}

// ---- Results ------------------------------------------------------------------------------------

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

// Percent-encodes what could lead out of the folder, so that no two names share a file either.
static const char *file_name(const char *name) {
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

static const char *result_path(const job *j, size_t index) {
  return cli_format("%s/%s.npy", j->out, file_name(j->names.items[index]));
}

static int prepare_folder(const cli_context *context, const job *j) {
  for (size_t i = 0; i < j->names.count; i++) {
    CLI_TRY(oar_executor_check_output(context->executor, result_path(j, i)));
  }
  return make_folder(j->out);
}

static int deliver(const cli_context *context, const job *j) {
  if (j->out) CLI_CHECK(prepare_folder(context, j));
  for (size_t i = 0; i < j->names.count; i++) {
    const oar_fetch *fetch = &j->fetches[i];
    oar_feed tensor = {j->names.items[i], fetch->dtype, fetch->rank, fetch->shape, fetch->result};
    if (j->is_zero[i]) {
      tensor.data = cli_allocate(cli_element_count(&tensor), oar_dtype_size(tensor.dtype));
    }
    if (j->out) {
      CLI_TRY(oar_array_save(&tensor, result_path(j, i)));
    } else {
      cli_print_tensor(&tensor);
    }
  }
  return CLI_SUCCESS;
}

// ---- The step -----------------------------------------------------------------------------------

static int load_feeds(const cli_context *context, job *j) {
  for (size_t i = 0; i < j->files.count; i++) {
    const oar_data_file *file = &j->files.items[i];
    oar_value *input;
    CLI_TRY(oar_program_find(context->program, file->input, &input));
    CLI_TRY(oar_array_load(file->file, oar_value_dtype(input), &j->arrays[i]));
    CLI_TRY(oar_program_add_source(context->program, file->file));
    oar_array_view(j->arrays[i], file->input, &j->feeds[i]);
  }
  return CLI_SUCCESS;
}

static int run(cli_context *context, job *j) {
  CLI_CHECK(cli_load(context, j->model));
  CLI_CHECK(choose_fetches(context, j));
  CLI_CHECK(load_feeds(context, j));
  oar_executor_options options = cli_executor_options(context, &j->placement);
  options.optimize = !j->no_optimize;
  CLI_TRY(oar_executor_create(context->program, &options, &context->executor));
  // No state outlives the step, so it runs no update and needs no input that only they would.
  CLI_TRY(j->infer ? oar_executor_infer(context->executor, j->feeds, j->files.count, j->fetches,
                                        j->names.count)
                   : oar_executor_step_with(context->executor, j->feeds, j->files.count, j->fetches,
                                            j->names.count, NULL, 0));
  return oar_executor_rank(context->executor) == 0 ? deliver(context, j) : CLI_SUCCESS;
}

int cli_run(cli_context *context) {
  job j = {0};
  CLI_CHECK(parse(context, &j));
  j.arrays = cli_allocate(j.files.count, sizeof(oar_array *));
  j.feeds = cli_allocate(j.files.count, sizeof *j.feeds);
  int status = run(context, &j);
  for (size_t i = 0; i < j.files.count; i++) oar_array_free(j.arrays[i]);
  return status;
}
