// Converts ops and their attributes to messages. Each block becomes a function of the model.
#include "framework/model_file/write_ops.h"

#include <string.h>

#include "framework/ir/attribute.h"
#include "framework/ir/block.h"
#include "framework/ir/random_stream.h"

// ---- Names ----

static bool is_taken(const oar_program *program, const char *name) {
  return oar_hash_table_get(&program->graph->values_by_name, name) ||
         oar_hash_table_get(&program->ops_by_name, name);
}

char *oar_name_in_file(oar_model_writer *w, const oar_value *value) {
  char **name = &w->names[value->id];
  if (!*name) *name = oar_borrowed(value->name);
  while (!*name && !w->arena.failed) {
    char *made_up = oar_arena_printf(&w->arena, "%s#%zu", value->op->def->type, w->next_suffix++);
    if (made_up && !is_taken(w->program, made_up)) *name = made_up;
  }
  return *name ? *name : "";
}

// Adds `preferred` to a set of names and returns it. If it is taken, uses PREFERRED#N instead.
static char *unique_name(oar_model_writer *w, oar_hash_table *taken, const char *preferred) {
  const char *name = preferred;
  while (name && oar_hash_table_get(taken, name)) {
    name = oar_arena_printf(&w->arena, "%s#%zu", preferred, w->next_suffix++);
  }
  if (name) oar_hash_table_put(&w->arena, taken, name, name);
  return oar_borrowed(name ? name : "");
}

// ---- Blocks ----

// Returns a value's name without the prefix, such as "loop.body.", that the reader will add again.
static const char *local_name(const oar_value *value, const char *block_name) {
  const char *type = value->op->def->type;
  const char *name = value->name ? value->name : type;
  oar_phrase separator = oar_phrasef(".%s.", block_name);
  for (const char *found = strstr(name, separator.text); found;
       found = strstr(name, separator.text)) {
    name = found + strlen(separator.text);
  }
  bool is_allowed = *name && *name != '@';
  return is_allowed ? name : type;
}

// Fills in a function's inputs, ops and outputs. `w->names` must be the block's own table.
static void write_function_body(oar_model_writer *w, const oar_op *op,
                                const oar_attribute *attribute, Oarlock__Function *message) {
  const oar_subgraph *block = oar_subgraph_of(attribute);
  oar_hash_table taken = {0};
  // The function takes all the op's inputs, including those that only a later block captured.
  for (size_t i = 0; block->hidden + i < op->input_count; i++) {
    char *name = unique_name(w, &taken, oar_arena_printf(&w->arena, "argument_%zu", i));
    if (i < block->arguments.count) w->names[block->arguments.items[i]->id] = name;
    OAR_APPEND_FIELD(w, message, input, name);
  }
  OAR_EACH (inner, block->ops) {
    for (size_t i = 0; i < (*inner)->output_count; i++) {
      const oar_value *value = (*inner)->outputs[i];
      w->names[value->id] = unique_name(w, &taken, local_name(value, attribute->name));
    }
    OAR_APPEND_FIELD(w, message, op, oar_write_op(w, *inner));
  }
  OAR_EACH (result, block->results) {
    OAR_APPEND_FIELD(w, message, output, oar_name_in_file(w, *result));
  }
}

// Adds a block to the model as a function, and returns the function's name.
static char *write_block(oar_model_writer *w, const oar_op *op, const oar_attribute *attribute) {
  Oarlock__Function *message = OAR_NEW_MESSAGE(w, function);
  char **block_names = OAR_NEW(&w->arena, char *, oar_subgraph_of(attribute)->value_count);
  if (!block_names) return "";

  char **outer_names = w->names;
  bool was_in_block = w->is_in_block;
  w->names = block_names;
  w->is_in_block = true;
  write_function_body(w, op, attribute, message);
  w->names = outer_names;
  w->is_in_block = was_in_block;

  const char *preferred =
      oar_arena_printf(&w->arena, "%s.%s", oar_name_in_file(w, op->outputs[0]), attribute->name);
  char *name = unique_name(w, &w->function_names, preferred);
  message->name = name;
  OAR_APPEND_FIELD(w, &w->model, function, message);
  return name;
}

// ---- Ops ----

