// Writes a program as the messages of a model file.
#include "framework/ir/attribute.h"
#include "framework/ir/block.h"
#include "framework/ir/parameter.h"
#include "framework/model_file/model_file.h"
#include "framework/optimizers/optimizer.h"
#include "proto/document.h"

typedef struct {
  const oar_program *program;
  oar_arena arena;
  Oarlock__Program model;
  bool *needed, *live;  // By value and by op: what has a name or an effect depends on these.
  bool *implicit;       // By value: a layer in the file creates this parameter.
  char **names;         // By value.
  bool is_in_block;     // Then `names` is by the block's own ids.
  size_t invented;
  bool omits_weights;
  oar_hash_table functions;
  // Stands in for what could not be allocated. It is written to, and never read.
  union {
    Oarlock__Attribute attribute;
    Oarlock__Op op;
    Oarlock__Function function;
    Oarlock__Optimizer optimizer;
    Oarlock__Training training;
    Oarlock__Initializer initializer;
  } spare;
} writer;

static void *new_message(writer *w, const ProtobufCMessageDescriptor *descriptor) {
  void *message = oar_arena_allocate(&w->arena, 1, descriptor->sizeof_message);
  if (!message) message = &w->spare;
  descriptor->message_init(message);
  return message;
}

#define NEW(w, kind) new_message(w, &oarlock__##kind##__descriptor)

