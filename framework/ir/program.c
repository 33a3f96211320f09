#include "framework/ir/program.h"

#include <stdlib.h>

#include "base/text.h"
#include "framework/ir/block.h"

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
  program->parent = oar_program_retain(parent);
  program->training = parent->training;
  OAR_EACH (rule, parent->initializers)
    OAR_PUSH(&program->persistent, program->initializers, *rule);
  OAR_EACH (file, parent->files) {
    oar_file_role role = file->role == OAR_FILE_MODEL ? OAR_FILE_SOURCE : file->role;
    OAR_PUSH(&program->persistent, program->files, (oar_used_file){file->path, role});
  }
  return NULL;
}

oar_error *oar_program_set_graph(oar_program *program, oar_graph *graph) {
  oar_graph_free(program->graph);
  program->graph = program->builder.graph = graph;
  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    if (!op->name || oar_is_transient(op->def)) continue;
    oar_hash_table_put(&program->persistent, &program->ops_by_name, op->name, op);
    if (!op->is_random) continue;
    oar_hash_table_insert(&program->persistent, &program->ops_by_stream, &op->random_stream,
                          sizeof op->random_stream, op);
  }
  oar_program_reserve_names(program);
  return oar_builder_take_error(&program->builder);
}

static void reserve_site(oar_program *program, uint32_t random_stream) {
  const uint32_t *key =
      oar_arena_copy(&program->persistent, &random_stream, 1, sizeof random_stream);
  if (key)
    oar_hash_table_insert(&program->persistent, &program->reserved_streams, key,
                          sizeof random_stream, key);
}

static void reserve_names_of(oar_program *program, const oar_op *op) {
  if (op->is_random) reserve_site(program, op->random_stream);
  const char *dot = op->state ? strrchr(op->name, '.') : NULL;
  if (dot) {
    const oar_phrase layer = oar_phrasef("%.*s", (int)(dot - op->name), op->name);
    reserve_site(program, oar_random_stream_of(layer.text));
  }
  for (size_t i = 0; op->holds_blocks && i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    OAR_EACH (inner, block->ops) reserve_names_of(program, *inner);
  }
}

void oar_program_reserve_names(oar_program *program) {
  OAR_EACH (op, program->graph->ops) reserve_names_of(program, *op);
}

bool oar_program_name_is_free(const oar_program *program, const char *name) {
  const uint32_t random_stream = oar_random_stream_of(name);
  return !oar_hash_table_get(&program->ops_by_name, name) &&
         !oar_hash_table_get(&program->graph->values_by_name, name) &&
         !oar_hash_table_find(&program->reserved_streams, &random_stream, sizeof random_stream);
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
  program->persistent.failed |= text.failed;
  const char *warning = oar_arena_string(&program->persistent, text.data);
  if (warning) OAR_PUSH(&program->persistent, program->warnings, warning);
  oar_text_free(&text);
}

const char *oar_program_warning(const oar_program *program, size_t index) {
  return index < program->warnings.count ? program->warnings.items[index] : NULL;
}

static const char *listed_name(const oar_op *op, oar_listing listing) {
  switch (listing) {
    case OAR_LIST_INPUTS: return op->def->kind == OAR_KIND_INPUT ? op->name : NULL;
    case OAR_LIST_PARAMETERS: return op->state ? op->name : NULL;
    case OAR_LIST_TRAINABLE_PARAMETERS: return op->state && op->state->trainable ? op->name : NULL;
    case OAR_LIST_OP_TYPES: return oar_is_transient(op->def) ? NULL : op->def->type;
    default: return NULL;
  }
}

typedef struct {
  const char **names;
  size_t count, capacity;
} name_list;

static void list(name_list *out, const char *name) {
  if (name && out->count++ < out->capacity) out->names[out->count - 1] = name;
}

size_t oar_program_list(const oar_program *program, oar_listing listing, const char **names,
                        size_t capacity) {
  name_list out = {names, 0, capacity};
  if (listing == OAR_LIST_OUTPUTS) {
    OAR_EACH (output, program->graph->results) list(&out, (*output)->name);
  } else if (listing == OAR_LIST_VALUES) {
    OAR_EACH (naming, program->graph->names) list(&out, naming->name);
  } else if (listing == OAR_LIST_OPTIMIZERS) {
    OAR_EACH (recorded, program->optimizers) list(&out, recorded->options.name);
  } else {
    OAR_EACH (op, program->graph->ops) list(&out, listed_name(*op, listing));
  }
  return out.count;
}
