// One split's data: a tensor for each input, with a row for each sample, and the current batch.
// The data stays in the type in which it came, and each batch is converted to the inputs' types.
#ifndef OARLOCK_TRAINER_DATASET_H_
#define OARLOCK_TRAINER_DATASET_H_

#include "base/arena.h"
#include "framework/tensor.h"
#include "trainer/order.h"

typedef struct {
  const char *split;  // "training" or "evaluation".
  const char *directory;
  const oar_data_file *files;
  size_t file_count;
  const oar_feed *tensors;  // Each replaces the file for its input.
  size_t tensor_count;
} oar_data_sources;

typedef struct {
  const char *input;
  const char *path;   // NULL for data in memory.
  const char *label;  // What messages call it.
  oar_array *array;
  oar_tensor all;
  oar_tensor batch;
} oar_column;

typedef struct {
  oar_arena arena;
  const char *split;
  OAR_LIST(oar_column) columns;
  int64_t rows, batch_size;
  // The current batch:
  oar_feed *feeds;  // One for each column.
  int64_t *batch_rows;
  int64_t batch_row_count;
} oar_dataset;

// Checks that every batch will fit the program's inputs. With no sources it has no columns and no
// rows. The caller frees `dataset` whatever happens.
oar_error *oar_dataset_open(const oar_program *program, const oar_data_sources *sources,
                            int64_t batch_size, oar_dataset *dataset);
void oar_dataset_free(oar_dataset *dataset);

const oar_column *oar_dataset_find(const oar_dataset *dataset, const char *input);

// Of all its data, for processes to compare.
uint32_t oar_dataset_digest(const oar_dataset *dataset);

// Counting the last, which may be short.
int64_t oar_dataset_batch_count(const oar_dataset *dataset);

// Makes batch `index` current, in `order` or, if that is NULL, in the data's own.
void oar_dataset_fill(oar_dataset *dataset, const oar_order *order, int64_t index);

// Says where in the data the cause of a failed step lies, as far as that can be told. `failed_row`
// is within the current batch, or -1. The result is empty, or begins with "; ".
const char *oar_dataset_blame(oar_dataset *dataset, int64_t failed_row);

#endif  // OARLOCK_TRAINER_DATASET_H_