// Appends to a repeated field, whose capacity is the next power of two.
#define APPEND(w, message, field, item)                                                     \
  do {                                                                                      \
    void *item_ = (item);                                                                   \
    if ((w)->arena.failed) break;                                                           \
    size_t count_ = (message)->n_##field;                                                   \
    size_t capacity_ = count_ & (count_ - 1) ? count_ + 1 : count_;                         \
    if (oar_arena_grow(&(w)->arena, &(message)->field, count_, &capacity_, sizeof item_)) { \
      (message)->field[(message)->n_##field++] = item_;                                     \
    }                                                                                       \
  } while (0)

// Sets an optional field, unless the value is its default.
#define SET(message, field, value)                        \
  do {                                                    \
    (message)->has_##field = (message)->field != (value); \
    (message)->field = (value);                           \
  } while (0)

// protobuf-c's fields are not const, but nothing here writes through them.
static void *borrowed(const void *data) { return (void *)data; }

// A value's first name, or one that is made up for it.
static char *name_of(writer *w, const oar_value *value) {
  char **name = &w->names[value->id];
  if (!*name) *name = borrowed(value->name);
  while (!*name && !w->arena.failed) {
    *name = oar_arena_printf(&w->arena, "%s#%zu", value->op->def->type, w->invented++);
    if (*name && (oar_hash_table_get(&w->program->graph->values_by_name, *name) ||
                  oar_hash_table_get(&w->program->ops_by_name, *name))) {
      *name = NULL;
    }
  }
  return *name ? *name : "";
}

// The shortest decimal that reads back as the same float32, so that 0.1 is written as 0.1.
static double shortened(double number) {
  for (int digits = 6; digits < 9; digits++) {
    double shorter = oar_parse_number(oar_phrasef("%.*g", digits, number).text, NULL);
    if ((float)shorter == (float)number) return shorter;
  }
  return number;
}

static Oarlock__Tensor *write_tensor(writer *w, const oar_feed *tensor) {
  size_t count = (size_t)oar_product(tensor->shape, tensor->rank);
  size_t size = oar_dtype_size(tensor->dtype);
  const char *bytes = tensor->data;
  if (count > 1 && count < 1 << 28 && memcmp(bytes, bytes + size, (count - 1) * size) == 0)
    count = 1;
  void *numbers = oar_arena_allocate(&w->arena, count, sizeof(double));
  Oarlock__Tensor *message = NEW(w, tensor);
  if (!numbers) return message;
  SET(message, dtype, (Oarlock__DType)tensor->dtype);
  message->shape = borrowed(tensor->shape);
  message->n_shape = (size_t)tensor->rank;
  bool floating = oar_is_floating(tensor->dtype);
  oar_cast_elements(tensor->dtype, bytes, floating ? OAR_FLOAT64 : OAR_INT64, numbers,
                    (int64_t)count);
  *(floating ? &message->n_floats : &message->n_ints) = count;
  message->floats = numbers;
  message->ints = numbers;
  for (size_t i = 0; tensor->dtype == OAR_FLOAT32 && count <= 4096 && i < count; i++) {
    message->floats[i] = shortened(message->floats[i]);
  }
  return message;
}

static Oarlock__Op *write_op(writer *w, const oar_op *op);

// Enters `wish`, or if that is taken something like it, in a table of names.
static char *unique_name(writer *w, oar_hash_table *taken, const char *wish) {
  const char *name = wish;
  while (name && oar_hash_table_get(taken, name)) {
    name = oar_arena_printf(&w->arena, "%s#%zu", wish, w->invented++);
  }
  if (name) oar_hash_table_put(&w->arena, taken, name, name);
  return borrowed(name ? name : "");
}

// A value's name without the prefix, such as "loop.body.", that the reader will give it.
static const char *local_name(const oar_value *value, const char *block) {
  const char *name = value->name ? value->name : value->op->def->type;
  oar_phrase part = oar_phrasef(".%s.", block);
  for (const char *found; (found = strstr(name, part.text));) name = found + strlen(part.text);
  return *name && *name != '@' ? name : value->op->def->type;
}

// Writes a block as a function, and returns its name.
static char *write_block(writer *w, const oar_op *op, const oar_attribute *attribute) {
  const oar_subgraph *block = oar_subgraph_of(attribute);
  Oarlock__Function *message = NEW(w, function);
  char **names = OAR_NEW(&w->arena, char *, block->value_count), **outer_names = w->names;
  if (!names) return "";
  bool was_in_block = w->is_in_block;
  w->names = names;
  w->is_in_block = true;
  oar_hash_table taken = {0};
  for (size_t i = 0; block->hidden + i < op->input_count; i++) {
    char *name = unique_name(w, &taken, oar_arena_printf(&w->arena, "argument_%zu", i));
    if (i < block->arguments.count) names[block->arguments.items[i]->id] = name;
    APPEND(w, message, input, name);
  }
  OAR_EACH (inner, block->ops) {
    for (size_t i = 0; i < (*inner)->output_count; i++) {
      const oar_value *value = (*inner)->outputs[i];
      names[value->id] = unique_name(w, &taken, local_name(value, attribute->name));
    }
    APPEND(w, message, op, write_op(w, *inner));
  }
  OAR_EACH (result, block->results) APPEND(w, message, output, name_of(w, *result));
  w->names = outer_names;
  w->is_in_block = was_in_block;
  char *name = unique_name(
      w, &w->functions,
      oar_arena_printf(&w->arena, "%s.%s", name_of(w, op->outputs[0]), attribute->name));
  message->name = name;
  APPEND(w, &w->model, function, message);
  return name;
}

static Oarlock__Attribute *write_attribute(writer *w, const oar_op *op,
                                           const oar_attribute *attribute) {
  Oarlock__Attribute *message = NEW(w, attribute);
  message->name = borrowed(attribute->name);
  message->has_i = attribute->type == OAR_ATTRIBUTE_INT;
  message->has_f = attribute->type == OAR_ATTRIBUTE_FLOAT;
  message->has_b = attribute->type == OAR_ATTRIBUTE_BOOL;
  switch (attribute->type) {
    case OAR_ATTRIBUTE_INT: message->i = attribute->i; break;
    case OAR_ATTRIBUTE_FLOAT: message->f = attribute->f; break;
    case OAR_ATTRIBUTE_BOOL: message->b = attribute->b; break;
    case OAR_ATTRIBUTE_STRING: message->s = borrowed(attribute->s); break;
    case OAR_ATTRIBUTE_INTS:
      message->ints = borrowed(attribute->ints);
      message->n_ints = attribute->count;
      break;
    case OAR_ATTRIBUTE_FLOATS:
      message->floats = borrowed(attribute->floats);
      message->n_floats = attribute->count;
      break;
    case OAR_ATTRIBUTE_TENSOR: message->tensor = write_tensor(w, attribute->tensor); break;
    case OAR_ATTRIBUTE_BLOCK: message->s = write_block(w, op, attribute); break;
  }
  return message;
}

static void write_version(writer *w, const oar_op_def *def) {
  if (oar_op_version(def) == 1) return;
  for (size_t i = 0; i < w->model.n_op_version; i++) {
    if (w->model.op_version[i]->type == def->type) return;
  }
  Oarlock__OpVersion *message = NEW(w, op_version);
  message->type = borrowed(def->type);
  SET(message, version, def->version);
  APPEND(w, &w->model, op_version, message);
}

static Oarlock__Op *write_op(writer *w, const oar_op *op) {
  write_version(w, op->def);
  Oarlock__Op *message = NEW(w, op);
  message->type = borrowed(op->def->type);
  size_t inputs = 0, outputs = 0;
  for (size_t i = 0; i < op->input_count; i++) {
    bool given = op->inputs[i] && !(i < OAR_MAX_PORTS && op->created_inputs >> i & 1);
    APPEND(w, message, input, given ? name_of(w, op->inputs[i]) : "");
    if (given) inputs = i + 1;
  }
  const char *default_name = NULL;
  for (size_t i = 0; i < op->output_count; i++) {
    bool used = w->is_in_block || w->needed[op->outputs[i]->id];
    APPEND(w, message, output, used ? name_of(w, op->outputs[i]) : "");
    if (used && !default_name) default_name = name_of(w, op->outputs[i]);
    if (used) outputs = i + 1;
  }
  message->n_input = inputs;
  message->n_output = outputs;

  const char *name = op->name;
  if (!name && default_name && oar_hash_table_get(&w->program->ops_by_name, default_name)) {
    name = oar_arena_printf(&w->arena, "%s#op", default_name);
  }
  if (w->is_in_block) name = NULL;
  if (name && (!default_name || strcmp(name, default_name) != 0)) message->name = borrowed(name);
  message->has_site = op->is_random && (w->is_in_block || !op->name ||
                                        op->random_stream != oar_random_stream_of(op->name));
  message->site = op->random_stream;
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    if (oar_attribute_is_default(&op->def->attributes[i], &op->attributes[i])) continue;
    APPEND(w, message, attr, write_attribute(w, op, &op->attributes[i]));
  }
  return message;
}