static Oarlock__Attribute *write_attribute(oar_model_writer *w, const oar_op *op,
                                           const oar_attribute *attribute) {
  Oarlock__Attribute *message = OAR_NEW_MESSAGE(w, attribute);
  message->name = oar_borrowed(attribute->name);
  message->has_i = attribute->type == OAR_ATTRIBUTE_INT;
  message->has_f = attribute->type == OAR_ATTRIBUTE_FLOAT;
  message->has_b = attribute->type == OAR_ATTRIBUTE_BOOL;
  switch (attribute->type) {
    case OAR_ATTRIBUTE_INT: message->i = attribute->i; break;
    case OAR_ATTRIBUTE_FLOAT: message->f = attribute->f; break;
    case OAR_ATTRIBUTE_BOOL: message->b = attribute->b; break;
    case OAR_ATTRIBUTE_STRING: message->s = oar_borrowed(attribute->s); break;
    case OAR_ATTRIBUTE_INTS:
      message->ints = oar_borrowed(attribute->ints);
      message->n_ints = attribute->count;
      break;
    case OAR_ATTRIBUTE_FLOATS:
      message->floats = oar_borrowed(attribute->floats);
      message->n_floats = attribute->count;
      break;
    case OAR_ATTRIBUTE_TENSOR: message->tensor = oar_write_tensor(w, attribute->tensor); break;
    case OAR_ATTRIBUTE_BLOCK: message->s = write_block(w, op, attribute); break;
  }
  return message;
}

// Lists the version of an op type, once. Version 1 is implied.
static void write_version(oar_model_writer *w, const oar_op_def *def) {
  if (oar_op_version(def) == 1) return;
  for (size_t i = 0; i < w->model.n_op_version; i++) {
    if (w->model.op_version[i]->type == def->type) return;
  }
  Oarlock__OpVersion *message = OAR_NEW_MESSAGE(w, op_version);
  message->type = oar_borrowed(def->type);
  OAR_SET_FIELD(message, version, def->version);
  OAR_APPEND_FIELD(w, &w->model, op_version, message);
}

// Writes "" for an input that is omitted or that the layer will create again, and drops trailing
// ones.
static void write_inputs(oar_model_writer *w, const oar_op *op, Oarlock__Op *message) {
  size_t count = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    bool is_created = i < OAR_MAX_PORTS && (op->created_inputs & 1u << i);
    bool is_given = op->inputs[i] && !is_created;
    OAR_APPEND_FIELD(w, message, input, is_given ? oar_name_in_file(w, op->inputs[i]) : "");
    if (is_given) count = i + 1;
  }
  message->n_input = count;
}

// Writes "" for an output that nothing needs, and drops trailing ones. Returns the name of the
// first output that is written, which the reader will use as the op's default name, or NULL.
static const char *write_outputs(oar_model_writer *w, const oar_op *op, Oarlock__Op *message) {
  const char *first_name = NULL;
  size_t count = 0;
  for (size_t i = 0; i < op->output_count; i++) {
    bool is_needed = w->is_in_block || w->needed[op->outputs[i]->id];
    char *name = is_needed ? oar_name_in_file(w, op->outputs[i]) : "";
    OAR_APPEND_FIELD(w, message, output, name);
    if (!is_needed) continue;
    if (!first_name) first_name = name;
    count = i + 1;
  }
  message->n_output = count;
  return first_name;
}

// Returns the name that an op must state in the file, or NULL if its default name will do.
static const char *explicit_name(oar_model_writer *w, const oar_op *op, const char *default_name) {
  if (w->is_in_block) return NULL;
  if (op->name) return default_name && strcmp(op->name, default_name) == 0 ? NULL : op->name;
  // An unnamed op must not default to a name that another op has.
  bool collides = default_name && oar_hash_table_get(&w->program->ops_by_name, default_name);
  return collides ? oar_arena_printf(&w->arena, "%s#op", default_name) : NULL;
}

// Whether the reader could not derive the op's random stream from the name that it will give it.
static bool needs_explicit_stream(const oar_model_writer *w, const oar_op *op) {
  if (!op->is_random) return false;
  return w->is_in_block || !op->name || op->random_stream != oar_random_stream_of(op->name);
}

Oarlock__Op *oar_write_op(oar_model_writer *w, const oar_op *op) {
  write_version(w, op->def);
  Oarlock__Op *message = OAR_NEW_MESSAGE(w, op);
  message->type = oar_borrowed(op->def->type);
  write_inputs(w, op, message);
  const char *default_name = write_outputs(w, op, message);
  message->name = oar_borrowed(explicit_name(w, op, default_name));
  message->has_site = needs_explicit_stream(w, op);
  message->site = op->random_stream;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    if (oar_attribute_is_default(&op->def->attributes[i], &op->attributes[i])) continue;
    OAR_APPEND_FIELD(w, message, attr, write_attribute(w, op, &op->attributes[i]));
  }
  return message;
}
