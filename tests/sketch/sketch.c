// A recursive-descent parser for the sketch notation, which calls the builder as it reads.
#include "tests/sketch/sketch.h"

#include <stdlib.h>
#include <string.h>

#include "tests/sketch/notation.h"

enum { MAX_ARGUMENTS = 16 };

// The arguments of one call.
typedef struct {
  oar_value *inputs[MAX_ARGUMENTS];
  size_t input_count;
  oar_attribute attributes[MAX_ARGUMENTS];
  size_t attribute_count;
} arguments;

// A block's argument, under the name that the text gives it.
typedef struct sketch_argument {
  const char *name;
  oar_value *value;
} sketch_argument;

static oar_value *read_expression(cursor *c, const char *name);
static const char *read_key(cursor *c);

static oar_feed view_of(sketch *s, const char *name, const oar_tensor *tensor) {
  const oar_type *type = &tensor->type;
  const int64_t *shape = oar_arena_copy(&s->arena, type->shape, OAR_MAX_RANK, sizeof *shape);
  if (!shape) abort();
  return (oar_feed){
      .name = name, .dtype = type->dtype, .rank = type->rank, .shape = shape, .data = tensor->data};
}

static const char *tensor_name(sketch *s, const char *name) {
  return name ? name : oar_arena_printf(&s->arena, "tensor_%zu", s->tensor_count++);
}

static oar_value *read_input(cursor *c, const char *name) {
  literal read = cursor_tensor(c, OAR_FLOAT32);
  oar_feed feed = view_of(c->s, tensor_name(c->s, name), &read.tensor);
  int64_t shape[OAR_MAX_RANK];
  for (int axis = 0; axis < feed.rank; axis++) {
    shape[axis] = read.size_names[axis] ? -1 : feed.shape[axis];
  }
  oar_value *value = oar_input(c->s->b, feed.name, feed.dtype, feed.rank, shape, read.size_names);
  if (value) OAR_PUSH(&c->s->arena, c->s->feeds, feed);
  return value;
}

static oar_value *read_parameter(cursor *c, const char *name, bool trainable) {
  literal read = cursor_tensor(c, OAR_FLOAT32);
  oar_feed tensor = view_of(c->s, tensor_name(c->s, name), &read.tensor);
  return oar_parameter(c->s->b, &tensor, NULL, trainable);
}

// The oar_block_builder of every block. `user` is a cursor just after the block's opening brace.
static void build_block(oar_builder *b, oar_value *const *values, size_t count, void *user) {
  cursor *c = user;
  sketch *s = c->s;
  size_t outer = s->arguments.count;
  for (size_t i = 0; !cursor_takes(c, "->"); i++, cursor_takes(c, ",")) {
    assert_true(i < count);
    OAR_PUSH(&s->arena, s->arguments,
             (sketch_argument){.name = cursor_word(c), .value = values[i]});
  }
  for (bool ok = true; ok && !cursor_takes(c, "}"); cursor_takes(c, ",")) {
    oar_value *value = read_expression(c, read_key(c));
    ok = value != NULL;
    // An expression that ends in a semicolon is a statement, and any other is a result.
    if (!cursor_takes(c, ";")) oar_output(b, value);
  }
  s->arguments.count = outer;
}

// Skips a block's text and remembers where it starts. build_block() parses it later, when the op
// that owns the block is built.
static const oar_block *read_block(cursor *c) {
  const oar_block block = {.build = build_block,
                           .user = oar_arena_copy(&c->s->arena, c, 1, sizeof *c)};
  for (int depth = 1; depth; c->at++) {
    assert_true(*c->at);
    if (*c->at == '{') depth++;
    if (*c->at == '}') depth--;
  }
  return oar_arena_copy(&c->s->arena, &block, 1, sizeof block);
}

