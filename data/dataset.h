// One split's data: a tensor for each input, with a row for each sample, and the current batch.
// The data stays in the type in which it came, and each batch is converted to the inputs' types.
#ifndef OARLOCK_DATA_DATASET_H_
#define OARLOCK_DATA_DATASET_H_

#include "data/reader.h"
#include "data/shuffle.h"
#include "data/table/encoder.h"

typedef struct {
  const char *split;  // "training", "evaluation" or "prediction".
  const char *directory;
  const oar_data_file *files;
  size_t file_count;
  const oar_feed *tensors;  // Each replaces the file for its input.
  size_t tensor_count;
  const oar_training *training;  // Whose training files lend their settings, or NULL.
  // What data/table/preprocessing.h describes, of which a reference is taken. If
  // `fits_preprocessing`, what is lacking is added.
  json_t *preprocessing;
  bool fits_preprocessing;
  bool keeps_blank_rows;  // Of a table, so that results line up with it.
  double eval_fraction;
} oar_dataset_options;

typedef struct {
  const char *name;
  const char *label;        // What messages call it.
  const char *path, *part;  // NULL for data in memory.
  oar_data_file settings;
  oar_value *value;
  oar_data_reader *source;
  oar_encoder encoder;     // Of a table.
  size_t vocabulary_size;  // Of a text.
  oar_raw_array data;
  oar_tensor batch;
} oar_dataset_input;

typedef struct {
  oar_arena arena;
  const char *split;
  OAR_LIST(oar_data_reader *) readers;
  OAR_LIST(oar_dataset_input) inputs;
  oar_subset subset, held_out;
  json_t *preprocessing;
  bool is_held_out;  // Whether it is the rows that another holds out.
  oar_text notes;    // A line for each thing that is no error, but that a user would want to know.
  int64_t rows, batch_size;
  // The current batch:
  oar_feed *feeds;      // One for each column.
  int64_t *batch_rows;  // As the columns count them.
  int64_t batch_row_count;
} oar_dataset;

// Checks that every batch will fit the program's inputs. With no sources it has no columns and no
// rows. The caller frees `dataset` whatever happens.
oar_error *oar_dataset_open(const oar_program *program, const oar_dataset_options *sources,
                            int64_t batch_size, oar_dataset *dataset);
// The same for the rows that `whole` holds out, whose data it borrows.
oar_error *oar_dataset_open_held_out(const oar_dataset *whole, int64_t batch_size,
                                     oar_dataset *dataset);
void oar_dataset_free(oar_dataset *dataset);

const oar_dataset_input *oar_dataset_find(const oar_dataset *dataset, const char *input);

// Of the data and of which rows are used, for runs and processes to compare.
uint32_t oar_dataset_input_checksum(const oar_dataset *dataset, const oar_dataset_input *column);
uint32_t oar_dataset_digest(const oar_dataset *dataset);

// Counting the last, which may be short.
int64_t oar_dataset_batch_count(const oar_dataset *dataset);

// Makes batch `index` current, in `order` or, if that is NULL, in the data's own. It fails if a
// mapped file has changed, and the batch must then not be used.
oar_error *oar_dataset_load_batch(oar_dataset *dataset, const oar_shuffle *order, int64_t index);
// The same for a batch of the first `count` of `batch_rows`.
oar_error *oar_dataset_gather_batch(oar_dataset *dataset, int64_t count);
// Whether reading a batch can fail. The answer is the same in every process of a run.
bool oar_dataset_may_be_mapped(const oar_dataset *dataset);

// Says where in the data the cause of a failed step lies, as far as that can be told. `failed_row`
// is within the current batch, or -1. The result is empty, or begins with "; ".
const char *oar_dataset_locate_fault(oar_dataset *dataset, int64_t failed_row);

#endif  // OARLOCK_DATA_DATASET_H_
