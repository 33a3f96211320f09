// Writes a program as a model file: its inputs, parameters, aliases and outputs here, and its ops
// and training section through write_ops.c and write_training.c. Whatever the reader would assume
// by default is left out, so that a saved model reads like one that was written by hand.
#include <string.h>

#include "framework/ir/initializer.h"
#include "framework/model_file/model_file.h"
#include "framework/model_file/write_ops.h"
#include "framework/model_file/write_training.h"

// Returns the name that the user could have given to a size, or "" for a static size or for one
// with an automatic name such as "x.shape[1]".
static const char *size_name(const oar_value *value, int axis) {
  const char *name = oar_value_size_name(value, axis);
  return name && !strchr(name, '[') ? name : "";
}

static void write_input(oar_model_writer *w, const oar_value *value) {
  const oar_type *type = &value->type;
  int64_t *shape = OAR_NEW(&w->arena, int64_t, (size_t)type->rank);
  Oarlock__Input *message = OAR_NEW_MESSAGE(w, input);
  if (!shape) return;
  message->name = oar_borrowed(value->op->name);
  OAR_SET_FIELD(message, dtype, (Oarlock__DType)type->dtype);
  message->shape = shape;
  message->n_shape = (size_t)type->rank;

  bool needs_names = false;
  for (int axis = 0; axis < type->rank; axis++) {
    shape[axis] = oar_value_size(value, axis);
    const char *name = size_name(value, axis);
    OAR_APPEND_FIELD(w, message, dim_name, oar_borrowed(name));
    bool is_default = !*name || (axis == 0 && strcmp(name, "batch") == 0);
    if (!is_default) needs_names = true;
  }
  if (!needs_names) message->n_dim_name = 0;
  OAR_APPEND_FIELD(w, &w->model, input, message);
}

static Oarlock__Initializer *write_initializer(oar_model_writer *w,
                                               const oar_initializer *initializer) {
  Oarlock__Initializer *message = OAR_NEW_MESSAGE(w, initializer);
  message->has_type = true;
  message->type = (Oarlock__Initializer__Type)initializer->type;
  if (initializer->type == OAR_INIT_CONSTANT) {
    OAR_SET_FIELD(message, value, initializer->value);
  } else if (initializer->type == OAR_INIT_UNIFORM) {
    OAR_SET_FIELD(message, low, initializer->low);
    OAR_SET_FIELD(message, high, initializer->high);
  } else if (initializer->type == OAR_INIT_NORMAL) {
    OAR_SET_FIELD(message, mean, initializer->mean);
    OAR_SET_FIELD(message, std, initializer->std);
  }
  return message;
}

static void write_parameter(oar_model_writer *w, const oar_state *state) {
  Oarlock__Parameter *message = OAR_NEW_MESSAGE(w, parameter);
  const oar_type *type = &state->type;
  message->name = oar_borrowed(state->name);
  if (oar_is_floating(type->dtype)) OAR_SET_FIELD(message, trainable, state->trainable);
  bool omits_value = state->trainable && w->omits_weights;
  if (state->data && !omits_value) {
    const oar_feed value = {
        .dtype = type->dtype,
        .rank = type->rank,
        .shape = type->shape,
        .data = state->data,
    };
    message->value = oar_write_tensor(w, &value);
  } else {
    OAR_SET_FIELD(message, dtype, (Oarlock__DType)type->dtype);
    message->shape = oar_borrowed(type->shape);
    message->n_shape = (size_t)type->rank;
  }
  // A written initializer would win over the program's patterns, so write it only if it does now.
  if (!state->data && oar_initializer_for(w->program, state) == &state->initializer) {
    message->initializer = write_initializer(w, &state->initializer);
  }
  message->has_zero_row = state->has_zero_row;
  message->zero_row = state->zero_row;
  OAR_APPEND_FIELD(w, &w->model, parameter, message);
}

