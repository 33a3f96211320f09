// Compares the embeddings of a checkpoint's model with the executor's, and zeroes padding rows.
#include "trainer/checkpoint/padding_rows.h"

#include <string.h>

#include "executor/executor.h"
#include "framework/ir/program.h"
#include "framework/model_file/model_file.h"
#include "trainer/checkpoint/format.h"

// If `op` is an embedding with a `padding_idx` and this setting of `zero_padding`, and its weight
// is a parameter, returns the weight. Otherwise returns NULL.
static const oar_value *padded_weight(const oar_op *op, bool zero_padding) {
  if (strcmp(op->def->type, "embedding") != 0 || !oar_op_attribute(op, "padding_idx")) return NULL;
  const oar_attribute *setting = oar_op_attribute(op, "zero_padding");
  if (!setting || setting->b != zero_padding) return NULL;
  const oar_value *weight = op->inputs[1];
  return weight->op->state ? weight : NULL;
}

// Returns whether an embedding reads the padding row of the parameter `name`, or of any parameter
// if `name` is NULL.
static bool reads_padding_row(const oar_graph *graph, const char *name) {
  OAR_EACH (op, graph->ops) {
    const oar_value *weight = padded_weight(*op, /*zero_padding=*/false);
    if (weight && (!name || strcmp(weight->op->state->name, name) == 0)) return true;
  }
  return false;
}

// Returns whether every op that reads `weight` skips its padding row. A tied output layer, for
// example, uses all the rows.
static bool all_readers_skip_padding(const oar_graph *graph, const oar_value *weight) {
  OAR_EACH (op, graph->ops) {
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i] != weight) continue;
      if (padded_weight(*op, /*zero_padding=*/true) != weight) return false;
    }
  }
  return true;
}

// Zeroes a row of the executor's parameter that has the name of `saved`. A negative row counts from
// the end.
static oar_error *zero_row(oar_executor *executor, const oar_state *saved, int64_t row) {
  oar_fetch weight = {.name = saved->name};
  OAR_TRY(oar_executor_read_state(executor, &weight));
  // A partial load skips a parameter whose shape differs.
  if (weight.rank != 2 || weight.shape[0] != saved->type.shape[0]) return NULL;
  if (row < 0) row += weight.shape[0];
  size_t row_bytes = (size_t)weight.shape[1] * oar_dtype_size(weight.dtype);
  memset((char *)weight.result + (size_t)row * row_bytes, 0, row_bytes);
  oar_feed zeroed = {
      .name = weight.name,
      .dtype = weight.dtype,
      .rank = weight.rank,
      .shape = weight.shape,
      .data = weight.result,
  };
  return oar_executor_write_state(executor, &zeroed);
}

static oar_error *zero_rows(oar_executor *executor, const oar_graph *saved_graph) {
  const oar_graph *graph = oar_executor_program(executor)->graph;
  OAR_EACH (op, saved_graph->ops) {
    const oar_value *weight = padded_weight(*op, /*zero_padding=*/true);
    if (!weight || !reads_padding_row(graph, weight->op->state->name)) continue;
    if (!all_readers_skip_padding(saved_graph, weight)) continue;
    OAR_TRY(zero_row(executor, weight->op->state, oar_op_attribute(*op, "padding_idx")->i));
  }
  return NULL;
}

oar_error *oar_zero_unread_padding_rows(oar_executor *executor, const oar_safetensors *file) {
  const oar_graph *graph = oar_executor_program(executor)->graph;
  const char *text = oar_checkpoint_metadata(file, OAR_METADATA_PROGRAM);
  if (!text || !reads_padding_row(graph, NULL)) return NULL;
  oar_program *saved = NULL;
  oar_error *error =
      oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, "its model", graph->registry, &saved);
  if (!error) {
    error = zero_rows(executor, saved->graph);
  } else if (oar_error_get_code(error) != OAR_ERROR_MEMORY) {
    // The saved model may use op types that this process lacks. Its weights still load.
    oar_error_free(error);
    error = NULL;
  }
  oar_program_free(saved);
  return error;
}
