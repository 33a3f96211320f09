// Finds the names that a function, when it serves as a block, takes from around its op. The ops
// that assign them must be built first.
#include "framework/model_file/reader.h"

const Oarlock__Function *oar_reader_block(const oar_reader *reader, const Oarlock__Op *op,
                                          const char *attribute, const char *value) {
  if (!op->type || !attribute || !value) return NULL;
  const oar_op_def *def = reader->b->graph->registry->find(op->type);
  int index = def ? oar_attribute_index(def, attribute) : -1;
  if (index < 0 || def->attributes[index].value.type != OAR_ATTRIBUTE_BLOCK) return NULL;
  return oar_hash_table_get(&reader->functions, value);
}

typedef struct {
  oar_arena *arena;
  oar_hash_table own;  // What the function assigns, or makes parameters under.
  oar_hash_table listed;
  oar_names *captures;
} search;

static void know(search *s, const char *name) {
  if (name) oar_hash_table_put(s->arena, &s->own, name, name);
}

static void note_read(search *s, const char *name) {
  for (size_t length = strlen(name); length > 0; length--) {
    bool ends_a_word = !name[length] || name[length] == '.';
    if (ends_a_word && oar_hash_table_find(&s->own, name, length)) return;
  }
  if (!*name || oar_hash_table_get(&s->listed, name)) return;
  oar_hash_table_put(s->arena, &s->listed, name, name);
  OAR_PUSH(s->arena, *s->captures, name);
}

static oar_names reads_of(oar_reader *reader, const Oarlock__Op *op, int depth);

static oar_names captures_of(oar_reader *reader, const Oarlock__Function *function, int depth) {
  search s = {&reader->document.arena,
              .captures = oar_hash_table_get(&reader->captures, function->name)};
  if (s.captures) return *s.captures;
  s.captures = OAR_NEW(s.arena, oar_names, 1);
  if (!s.captures || depth > OAR_MAX_CALL_DEPTH) return (oar_names){0};
  oar_hash_table_put(s.arena, &reader->captures, function->name, s.captures);
  for (size_t i = 0; i < function->n_input; i++) know(&s, function->input[i]);
  for (size_t i = 0; i < function->n_op; i++) {
    know(&s, function->op[i]->name);
    for (size_t k = 0; k < function->op[i]->n_output; k++) know(&s, function->op[i]->output[k]);
  }
  for (size_t i = 0; i < function->n_op; i++) {
    oar_names reads = reads_of(reader, function->op[i], depth + 1);
    OAR_EACH (name, reads) note_read(&s, *name);
  }
  for (size_t i = 0; i < function->n_output; i++) note_read(&s, function->output[i]);
  return *s.captures;
}

static oar_names reads_of(oar_reader *reader, const Oarlock__Op *op, int depth) {
  oar_names reads = {(const char **)op->input, op->n_input, op->n_input};
  for (size_t i = 0; i < op->n_attr; i++) {
    const Oarlock__Function *function =
        oar_reader_block(reader, op, op->attr[i]->name, op->attr[i]->s);
    if (!function) continue;
    oar_names captures = captures_of(reader, function, depth);
    OAR_EACH (name, captures) OAR_PUSH(&reader->document.arena, reads, *name);
  }
  return reads;
}

oar_names oar_reader_reads(oar_reader *reader, const Oarlock__Op *op) {
  return reads_of(reader, op, 0);
}