static void write_input(writer *w, const oar_value *value) {
  const oar_type *type = &value->type;
  int64_t *shape = OAR_NEW(&w->arena, int64_t, (size_t)type->rank);
  Oarlock__Input *message = NEW(w, input);
  if (!shape) return;
  message->name = borrowed(value->op->name);
  SET(message, dtype, (Oarlock__DType)type->dtype);
  message->shape = shape;
  message->n_shape = (size_t)type->rank;
  bool named = false;
  for (int axis = 0; axis < type->rank; axis++) {
    shape[axis] = oar_value_size(value, axis);
    const char *name = oar_value_size_name(value, axis);
    bool implied = !name || strchr(name, '[') || (!axis && strcmp(name, "batch") == 0);
    APPEND(w, message, dim_name, name && !strchr(name, '[') ? borrowed(name) : "");
    named |= !implied;
  }
  if (!named) message->n_dim_name = 0;
  APPEND(w, &w->model, input, message);
}

static Oarlock__Initializer *write_initializer(writer *w, const oar_initializer *initializer) {
  Oarlock__Initializer *message = NEW(w, initializer);
  message->has_type = true;
  message->type = (Oarlock__Initializer__Type)initializer->type;
  if (initializer->type == OAR_INIT_CONSTANT) SET(message, value, initializer->value);
  if (initializer->type == OAR_INIT_UNIFORM) SET(message, low, initializer->low);
  if (initializer->type == OAR_INIT_UNIFORM) SET(message, high, initializer->high);
  if (initializer->type == OAR_INIT_NORMAL) SET(message, mean, initializer->mean);
  if (initializer->type == OAR_INIT_NORMAL) SET(message, std, initializer->std);
  return message;
}

static void write_parameter(writer *w, const oar_state *state) {
  Oarlock__Parameter *message = NEW(w, parameter);
  const oar_type *type = &state->type;
  message->name = borrowed(state->name);
  if (oar_is_floating(type->dtype)) SET(message, trainable, state->trainable);
  if (state->data && !(state->trainable && w->omits_weights)) {
    message->value =
        write_tensor(w, &(oar_feed){NULL, type->dtype, type->rank, type->shape, state->data});
  } else {
    SET(message, dtype, (Oarlock__DType)type->dtype);
    message->shape = borrowed(type->shape);
    message->n_shape = (size_t)type->rank;
    bool own = !state->data && oar_initializer_for(w->program, state) == &state->initializer;
    if (own) message->initializer = write_initializer(w, &state->initializer);
  }
  message->has_zero_row = state->has_zero_row;
  message->zero_row = state->zero_row;
  APPEND(w, &w->model, parameter, message);
}

