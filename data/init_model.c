// Implements oar_draft_model(), which is `oarlock init`: reads a table, generates a model for it
// (table/generated_model.h), and writes the model file.
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/options.h"
#include "base/text.h"
#include "base/used_files.h"
#include "data/reader.h"
#include "data/table/cell.h"
#include "data/table/generated_model.h"
#include "framework/ir/data_file.h"

// Rewrites the absolute `path` relative to the absolute `folder`. If they share only the root, the
// path stays absolute. Returns NULL if memory ran out.
static const char *relative_to(oar_arena *arena, const char *path, const char *folder) {
  size_t shared = 0;  // Length of the longest folder that contains both.
  for (size_t i = 0; path[i]; i++) {
    if (path[i] == '/' && (folder[i] == '/' || !folder[i])) shared = i;
    if (folder[i] != path[i]) break;
  }
  if (!shared) return oar_arena_string(arena, path);
  const char *relative = oar_arena_string(arena, path + shared + 1);
  for (const char *rest = folder + shared; relative && *rest; rest++) {
    if (*rest == '/') relative = oar_arena_printf(arena, "../%s", relative);
  }
  return relative;
}

// Returns the path to the table from the model's folder, so that the two can be moved together.
// Returns NULL if memory ran out.
static const char *path_from_model(oar_arena *arena, const char *table_path,
                                   const char *model_path) {
  char *copy = oar_arena_string(arena, model_path);
  if (!copy) return NULL;
  char *folder = realpath(dirname(copy), NULL);
  char *absolute = realpath(table_path, NULL);
  const char *path = folder && absolute ? relative_to(arena, absolute, folder)
                                        : oar_arena_string(arena, absolute ? absolute : table_path);
  free(folder);
  free(absolute);
  return path;
}

static oar_error *check_table_options(const oar_draft_options *options) {
  for (size_t i = 0; i < options->missing_word_count; i++) {
    const char *word = options->missing_words ? options->missing_words[i] : NULL;
    if (word && oar_cell_is_missing_word(word)) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT,
                      "\"%s\" cannot mark a missing value, as NA, N/A, NaN, null and ? can; empty "
                      "its cells",
                      word ? word : "");
  }
  oar_data_file settings = {.input = options->table, .decimal_mark = options->decimal_mark};
  return oar_check_data_file(&settings);
}

static oar_error *check_out_file(const oar_draft_options *options) {
  const char *extension = strrchr(options->out_file, '.');
  if (!extension) extension = "";
  bool is_misleading = strcmp(extension, ".pb") == 0 || strcasecmp(extension, ".csv") == 0 ||
                       strcasecmp(extension, ".tsv") == 0;
  if (is_misleading) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "%s: the model is text, so end its name in .pbtxt",
                      options->out_file);
  }
  if (!options->overwrite && access(options->out_file, F_OK) == 0) {
    return oar_errorf(OAR_ERROR_IO, "%s exists; choose another name, or overwrite (--overwrite)",
                      options->out_file);
  }
  return NULL;
}

static oar_error *read_options(const oar_draft_options *given, oar_draft_options *options) {
  *options = (oar_draft_options)OAR_DRAFT_OPTIONS_INIT;
  OAR_TRY(oar_read_options(options, given, "oar_draft_options"));
  if (!options->table || !options->target_count || !options->out_file) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "a table, a target and out_file are needed");
  }
  OAR_TRY(check_table_options(options));
  return check_out_file(options);
}

static oar_error *write_model(const oar_generated_model *model, const char *path) {
  oar_text text = {0};
  oar_generated_model_print(model, &text);
  oar_error *error = text.failed ? oar_out_of_memory() : oar_file_write(path, text.data, text.size);
  oar_text_free(&text);
  return error;
}

// The caller frees `arena`, `reader` and `notes` even if this fails.
static oar_error *generate(const oar_draft_options *options, oar_arena *arena,
                           oar_data_reader *reader, oar_text *notes) {
  const char *path, *selector;
  OAR_TRY(oar_parse_data_path(arena, options->table, &path, &selector));
  oar_used_files used = {0};
  oar_used_files_add(arena, &used, path, OAR_FILE_DATA);
  OAR_TRY(oar_check_output(&used, options->out_file, 0));

  OAR_TRY(oar_data_reader_open(path, reader));
  oar_table *table;
  OAR_TRY(oar_data_reader_table(reader, &table));
  oar_generated_model model;
  OAR_TRY(oar_generated_model_infer(table, selector, options, &model, notes));
  model.file = path_from_model(arena, path, options->out_file);
  if (!model.file) return oar_out_of_memory();
  return write_model(&model, options->out_file);
}

oar_error *oar_draft_model(const oar_draft_options *options, char **notes) {
  if (notes) *notes = NULL;
  oar_draft_options checked;
  OAR_TRY(read_options(options, &checked));
  oar_arena arena = {0};
  oar_data_reader reader = {0};
  oar_text lines = {0};
  oar_error *error = generate(&checked, &arena, &reader, &lines);
  if (!error && notes) error = oar_text_finish(&lines, notes);
  oar_text_free(&lines);
  oar_data_reader_free(&reader);
  oar_arena_free(&arena);
  return error;
}
