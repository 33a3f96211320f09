// Free-variable analysis of a model file's functions, with the result cached for each function.
#include "framework/model_file/captures.h"

#include <string.h>

// The analysis of one function.
typedef struct {
  oar_arena *arena;
  oar_hash_table defined;   // The function's inputs, and the names and outputs of its ops.
  oar_hash_table captured;  // The names in `captures`, as a set.
  oar_names *captures;
} analysis;

static void define(analysis *a, const char *name) {
  if (name) oar_hash_table_put(a->arena, &a->defined, name, name);
}

// A name is local if the function defines it or a dotted prefix of it: op "fc" makes "fc.weight".
static bool is_local(const analysis *a, const char *name) {
  for (size_t length = strlen(name); length > 0; length--) {
    bool is_boundary = name[length] == '\0' || name[length] == '.';
    if (is_boundary && oar_hash_table_find(&a->defined, name, length)) return true;
  }
  return false;
}

static void note_read(analysis *a, const char *name) {
  if (!*name || is_local(a, name) || oar_hash_table_get(&a->captured, name)) return;
  oar_hash_table_put(a->arena, &a->captured, name, name);
  OAR_PUSH(a->arena, *a->captures, name);
}

static oar_names reads_of(oar_model_reader *reader, const Oarlock__Op *op, int depth);

static oar_names captures_of(oar_model_reader *reader, const Oarlock__Function *function,
                             int depth) {
  const oar_names *cached = oar_hash_table_get(&reader->captures, function->name);
  if (cached) return *cached;
  analysis a = {.arena = &reader->document.arena};
  a.captures = OAR_NEW(a.arena, oar_names, 1);
  // Calls that nest too deeply, or recurse, are reported when they are built. Caching the list
  // before filling it is what ends a recursion here.
  if (!a.captures || depth > OAR_MAX_CALL_DEPTH) return (oar_names){0};
  oar_hash_table_put(a.arena, &reader->captures, function->name, a.captures);

  for (size_t i = 0; i < function->n_input; i++) define(&a, function->input[i]);
  for (size_t i = 0; i < function->n_op; i++) {
    const Oarlock__Op *op = function->op[i];
    define(&a, op->name);
    for (size_t k = 0; k < op->n_output; k++) define(&a, op->output[k]);
  }
  for (size_t i = 0; i < function->n_op; i++) {
    oar_names reads = reads_of(reader, function->op[i], depth + 1);
    OAR_EACH (name, reads) note_read(&a, *name);
  }
  for (size_t i = 0; i < function->n_output; i++) note_read(&a, function->output[i]);
  return *a.captures;
}

static oar_names reads_of(oar_model_reader *reader, const Oarlock__Op *op, int depth) {
  // The list borrows the message's array. It is full, so the first push moves it to the arena.
  oar_names reads = {
      .items = (const char **)op->input,
      .count = op->n_input,
      .capacity = op->n_input,
  };
  for (size_t i = 0; i < op->n_attr; i++) {
    const Oarlock__Function *function =
        oar_model_reader_block(reader, op, op->attr[i]->name, op->attr[i]->s);
    if (!function) continue;
    oar_names captures = captures_of(reader, function, depth);
    OAR_EACH (name, captures) OAR_PUSH(&reader->document.arena, reads, *name);
  }
  return reads;
}

oar_names oar_model_reader_reads(oar_model_reader *reader, const Oarlock__Op *op) {
  return reads_of(reader, op, 0);
}