static Oarlock__Schedule *write_schedule(writer *w, const oar_rate_schedule *schedule) {
  if (schedule->type == OAR_SCHEDULE_CONSTANT && !schedule->warmup_steps) return NULL;
  Oarlock__Schedule *message = NEW(w, schedule);
  message->has_type = true;
  message->type = (Oarlock__Schedule__Type)schedule->type;
  SET(message, warmup_steps, schedule->warmup_steps);
  SET(message, steps, schedule->steps);
  SET(message, final_factor, schedule->final_factor);
  SET(message, step_size, schedule->step_size);
  if (schedule->type == OAR_SCHEDULE_STEP) SET(message, gamma, schedule->gamma);
  return message;
}

static Oarlock__ParameterGroup *write_group(writer *w, const oar_parameter_group *group) {
  Oarlock__ParameterGroup *message = NEW(w, parameter_group);
  message->match = borrowed(group->match);
  message->learning_rate_factor = message->weight_decay = message->frozen = OAR_INHERIT;
  SET(message, learning_rate_factor, group->learning_rate_factor);
  SET(message, weight_decay, group->weight_decay);
  SET(message, frozen, group->frozen);
  return message;
}

static Oarlock__Optimizer *write_optimizer(writer *w, const oar_optimizer_record *minimization,
                                           const char *default_loss) {
  const oar_optimizer *settings = &minimization->options;
  const oar_optimizer defaults = OAR_OPTIMIZER_INIT(settings->type);
  Oarlock__Optimizer *message = NEW(w, optimizer);
  message->has_type = message->has_learning_rate = true;
  message->type = (Oarlock__Optimizer__Type)settings->type;
  message->learning_rate = settings->learning_rate;
  if (strcmp(settings->name, defaults.name) != 0) message->name = borrowed(settings->name);
  if (strcmp(minimization->loss, default_loss) != 0) message->loss = borrowed(minimization->loss);
  size_t trainable = oar_program_list(w->program, OAR_LIST_TRAINABLE_PARAMETERS, NULL, 0);
  if (minimization->parameters.count != trainable) {
    message->parameter = borrowed(minimization->parameters.items);
    message->n_parameter = minimization->parameters.count;
  }
  message->weight_decay = defaults.weight_decay;
  SET(message, weight_decay, settings->weight_decay);
  SET(message, momentum, settings->momentum);
  SET(message, nesterov, settings->nesterov);
  SET(message, clip_norm, settings->clip_norm);
  message->schedule = write_schedule(w, &settings->schedule);
  for (size_t i = 0; i < settings->group_count; i++) {
    APPEND(w, message, group, write_group(w, &settings->groups[i]));
  }
  if (settings->type != OAR_SGD) SET(message, eps, settings->eps);
  if (settings->type == OAR_RMSPROP) SET(message, alpha, settings->alpha);
  if (!oar_is_adam(settings->type)) return message;
  if (settings->betas[0] != defaults.betas[0] || settings->betas[1] != defaults.betas[1]) {
    message->betas = borrowed(settings->betas);
    message->n_betas = 2;
  }
  return message;
}

static Oarlock__Data *write_file(writer *w, const oar_data_file *file) {
  Oarlock__Data *message = NEW(w, data);
  message->input = borrowed(file->input);
  message->file = borrowed(file->file);
  SET(message, window, file->window);
  SET(message, shift, file->shift);
  message->column = borrowed(file->columns);
  message->n_column = file->column_count;
  message->categorical = borrowed(file->categorical);
  message->n_categorical = file->categorical_count;
  message->class_name = borrowed(file->classes);
  message->n_class_name = file->class_count;
  SET(message, standardize, file->standardize);
  message->has_missing = file->missing != OAR_MISSING_ERROR;
  message->missing = (Oarlock__Data__Missing)file->missing;
  message->decimal_mark = borrowed(file->decimal_mark);
  return message;
}