// Reads an attribute's value, whose spelling decides its type: a block, a bool, a string, a tensor
// if it starts with an element type, and otherwise a number or a list of numbers.
static oar_attribute read_attribute(cursor *c, const char *key) {
  if (cursor_takes(c, "{")) return (oar_attribute)OAR_BLOCK(key, read_block(c));
  double number;
  cursor ahead = *c;
  const char *word = cursor_number(&ahead, &number) ? NULL : cursor_word(&ahead);
  oar_dtype dtype = cursor_dtype(c, word);
  if (word && (!dtype || strcmp(key, "dtype") == 0)) {
    *c = ahead;
    if (strcmp(word, "true") == 0) return (oar_attribute)OAR_FLAG(key, true);
    if (strcmp(word, "false") == 0) return (oar_attribute)OAR_FLAG(key, false);
    return (oar_attribute)OAR_STRING(key, dtype ? oar_dtype_name(dtype) : word);
  }
  size_t length = strcspn(c->at, *c->at == '[' ? "]" : ",)");
  bool is_integer = strspn(c->at, "-0123456789[], ") >= length;
  literal read = cursor_tensor(c, is_integer ? OAR_INT64 : OAR_FLOAT64);
  oar_feed tensor = view_of(c->s, NULL, &read.tensor);
  if (dtype) {
    return (oar_attribute)OAR_TENSOR(key, oar_arena_copy(&c->s->arena, &tensor, 1, sizeof tensor));
  }
  if (tensor.rank && is_integer) return (oar_attribute)OAR_INTS(key, tensor.data, tensor.shape[0]);
  if (tensor.rank) return (oar_attribute)OAR_FLOATS(key, tensor.data, tensor.shape[0]);
  if (is_integer) return (oar_attribute)OAR_INT(key, *(const int64_t *)tensor.data);
  return (oar_attribute)OAR_FLOAT(key, *(const double *)tensor.data);
}

// Consumes "WORD =" and returns the word. Returns NULL if that does not come next.
static const char *read_key(cursor *c) {
  cursor ahead = *c;
  const char *word = cursor_word(&ahead);
  if (!word || !cursor_takes(&ahead, "=")) return NULL;
  *c = ahead;
  return word;
}

static void read_arguments(cursor *c, arguments *args) {
  double numbers[MAX_ARGUMENTS];
  bool is_number[MAX_ARGUMENTS] = {0};
  const oar_value *like = NULL;
  for (; !cursor_takes(c, ")"); cursor_takes(c, ",")) {
    assert_true(args->input_count + args->attribute_count < MAX_ARGUMENTS);
    const char *key = read_key(c);
    if (key) {
      args->attributes[args->attribute_count++] = read_attribute(c, key);
      continue;
    }
    size_t i = args->input_count++;
    is_number[i] = cursor_number(c, &numbers[i]);
    if (is_number[i] || cursor_takes(c, "_")) continue;
    args->inputs[i] = read_expression(c, NULL);
    like = args->inputs[i];
  }
  // Bare numbers become constants last, because they take the type of the last tensor operand.
  for (size_t i = 0; i < args->input_count; i++) {
    if (is_number[i]) args->inputs[i] = oar_scalar_like(c->s->b, like, numbers[i]);
  }
}

static double number_of(const oar_attribute *attribute) {
  return attribute->type == OAR_ATTRIBUTE_INT ? (double)attribute->i : attribute->f;
}

static void minimize(sketch *s, oar_optimizer_type type, const char *name, const arguments *args) {
  oar_optimizer optimizer = OAR_OPTIMIZER_INIT(type);
  if (name) optimizer.name = name;
  if (args->input_count > 1) {
    optimizer.parameters = args->inputs + 1;
    optimizer.parameter_count = args->input_count - 1;
  }
  for (size_t i = 0; i < args->attribute_count; i++) {
    const oar_attribute *setting = &args->attributes[i];
    if (strcmp(setting->name, "learning_rate") == 0) {
      optimizer.learning_rate = number_of(setting);
    } else if (strcmp(setting->name, "momentum") == 0) {
      optimizer.momentum = number_of(setting);
    } else if (strcmp(setting->name, "clip_norm") == 0) {
      optimizer.clip_norm = number_of(setting);
    } else if (strcmp(setting->name, "cosine_steps") == 0) {
      optimizer.schedule.type = OAR_SCHEDULE_COSINE;
      optimizer.schedule.steps = (int64_t)number_of(setting);
    } else if (strcmp(setting->name, "eps") == 0) {
      optimizer.eps = number_of(setting);
    } else if (strcmp(setting->name, "weight_decay") == 0) {
      optimizer.weight_decay = number_of(setting);
    } else {
      assert_string_equal(setting->name, "betas");
      memcpy(optimizer.betas, setting->floats, sizeof optimizer.betas);
    }
  }
  oar_minimize(s->b, args->inputs[0], &optimizer);
}

