// Maintains a program's hash tables of op names and random streams.
#include "framework/ir/op_table.h"

#include <string.h>

#include "framework/ir/block.h"
#include "framework/ir/random_stream.h"

static const oar_op *stream_owner(const oar_program *program, const oar_op *op) {
  return oar_hash_table_find(&program->ops_by_stream, &op->random_stream, sizeof op->random_stream);
}

// Sets the owner of the stream of `op`. A NULL owner frees the stream.
static void set_stream_owner(oar_program *program, const oar_op *op, const oar_op *owner) {
  oar_hash_table_insert(&program->persistent, &program->ops_by_stream, &op->random_stream,
                        sizeof op->random_stream, owner);
}

void oar_op_table_require_free(oar_builder *b, const char *name, const oar_op_def *def) {
  const oar_op *other = oar_hash_table_get(&b->program->ops_by_name, name);
  if (!other) return;
  bool is_layer = def && def->add_parameters;
  oar_fail(b, "%s has this name too%s", oar_source_location(other->source_info).text,
           is_layer ? "; set reuse to share its parameters" : "");
}

void oar_op_table_claim_stream(oar_builder *b, const oar_op *op) {
  const oar_op *other = stream_owner(b->program, op);
  if (other) {
    oar_fail(b,
             "the op would draw the same random numbers as \"%s\", whose name has the same "
             "CRC-32: rename one of them",
             other->name);
    return;
  }
  set_stream_owner(b->program, op, op);
}

void oar_op_table_add(oar_program *program, const oar_op *op) {
  if (!OAR_PUSH(&program->persistent, program->named_ops, op)) return;
  oar_hash_table_put(&program->persistent, &program->ops_by_name, op->name, op);
}

void oar_op_table_roll_back(oar_program *program, size_t count) {
  while (program->named_ops.count > count) {
    const oar_op *op = program->named_ops.items[--program->named_ops.count];
    oar_hash_table_put(&program->persistent, &program->ops_by_name, op->name, NULL);
    if (stream_owner(program, op) == op) set_stream_owner(program, op, NULL);
  }
}

// ---- Default names ----

static bool may_be_default(const oar_program *program, const char *name) {
  const uint32_t stream = oar_random_stream_of(name);
  return !oar_hash_table_get(&program->ops_by_name, name) &&
         !oar_hash_table_get(&program->graph->values_by_name, name) &&
         !oar_hash_table_find(&program->reserved_streams, &stream, sizeof stream);
}

const char *oar_op_table_default_name(oar_program *program, const char *type) {
  oar_arena *persistent = &program->persistent;
  size_t *count = oar_hash_table_get(&program->unnamed_counts, type);
  if (!count) {
    count = OAR_NEW(persistent, size_t, 1);
    const char *key = oar_arena_string(persistent, type);
    if (!count || !key) return NULL;
    oar_hash_table_put(persistent, &program->unnamed_counts, key, count);
  }
  for (;; ++*count) {
    const char *name = oar_arena_printf(persistent, "%s_%zu", type, *count);
    if (!name || may_be_default(program, name)) return name;
  }
}

// A name is reserved through its stream, which is all that a random op in a block has kept of it.
static void reserve_stream(oar_program *program, uint32_t stream) {
  const uint32_t *key = oar_arena_copy(&program->persistent, &stream, 1, sizeof stream);
  if (!key) return;
  oar_hash_table_insert(&program->persistent, &program->reserved_streams, key, sizeof *key, key);
}

static void reserve_names_of(oar_program *program, const oar_op *op) {
  if (op->is_random) reserve_stream(program, op->random_stream);

  // A parameter such as "linear_0.weight" reserves the name of its layer.
  const char *dot = op->state ? strrchr(op->name, '.') : NULL;
  if (dot) {
    const oar_phrase layer = oar_phrasef("%.*s", (int)(dot - op->name), op->name);
    reserve_stream(program, oar_random_stream_of(layer.text));
  }

  if (!op->holds_blocks) return;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    const oar_subgraph *block = oar_subgraph_of(&op->attributes[i]);
    if (!block) continue;
    OAR_EACH (inner, block->ops) reserve_names_of(program, *inner);
  }
}

void oar_op_table_reserve_names(oar_program *program) {
  OAR_EACH (op, program->graph->ops) reserve_names_of(program, *op);
}

void oar_op_table_index_graph(oar_program *program) {
  OAR_EACH (item, program->graph->ops) {
    const oar_op *op = *item;
    if (!op->name || oar_is_transient(op->def)) continue;
    oar_hash_table_put(&program->persistent, &program->ops_by_name, op->name, op);
    if (op->is_random) set_stream_owner(program, op, op);
  }
  oar_op_table_reserve_names(program);
}
