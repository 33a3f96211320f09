// Chooses a number for each dynamic size. In order of preference it is the one that the user gives,
// the window of the input's training file, or the batch size.
#include "passes/print/dynamic_sizes.h"

#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "base/suggest.h"

static bool is_batch(const char *name) { return strcmp(name, "batch") == 0; }

static oar_named_size *find(const oar_dynamic_sizes *sizes, const char *name) {
  OAR_EACH (item, sizes->others) {
    if (strcmp(item->name, name) == 0) return item;
  }
  return NULL;
}

int64_t oar_assumed_size(const oar_dynamic_sizes *sizes, const char *name) {
  const oar_named_size *item = find(sizes, name);
  return item && item->size ? item->size : sizes->batch;
}

static oar_error *require_dynamic(const oar_dynamic_sizes *sizes, const char *name) {
  if (!name) return oar_errorf(OAR_ERROR_ARGUMENT, "the name of a size is NULL");
  if (is_batch(name) || find(sizes, name)) return NULL;
  oar_suggestion suggestion = {.name = name};
  oar_suggestion_consider(&suggestion, "batch");
  OAR_EACH (item, sizes->others) oar_suggestion_consider(&suggestion, item->name);
  return oar_errorf(OAR_ERROR_ARGUMENT, "no input has a dynamic size named \"%s\"%s", name,
                    oar_suggestion_phrase(&suggestion).text);
}

// The length of the windows that an input's training file is cut into, or 0 if it is not.
static int64_t window_of(const oar_training *training, const char *input) {
  for (size_t i = 0; i < training->train_file_count; i++) {
    if (strcmp(training->train_files[i].input, input) == 0) return training->train_files[i].window;
  }
  return 0;
}

// Lists an input's dynamic sizes, other than the batch. Returns false if memory ran out.
static bool add_sizes_of(oar_arena *arena, const oar_training *training, const oar_op *input,
                         oar_dynamic_sizes *sizes) {
  for (int axis = 0; axis < input->outputs[0]->type.rank; axis++) {
    const char *name = oar_value_size_name(input->outputs[0], axis);
    if (!name || is_batch(name)) continue;
    if (!find(sizes, name) && !OAR_PUSH(arena, sizes->others, (oar_named_size){.name = name}))
      return false;
    oar_named_size *item = find(sizes, name);
    if (axis == 1 && !item->size) item->size = window_of(training, input->name);
  }
  return true;
}

static oar_error *apply_given(oar_dynamic_sizes *sizes, oar_named_size given) {
  OAR_TRY(require_dynamic(sizes, given.name));
  if (given.size < 1) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "size \"%s\" is %" PRId64 ", but must be at least 1",
                      given.name, given.size);
  }
  oar_named_size *item = find(sizes, given.name);
  if (item) {
    item->size = given.size;
  } else {
    sizes->batch = given.size;
  }
  return NULL;
}

oar_error *oar_assume_sizes(oar_arena *arena, const oar_program *program,
                            const oar_inspect_options *options, oar_dynamic_sizes *sizes) {
  if (options->batch_size < 0) return oar_errorf(OAR_ERROR_ARGUMENT, "batch_size is negative");
  if (options->size_count && !options->sizes) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "sizes is NULL");
  }
  *sizes = (oar_dynamic_sizes){.batch = options->batch_size};
  if (!sizes->batch) sizes->batch = oar_max(program->training.batch_size, 1);
  OAR_EACH (op, program->graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT) continue;
    if (!add_sizes_of(arena, &program->training, *op, sizes)) return oar_out_of_memory();
  }
  for (size_t i = 0; i < options->size_count; i++) OAR_TRY(apply_given(sizes, options->sizes[i]));
  return NULL;
}

oar_error *oar_program_assume_size(const oar_program *program, const oar_inspect_options *given,
                                   const char *name, int64_t *size) {
  oar_inspect_options options = OAR_INSPECT_OPTIONS_INIT;
  OAR_TRY(oar_read_options(&options, given, "oar_inspect_options"));
  oar_arena arena = {0};
  oar_dynamic_sizes sizes;
  oar_error *error = oar_assume_sizes(&arena, program, &options, &sizes);
  if (!error) error = require_dynamic(&sizes, name);
  if (!error) *size = oar_assumed_size(&sizes, name);
  oar_arena_free(&arena);
  return error;
}
