// Saves a checkpoint. Replicas hold equal copies of all state except the random generators, so
// those are gathered from every replica and everything else is streamed from the first.
#include "trainer/checkpoint/save.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "executor/executor.h"
#include "framework/ir/generator.h"
#include "framework/ir/program_files.h"
#include "framework/model_file/model_file.h"
#include "trainer/checkpoint/format.h"

typedef struct {
  oar_executor *executor;
  const oar_checkpoint_destination *destination;
  oar_safetensors file;  // Only gathered generators have data. The rest is read as it is written.
} checkpoint_writer;

// ---- Generators ---------------------------------------------------------------------------------

// If the replicas' copies of a generator differ, gives its tensor a row for each replica of every
// process.
static oar_error *gather_generator(checkpoint_writer *writer, oar_named_tensor *entry,
                                   const char *name) {
  oar_executor *executor = writer->executor;
  int world_size = oar_executor_world_size(executor);
  int first_rank = oar_executor_rank(executor);
  oar_generator *rows = OAR_NEW(&writer->file.arena, oar_generator, (size_t)world_size);
  oar_error *error = rows ? NULL : oar_out_of_memory();
  for (int i = 0; i < oar_executor_replica_count(executor) && !error; i++) {
    error = oar_executor_get_generator(executor, i, name, &rows[first_rank + i]);
  }
  OAR_TRY(oar_executor_agree(executor, error, 0, "saving"));
  // Each process has filled only its own rows, so this sum is an all-gather.
  OAR_TRY(oar_executor_all_reduce_sum(executor, rows, (size_t)world_size * sizeof *rows));
  bool all_rows_are_equal = memcmp(rows, rows + 1, (size_t)(world_size - 1) * sizeof *rows) == 0;
  if (all_rows_are_equal) return NULL;
  entry->tensor = (oar_tensor){
      .type = {.dtype = OAR_INT64, .rank = 2, .shape = {world_size, OAR_GENERATOR_WORDS}},
      .data = rows,
  };
  return NULL;
}

static oar_error *gather_generators(checkpoint_writer *writer) {
  // Once a replica is lost, the others may be at different steps. Only the first replica's
  // generators are then sure to match the weights that are saved.
  if (oar_executor_has_lost_a_replica(writer->executor)) return NULL;
  OAR_EACH (entry, writer->file.tensors) {
    const char *name = oar_generator_name(entry->name);
    if (name) OAR_TRY(gather_generator(writer, entry, name));
  }
  return NULL;
}

// ---- Metadata -----------------------------------------------------------------------------------

// Sets a key of the metadata, unless `value` is NULL.
static oar_error *set_metadata(oar_safetensors *file, const char *key, const char *value) {
  if (!file->metadata) file->metadata = json_object();
  if (!value || json_object_set_new(file->metadata, key, json_string(value)) == 0) return NULL;
  return oar_out_of_memory();
}

// A model that spells out millions of constants is left out, because safetensors readers refuse a
// header that is too large.
static oar_error *add_program(checkpoint_writer *writer) {
  oar_text text = {0};
  oar_error *error = oar_model_write_without_weights(oar_executor_program(writer->executor), &text);
  if (!error && text.size < OAR_SAFETENSORS_HEADER_LIMIT / 2) {
    error = set_metadata(&writer->file, OAR_METADATA_PROGRAM, text.data);
  }
  oar_text_free(&text);
  return error;
}

static oar_error *add_metadata(checkpoint_writer *writer) {
  oar_executor *executor = writer->executor;
  oar_safetensors *file = &writer->file;
  OAR_TRY(set_metadata(file, OAR_METADATA_VERSION, OAR_CHECKPOINT_VERSION));
  OAR_TRY(add_program(writer));
  OAR_TRY(set_metadata(file, OAR_METADATA_PREPROCESSING, oar_executor_preprocessing(executor)));
  OAR_TRY(set_metadata(file, OAR_METADATA_SPLIT, oar_executor_split_record(executor)));
  OAR_TRY(set_metadata(file, OAR_METADATA_RUN, writer->destination->run_record));
  oar_phrase checksum;
  OAR_TRY(oar_checkpoint_checksum(executor, file, &checksum));
  return set_metadata(file, OAR_METADATA_CHECKSUM, checksum.text);
}

// ---- Writing ------------------------------------------------------------------------------------

// The owner of the stream checks it for write errors afterwards.
static oar_error *write_to_stream(FILE *stream, void *context) {
  checkpoint_writer *writer = context;
  OAR_TRY(oar_safetensors_write_header(&writer->file, stream));
  OAR_EACH (entry, writer->file.tensors) {
    const void *bytes;
    OAR_TRY(oar_checkpoint_tensor_bytes(writer->executor, entry, &bytes));
    fwrite(bytes, 1, oar_byte_count(&entry->tensor.type), stream);
  }
  return NULL;
}

static ssize_t append_to_text(void *text, const char *bytes, size_t size) {
  oar_text_append(text, bytes, size);
  return (ssize_t)size;
}

static oar_error *write_to_memory(checkpoint_writer *writer, oar_text *memory) {
  FILE *stream = fopencookie(memory, "w", (cookie_io_functions_t){.write = append_to_text});
  if (!stream) return oar_out_of_memory();
  oar_error *error = write_to_stream(stream, writer);
  fclose(stream);
  return !error && memory->failed ? oar_out_of_memory() : error;
}

static oar_error *write_on_rank_zero(checkpoint_writer *writer) {
  if (oar_executor_rank(writer->executor) != 0) return NULL;
  OAR_TRY(add_metadata(writer));
  if (writer->destination->memory) return write_to_memory(writer, writer->destination->memory);
  return oar_file_replace(writer->destination->path, write_to_stream, writer);
}

static oar_error *save(checkpoint_writer *writer, oar_error *local_error) {
  oar_executor *executor = writer->executor;
  if (!local_error) local_error = oar_checkpoint_list_state(executor, &writer->file);
  bool can_write = !local_error;
  oar_error *error = oar_executor_agree(executor, local_error, 0, "saving");
  if (!error) error = gather_generators(writer);
  if (!error) return oar_executor_agree(executor, write_on_rank_zero(writer), 0, "saved");
  // Rank 0 has all the weights, so it still writes them if another rank has been lost.
  bool has_lost_a_rank = oar_error_get_code(error) == OAR_ERROR_DEVICE;
  if (can_write && has_lost_a_rank) oar_error_free(write_on_rank_zero(writer));
  return error;
}

oar_error *oar_checkpoint_save(oar_executor *executor, oar_error *local_error,
                               const oar_checkpoint_destination *destination) {
  checkpoint_writer writer = {.executor = executor, .destination = destination};
  oar_error *error = save(&writer, local_error);
  oar_safetensors_free(&writer.file);
  return error;
}

oar_error *oar_executor_save(oar_executor *executor, const char *path) {
  oar_error *error = NULL;
  if (oar_executor_rank(executor) == 0) {
    error = oar_program_check_output(oar_executor_program(executor), path, OAR_FILE_STATE);
  }
  return oar_checkpoint_save(executor, error, &(oar_checkpoint_destination){.path = path});
}