static void write_training(writer *w) {
  oar_training training = OAR_TRAINING_INIT;
  oar_program_get_training(w->program, &training);
  Oarlock__Training *message = NEW(w, training);
  message->loss = borrowed(training.loss);
  message->metric = borrowed(training.metrics);
  message->n_metric = training.metric_count;
  SET(message, batch_size, training.batch_size);
  SET(message, epochs, training.epochs);
  SET(message, steps, training.steps);
  SET(message, eval_every, training.eval_every);
  SET(message, seed, training.seed);
  SET(message, eval_fraction, training.eval_fraction);
  SET(message, checkpoint_every, training.checkpoint_every);
  message->best_by = borrowed(training.best_by);
  SET(message, patience, training.patience);
  if (training.precision) SET(message, precision, (Oarlock__DType)training.precision);
  OAR_EACH (minimization, w->program->optimizers) {
    APPEND(w, message, optimizer, write_optimizer(w, minimization, training.loss));
  }
  for (size_t i = 0; i < training.train_file_count; i++) {
    APPEND(w, message, train_data, write_file(w, &training.train_files[i]));
  }
  for (size_t i = 0; i < training.eval_file_count; i++) {
    APPEND(w, message, eval_data, write_file(w, &training.eval_files[i]));
  }
  if (!w->arena.failed && oarlock__training__get_packed_size(message)) w->model.training = message;
}

static void survey(writer *w) {
  const oar_graph *graph = w->program->graph;
  OAR_EACH (naming, graph->names) w->needed[naming->value->id] = true;
  OAR_EACH (op, graph->ops) w->live[(*op)->index] = (*op)->name || !(*op)->output_count;
  oar_graph_mark_live(graph, w->needed, w->live);
  OAR_EACH (op, graph->ops) {
    for (size_t i = 0; i < OAR_MAX_PORTS; i++) {
      if ((*op)->created_inputs >> i & 1) w->implicit[(*op)->inputs[i]->id] = true;
    }
  }
}

static void write_model(writer *w) {
  const oar_program *program = w->program;
  survey(w);
  if (*program->name) w->model.name = borrowed(program->name);
  w->model.has_format_version = true;
  w->model.format_version = OAR_FORMAT_VERSION;
  OAR_EACH (rule, program->initializers) {
    Oarlock__Initializer *message = write_initializer(w, &rule->initializer);
    message->match = borrowed(rule->pattern);
    APPEND(w, &w->model, initializer, message);
  }
  OAR_EACH (item, program->graph->ops) {
    const oar_op *op = *item;
    if (op->def->kind == OAR_KIND_INPUT) write_input(w, op->outputs[0]);
    if (op->state && !w->implicit[op->outputs[0]->id]) write_parameter(w, op->state);
    if (op->state && op->state->pretrained && !w->omits_weights) {
      APPEND(w, &w->model, pretrained, borrowed(op->state->name));
    }
    if (!oar_is_transient(op->def) && w->live[op->index]) APPEND(w, &w->model, op, write_op(w, op));
  }
  OAR_EACH (naming, program->graph->names) {
    if (naming->name == naming->value->name) continue;
    Oarlock__Alias *message = NEW(w, alias);
    message->name = borrowed(naming->name);
    message->value = name_of(w, naming->value);
    APPEND(w, &w->model, alias, message);
  }
  OAR_EACH (output, program->graph->results) APPEND(w, &w->model, output, name_of(w, *output));
  write_training(w);
}

static oar_error *write_all(const oar_program *program, oar_format format, bool omits_weights,
                            oar_text *out) {
  const oar_graph *graph = program->graph;
  writer w = {.program = program, .model = OARLOCK__PROGRAM__INIT, .omits_weights = omits_weights};
  w.needed = OAR_NEW(&w.arena, bool, graph->value_count);
  w.live = OAR_NEW(&w.arena, bool, graph->ops.count);
  w.implicit = OAR_NEW(&w.arena, bool, graph->value_count);
  w.names = OAR_NEW(&w.arena, char *, graph->value_count);
  if (!w.arena.failed) write_model(&w);
  if (!w.arena.failed) oar_document_write(&w.model, format, out);
  bool failed = w.arena.failed || out->failed;
  oar_arena_free(&w.arena);
  return failed ? oar_out_of_memory() : NULL;
}

oar_error *oar_model_write(const oar_program *program, oar_format format, oar_text *out) {
  return write_all(program, format, false, out);
}

oar_error *oar_model_write_without_weights(const oar_program *program, oar_text *out) {
  return write_all(program, OAR_FORMAT_TEXT, true, out);
}