// Finds the ops to write, which are the named ops, the effects, and whatever those and the named
// values depend on. Sets `w->needed`, and returns an array by op index, or NULL if memory ran out.
static const bool *find_live_ops(oar_model_writer *w) {
  const oar_graph *graph = w->program->graph;
  bool *needed = OAR_NEW(&w->arena, bool, graph->value_count);
  bool *live = OAR_NEW(&w->arena, bool, graph->ops.count);
  if (!needed || !live) return NULL;
  OAR_EACH (binding, graph->names) needed[binding->value->id] = true;
  OAR_EACH (op, graph->ops) live[(*op)->index] = (*op)->name || !(*op)->output_count;
  oar_graph_mark_live(graph, needed, live);
  w->needed = needed;
  return live;
}

// Finds the parameters that layers created, and will create again when the file is read. Returns an
// array by value id, or NULL if memory ran out.
static const bool *find_layer_parameters(oar_model_writer *w) {
  const oar_graph *graph = w->program->graph;
  bool *is_created = OAR_NEW(&w->arena, bool, graph->value_count);
  if (!is_created) return NULL;
  OAR_EACH (op, graph->ops) {
    for (size_t i = 0; i < OAR_MAX_PORTS; i++) {
      if ((*op)->created_inputs & 1u << i) is_created[(*op)->inputs[i]->id] = true;
    }
  }
  return is_created;
}

static void write_graph(oar_model_writer *w) {
  const oar_graph *graph = w->program->graph;
  const bool *live = find_live_ops(w);
  const bool *is_created_by_layer = find_layer_parameters(w);
  w->names = OAR_NEW(&w->arena, char *, graph->value_count);
  if (w->arena.failed) return;

  OAR_EACH (item, graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind == OAR_KIND_INPUT) write_input(w, op->outputs[0]);
    if (op->state && !is_created_by_layer[op->outputs[0]->id]) write_parameter(w, op->state);
    if (op->state && op->state->pretrained && !w->omits_weights) {
      OAR_APPEND_FIELD(w, &w->model, pretrained, oar_borrowed(op->state->name));
    }
    if (!oar_is_transient(op->def) && live[op->index]) {
      OAR_APPEND_FIELD(w, &w->model, op, oar_write_op(w, op));
    }
  }
  OAR_EACH (binding, graph->names) {
    if (binding->name == binding->value->name) continue;
    Oarlock__Alias *message = OAR_NEW_MESSAGE(w, alias);
    message->name = oar_borrowed(binding->name);
    message->value = oar_name_in_file(w, binding->value);
    OAR_APPEND_FIELD(w, &w->model, alias, message);
  }
  OAR_EACH (output, graph->results) {
    OAR_APPEND_FIELD(w, &w->model, output, oar_name_in_file(w, *output));
  }
}

static void write_model(oar_model_writer *w) {
  const oar_program *program = w->program;
  if (*program->name) w->model.name = oar_borrowed(program->name);
  w->model.has_format_version = true;
  w->model.format_version = OAR_FORMAT_VERSION;
  OAR_EACH (rule, program->initializers) {
    Oarlock__Initializer *message = write_initializer(w, &rule->initializer);
    message->match = oar_borrowed(rule->pattern);
    OAR_APPEND_FIELD(w, &w->model, initializer, message);
  }
  write_graph(w);
  oar_write_training(w);
}

static oar_error *serialize(const oar_program *program, oar_format format, bool omits_weights,
                            oar_text *out) {
  oar_model_writer w = {
      .program = program,
      .model = OARLOCK__PROGRAM__INIT,
      .omits_weights = omits_weights,
  };
  write_model(&w);
  if (!w.arena.failed) oar_document_write(&w.model, format, out);
  bool failed = w.arena.failed || out->failed;
  oar_arena_free(&w.arena);
  return failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_model_write(const oar_program *program, oar_format format, oar_text *out) {
  return serialize(program, format, false, out);
}

oar_error *oar_model_write_without_weights(const oar_program *program, oar_text *out) {
  return serialize(program, OAR_FORMAT_TEXT, true, out);
}
