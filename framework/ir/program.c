// A program's lifetime, its derivation from another program, and its warnings.
#include "framework/ir/program.h"

#include <stdarg.h>
#include <stdlib.h>

#include "framework/ir/op_table.h"

oar_error *oar_program_new(const char *name, const oar_op_registry *registry,
                           oar_program **result) {
  oar_program *program = calloc(1, sizeof *program);
  if (!program) return oar_out_of_memory();
  atomic_init(&program->references, 1);
  program->name = oar_arena_string(&program->persistent, name ? name : "");
  program->graph = oar_graph_create(&program->persistent, registry);
  program->builder = (oar_builder){.graph = program->graph, .program = program};
  program->training = (oar_training)OAR_TRAINING_INIT;
  program->name_log_tail = OAR_NEW(&program->persistent, oar_name_log_entry, 1);
  if (!program->name || !program->graph || !program->name_log_tail) {
    oar_program_free(program);
    return oar_out_of_memory();
  }
  *result = program;
  return NULL;
}

oar_program *oar_program_retain(const oar_program *program) {
  oar_program *shared = (oar_program *)program;
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

void oar_program_free(oar_program *program) {
  // Freeing a program releases its reference to its parent, which may be the last one too.
  while (program && atomic_fetch_sub(&program->references, 1) == 1) {
    oar_program *parent = program->parent;
    oar_error_free(program->builder.error);
    oar_graph_free(program->graph);
    oar_arena_free(&program->persistent);
    free(program);
    program = parent;
  }
}

oar_error *oar_program_derive(const oar_program *parent, oar_program **result) {
  OAR_TRY(oar_program_new(parent->name, parent->graph->registry, result));
  oar_program *program = *result;
  oar_arena *persistent = &program->persistent;
  program->parent = oar_program_retain(parent);
  program->training = parent->training;
  OAR_EACH (rule, parent->initializers) OAR_PUSH(persistent, program->initializers, *rule);
  OAR_EACH (file, parent->files) {
    // A program may be saved over its own model file, but not over its parent's.
    oar_used_file inherited = *file;
    if (inherited.role == OAR_FILE_MODEL) inherited.role = OAR_FILE_SOURCE;
    OAR_PUSH(persistent, program->files, inherited);
  }
  return NULL;
}

oar_error *oar_program_set_graph(oar_program *program, oar_graph *graph) {
  oar_graph_free(program->graph);
  program->graph = graph;
  program->builder.graph = graph;
  oar_op_table_index_graph(program);
  return oar_builder_take_error(&program->builder);
}

oar_builder *oar_program_builder(oar_program *program) { return &program->builder; }

const char *oar_program_name(const oar_program *program) { return program->name; }

oar_error *oar_program_find(const oar_program *program, const char *name, oar_value **value) {
  return oar_graph_find(program->graph, name, value);
}

void oar_program_warn(oar_program *program, const char *format, ...) {
  oar_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&text, format, arguments);
  va_end(arguments);
  oar_text_make_printable(&text, 0);
  if (text.failed) program->persistent.failed = true;
  const char *warning = oar_arena_string(&program->persistent, text.data);
  if (warning) OAR_PUSH(&program->persistent, program->warnings, warning);
  oar_text_free(&text);
}

const char *oar_program_warning(const oar_program *program, size_t index) {
  return index < program->warnings.count ? program->warnings.items[index] : NULL;
}
