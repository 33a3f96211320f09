#include "framework/ir/program_files.h"

#include <limits.h>
#include <stdio.h>

// Relative names start from the folder of `model`, or from the current one if that is empty.
static void add_data(oar_arena *arena, oar_used_files *files, const oar_training *training,
                     const char *model) {
  const char *slash = strrchr(model, '/');
  int folder_length = slash ? (int)(slash + 1 - model) : 0;
  size_t train_count = training->train_file_count;
  for (size_t i = 0; i < train_count + training->eval_file_count; i++) {
    const char *name = i < train_count ? training->train_files[i].file
                                       : training->eval_files[i - train_count].file;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", *name == '/' ? 0 : folder_length, model, name);
    oar_used_files_add(arena, files, path, OAR_FILE_DATA);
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