static oar_value *read_call(cursor *c, const char *type, const char *name) {
  static const struct {
    const char *name;
    oar_optimizer_type type;
  } optimizers[] = {{"sgd", OAR_SGD}, {"adam", OAR_ADAM}, {"adamw", OAR_ADAMW}};
  arguments args = {0};
  read_arguments(c, &args);
  for (size_t i = 0; i < OAR_COUNT(optimizers); i++) {
    if (strcmp(type, optimizers[i].name) != 0) continue;
    minimize(c->s, optimizers[i].type, name, &args);
    return NULL;
  }
  if (strcmp(type, "gradients") == 0) {
    oar_value *gradients[MAX_ARGUMENTS] = {0};
    oar_gradients(c->s->b, args.inputs[0], NULL, args.inputs + 1, args.input_count - 1, NULL, 0,
                  gradients);
    return gradients[0];
  }
  return OAR_OP(c->s->b, type, .inputs = args.inputs, .input_count = args.input_count,
                .attributes = args.attributes, .attribute_count = args.attribute_count,
                .name = name);
}

// Reads a tensor literal, a call or an earlier name. A new value is given `name`, unless that is
// NULL.
static oar_value *read_expression(cursor *c, const char *name) {
  double number;
  cursor ahead = *c;
  const char *word = cursor_number(&ahead, &number) ? NULL : cursor_word(&ahead);
  if (!word || cursor_dtype(c, word)) return read_input(c, name);
  *c = ahead;
  if (cursor_takes(c, "(")) return read_call(c, word, name);
  if (strcmp(word, "parameter") == 0) return read_parameter(c, name, true);
  if (strcmp(word, "buffer") == 0) return read_parameter(c, name, false);
  // The innermost block's arguments hide other names.
  for (size_t i = c->s->arguments.count; i-- > 0;) {
    if (strcmp(c->s->arguments.items[i].name, word) == 0) return c->s->arguments.items[i].value;
  }
  oar_value *value = NULL;
  assert_ok(oar_program_find(c->s->program, word, &value));
  return value;
}

static oar_error *read_statements(sketch *s, const char *text, oar_value **value) {
  oar_text_printf(&s->text, "%s;\n", text);
  cursor c = {.s = s, .at = text};
  while (!cursor_at_end(&c)) {
    *value = read_expression(&c, read_key(&c));
    OAR_TRY(oar_builder_take_error(s->b));
    if (!cursor_at_end(&c)) cursor_expect(&c, ";");
  }
  return NULL;
}

oar_error *sketch_try(sketch *s, const char *text) {
  oar_value *value;
  return read_statements(s, text, &value);
}

oar_value *sketch_add(sketch *s, const char *format, ...) {
  oar_text text = {0};
  va_list list;
  va_start(list, format);
  oar_text_vprintf(&text, format, list);
  va_end(list);
  oar_value *value = NULL;
  const char *statements = text.data ? text.data : "";
  assert_ok(oar_error_prefix(read_statements(s, statements, &value), "%s", statements));
  oar_text_free(&text);
  return value;
}

sketch *sketch_of(const char *text) {
  sketch *s = malloc(sizeof *s);
  if (!s) abort();
  *s = (sketch){.dtype = OAR_FLOAT32};
  assert_ok(oar_program_create(NULL, &s->program));
  s->b = oar_program_builder(s->program);
  if (*text) sketch_add(s, "%s", text);
  return s;
}

void sketch_free(sketch *s) {
  oar_program_free(s->program);
  oar_arena_free(&s->arena);
  oar_text_free(&s->text);
  free(s);
}

oar_tensor sketch_tensor(sketch *s, oar_dtype dtype, const char *text) {
  cursor c = {.s = s, .at = text};
  oar_tensor tensor = cursor_tensor(&c, dtype).tensor;
  assert_string_equal(c.at, "");
  return tensor;
}

oar_feed *sketch_feed_of(sketch *s, const char *name) {
  OAR_EACH (feed, s->feeds) {
    if (strcmp(feed->name, name) == 0) return feed;
  }
  fail_msg("no input is named %s", name);
  abort();  // Not reached, but cmocka does not tell the compiler so.
}

void sketch_feed(sketch *s, const char *name, const char *text) {
  oar_feed *feed = sketch_feed_of(s, name);
  oar_tensor tensor = sketch_tensor(s, feed->dtype, text);
  *feed = view_of(s, feed->name, &tensor);
}
