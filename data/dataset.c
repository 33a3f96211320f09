// Loads a data set's batches, and takes the checksums by which a resumed run, or the processes of
// one run, confirm that they have the same data.
#include "data/dataset.h"

#include <string.h>
#include <zlib.h>

#include "data/formats/file_buffer.h"

const oar_dataset_input *oar_dataset_find(const oar_dataset *dataset, const char *name) {
  OAR_EACH (input, dataset->inputs) {
    if (strcmp(input->name, name) == 0) return input;
  }
  return NULL;
}

// ---- Batches ------------------------------------------------------------------------------------

int64_t oar_dataset_batch_count(const oar_dataset *dataset) {
  return oar_ceil_div(dataset->rows, dataset->batch_size);
}

oar_error *oar_dataset_gather_batch(oar_dataset *dataset, int64_t count) {
  dataset->batch_row_count = count;
  OAR_EACH (input, dataset->inputs) {
    oar_tensor *batch = &input->batch;
    batch->type.shape[0] = count;
    oar_raw_array_gather(&input->data, dataset->batch_rows, count, batch->type.dtype, batch->data);
    OAR_TRY(oar_raw_array_check_unchanged(&input->data));
  }
  return NULL;
}

oar_error *oar_dataset_load_batch(oar_dataset *dataset, const oar_shuffle *shuffle, int64_t index) {
  int64_t start = index * dataset->batch_size;
  int64_t count = oar_min(dataset->batch_size, dataset->rows - start);
  for (int64_t i = 0; i < count; i++) {
    int64_t position = shuffle ? oar_shuffle_row(shuffle, start + i) : start + i;
    dataset->batch_rows[i] = oar_subset_row(&dataset->subset, position);
  }
  return oar_dataset_gather_batch(dataset, count);
}

// This goes by size, because one process may map an array that another reads from a compressed
// copy. The threshold is halved because a view of windows may leave out a little of its array.
bool oar_dataset_may_be_mapped(const oar_dataset *dataset) {
  OAR_EACH (input, dataset->inputs) {
    if (oar_raw_array_byte_count(&input->data) >= OAR_LARGE_FILE_SIZE / 2) return true;
  }
  return false;
}

// ---- Checksums ----------------------------------------------------------------------------------

// Checkpoints store these checksums, so what goes into them must not change.
uint32_t oar_dataset_input_checksum(const oar_dataset *dataset, const oar_dataset_input *input) {
  const oar_subset *subset = &dataset->subset;
  const int64_t description[] = {subset->count, subset->first, subset->stride, subset->other_count};
  uLong crc = crc32_z(0, (const Bytef *)description, sizeof description);
  if (subset->kept_rows) {
    size_t kept_count = (size_t)(subset->count + subset->other_count);
    crc = crc32_z(crc, (const Bytef *)subset->kept_rows, kept_count * sizeof *subset->kept_rows);
  }
  if (dataset->is_held_out) return (uint32_t)crc;
  return oar_raw_array_crc(&input->data, (uint32_t)crc);
}

uint32_t oar_dataset_digest(const oar_dataset *dataset) {
  uLong sum = 0;
  OAR_EACH (input, dataset->inputs) {
    uint32_t checksum = oar_dataset_input_checksum(dataset, input);
    sum += crc32_z(checksum, (const Bytef *)input->name, strlen(input->name));
  }
  return (uint32_t)sum;
}
