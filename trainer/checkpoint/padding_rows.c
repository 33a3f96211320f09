#include "trainer/checkpoint/padding_rows.h"

#include "executor/executor.h"
#include "framework/ir/program.h"
#include "framework/model_file/model_file.h"
#include "trainer/checkpoint/save.h"

// The weight of an embedding that has a `padding_idx`, and treats it as asked. Otherwise NULL.
static const oar_value *padded_table(const oar_op *op, bool gives_zeros) {
  if (strcmp(op->def->type, "embedding") != 0 || !oar_op_attribute(op, "padding_idx")) return NULL;
  const oar_attribute *zero_padding = oar_op_attribute(op, "zero_padding");
  bool is_as_asked = zero_padding && zero_padding->b == gives_zeros;
  return is_as_asked && op->inputs[1]->op->state ? op->inputs[1] : NULL;
}

// `name` may be NULL, for any weight.
static bool reads_padding_of(const oar_graph *graph, const char *name) {
  OAR_EACH (op, graph->ops) {
    const oar_value *table = padded_table(*op, false);
    if (table && (!name || strcmp(table->op->state->name, name) == 0)) return true;
  }
  return false;
}

// A table that another layer shares, as a tied output layer does, has all its rows in use.
static bool has_only_padded_readers(const oar_graph *graph, const oar_value *table) {
  OAR_EACH (op, graph->ops) {
    for (size_t i = 0; i < (*op)->input_count; i++) {
      if ((*op)->inputs[i] == table && padded_table(*op, true) != table) return false;
    }
  }
  return true;
}

static oar_error *zero_row(oar_executor *executor, const oar_state *table, int64_t row) {
  oar_fetch own = {.name = table->name};
  OAR_TRY(oar_executor_read_state(executor, &own));
  if (own.rank != 2 || own.shape[0] != table->type.shape[0]) return NULL;  // It was not loaded.
  size_t size = (size_t)own.shape[1] * oar_dtype_size(own.dtype);
  memset((char *)own.result + (size_t)(row < 0 ? row + own.shape[0] : row) * size, 0, size);
  return oar_executor_write_state(
      executor, &(oar_feed){own.name, own.dtype, own.rank, own.shape, own.result});
}

static oar_error *zero_rows(oar_executor *executor, const oar_graph *trained) {
  const oar_graph *graph = oar_executor_program(executor)->graph;
  OAR_EACH (op, trained->ops) {
    const oar_value *table = padded_table(*op, true);
    if (!table || !reads_padding_of(graph, table->op->state->name)) continue;
    if (!has_only_padded_readers(trained, table)) continue;
    OAR_TRY(zero_row(executor, table->op->state, oar_op_attribute(*op, "padding_idx")->i));
  }
  return NULL;
}

oar_error *oar_zero_unread_padding_rows(oar_executor *executor, const oar_safetensors *file) {
  const oar_graph *graph = oar_executor_program(executor)->graph;
  const char *text = oar_checkpoint_metadata(file, OAR_METADATA_PROGRAM);
  if (!text || !reads_padding_of(graph, NULL)) return NULL;
  oar_program *trained = NULL;
  oar_error *error =
      oar_model_read(text, strlen(text), OAR_FORMAT_TEXT, "its model", graph->registry, &trained);
  if (!error) {
    error = zero_rows(executor, trained->graph);
  } else if (oar_error_get_code(error) != OAR_ERROR_MEMORY) {
    oar_error_free(error);  // It may use op types that this process lacks.
    error = NULL;
  }
  oar_program_free(trained);
  return error;
}
