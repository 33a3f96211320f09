// Keeps an executor from overwriting the files that it depends on, such as its model and its data.
// The executor's own copy of the program holds the list of them.
#include "base/file.h"
#include "executor/executor.h"
#include "executor/parts.h"
#include "framework/ir/program_files.h"

oar_error *oar_executor_use_file(oar_executor *executor, const char *path, oar_file_role role) {
  oar_program *program = executor->program;
  oar_used_files_add(&program->persistent, &program->files, path, role);
  return program->persistent.failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_executor_use_run(oar_executor *executor, const char *folder) {
  oar_program *program = executor->program;
  oar_used_files_add_run(&program->persistent, &program->files, folder);
  return program->persistent.failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_executor_check_output(const oar_executor *executor, const char *path) {
  return oar_program_check_output(executor->program, path, 0);
}

oar_error *oar_executor_write_file(const oar_executor *executor, const char *path,
                                   const void *bytes, size_t size) {
  OAR_TRY(oar_executor_check_output(executor, path));
  return oar_file_write(path, bytes, size);
}
