// Records the model and data files of a program, and checks output paths against them.
#include "framework/ir/program_files.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

// Records a data file. A relative name starts from the folder of `model`, or from the current
// folder if `model` is empty.
static void add_data_file(oar_arena *arena, oar_used_files *files, const char *name,
                          const char *model) {
  const char *slash = strrchr(model, '/');
  bool is_absolute = *name == '/';
  int folder_length = slash && !is_absolute ? (int)(slash + 1 - model) : 0;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", folder_length, model, name);
  oar_used_files_add(arena, files, path, OAR_FILE_DATA);
}

static void add_data(oar_arena *arena, oar_used_files *files, const oar_training *training,
                     const char *model) {
  for (size_t i = 0; i < training->train_file_count; i++) {
    add_data_file(arena, files, training->train_files[i].file, model);
  }
  for (size_t i = 0; i < training->eval_file_count; i++) {
    add_data_file(arena, files, training->eval_files[i].file, model);
  }
}

oar_error *oar_program_use_model_file(oar_program *program, const char *path, oar_file_role role) {
  oar_used_files_add(&program->persistent, &program->files, path, role);
  add_data(&program->persistent, &program->files, &program->training, path);
  return program->persistent.failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_program_add_source(oar_program *program, const char *path) {
  oar_used_files_add(&program->persistent, &program->files, path, OAR_FILE_SOURCE);
  return program->persistent.failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_program_check_output(const oar_program *program, const char *path,
                                    unsigned replaceable) {
  OAR_TRY(oar_check_output(&program->files, path, replaceable));
  oar_arena arena = {0};
  oar_used_files data = {0};
  add_data(&arena, &data, &program->training, "");
  oar_error *error =
      arena.failed ? oar_out_of_memory() : oar_check_output(&data, path, replaceable);
  oar_arena_free(&arena);
  return error;
}
