// The data of one split, with a buffer for its current batch: a Dataset and a DataLoader in one.
//
// Each input of the program has an array with a row for each sample. The arrays stay in the types
// in which they came, and a batch is converted to the inputs' types as it is loaded. Loading
// allocates nothing. One thread may use a data set at a time.
#ifndef OARLOCK_DATA_DATASET_H_
#define OARLOCK_DATA_DATASET_H_

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"
#include "data/formats/raw_array.h"
#include "data/reader.h"
#include "data/shuffle.h"
#include "data/subset.h"
#include "data/table/encoder.h"
#include "framework/ir/tensor.h"

// A data set borrows the strings, settings and tensors here, so they must outlive it.
typedef struct {
  const char *split;      // For messages: "training", "evaluation" or "prediction".
  const char *directory;  // The folder that relative paths start from, or NULL.
  const oar_data_file *files;
  size_t file_count;
  const oar_feed *tensors;  // Data in memory. A tensor replaces any file for the same input.
  size_t tensor_count;
  const oar_training *training;  // If not NULL, supplies the settings that `files` lack.
  json_t *preprocessing;  // The preprocessing state (table/preprocessing.h). A reference is taken.
  bool fits_preprocessing;  // Whether this is the training split, which fits what the state lacks.
  bool keeps_blank_rows;    // Whether a table's blank rows count, so that predictions line up.
  bool keeps_cells;         // Whether the caller reads a table's cells, which are otherwise freed.
  double eval_fraction;     // The fraction of the rows to hold out.
} oar_dataset_options;

// The data for one input of the program.
typedef struct {
  const char *name;
  oar_value *value;   // The input in the program's graph.
  const char *label;  // What messages call the data, such as "data.npz:x".

  // These four are NULL or zero for data in memory.
  const char *path;
  const char *part;  // What follows the colon in "PATH:PART", or NULL.
  oar_data_file settings;
  oar_data_reader *reader;

  oar_encoder encoder;     // `encoder.table` is NULL unless the data comes from a table.
  size_t vocabulary_size;  // This is 0 unless the data comes from a text.

  oar_raw_array data;  // All rows, including those that are held out or dropped.
  oar_tensor batch;    // The current batch, in the input's dtype and shape.
} oar_dataset_input;

typedef struct {
  oar_arena arena;
  const char *split;
  OAR_LIST(oar_data_reader *) readers;  // One for each file, however many inputs read it.
  OAR_LIST(oar_dataset_input) inputs;
  oar_subset subset;    // The rows that this data set uses.
  oar_subset held_out;  // The rows that it holds out, if any.
  bool is_held_out;     // Whether it is another data set's held-out rows, and borrows their data.
  json_t *preprocessing;
  oar_text notes;  // Warnings for the user, one on each line.
  int64_t rows;    // Number of rows in `subset`.
  int64_t batch_size;

  // The current batch.
  oar_feed *feeds;      // A view of each input's `batch`, in the same order.
  int64_t *batch_rows;  // The batch's rows, as indices into each input's `data`.
  int64_t batch_row_count;
} oar_dataset;

// ---- Opening (dataset_open.c) -------------------------------------------------------------------

// Reads the data, and checks that every batch will fit the inputs of `program`, which must outlive
// the data set. With no files or tensors, the data set has no inputs and no rows. The caller frees
// `dataset` even if this fails.
oar_error *oar_dataset_open(const oar_program *program, const oar_dataset_options *options,
                            int64_t batch_size, oar_dataset *dataset);

// Opens the rows that `whole` holds out. The result borrows the data of `whole`, so the two count
// as one data set for threading. The caller frees `dataset` even if this fails.
oar_error *oar_dataset_open_held_out(const oar_dataset *whole, int64_t batch_size,
                                     oar_dataset *dataset);

void oar_dataset_free(oar_dataset *dataset);

// ---- Batches and checksums (dataset.c) ----------------------------------------------------------

// Returns the data for the input with this name, or NULL.
const oar_dataset_input *oar_dataset_find(const oar_dataset *dataset, const char *name);

// Returns the number of batches in an epoch, including the last, which may be short.
int64_t oar_dataset_batch_count(const oar_dataset *dataset);

// Loads batch number `index` of the order that `shuffle` gives or, if that is NULL, of the data's
// own order. Fails if a mapped file has changed, and the batch must then not be used.
oar_error *oar_dataset_load_batch(oar_dataset *dataset, const oar_shuffle *shuffle, int64_t index);

// Loads a batch of the first `count` rows that the caller has put in `batch_rows`. Fails as above.
oar_error *oar_dataset_gather_batch(oar_dataset *dataset, int64_t count);

// Returns false only if no array is mapped, so that loading a batch cannot fail. The answer is the
// same in every process of a run.
bool oar_dataset_may_be_mapped(const oar_dataset *dataset);

// Returns a checksum of one input's data and of which rows are used. For held-out rows it covers
// only the latter, since the training split's checksum covers their data.
uint32_t oar_dataset_input_checksum(const oar_dataset *dataset, const oar_dataset_input *input);

// Combines the checksums and names of all inputs, in a way that their order does not affect.
uint32_t oar_dataset_digest(const oar_dataset *dataset);

// ---- Explaining a failed step (dataset_fault.c) -------------------------------------------------

// Returns a clause for the message of a step that failed on the current batch, such as "; line 5 of
// t.csv has a NaN", or "" if the data shows no cause. `failed_row` is the row of the batch that had
// an index out of range, or -1. The string lives as long as the data set.
const char *oar_dataset_locate_fault(oar_dataset *dataset, int64_t failed_row);

#endif  // OARLOCK_DATA_DATASET_H_
