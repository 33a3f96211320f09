// Reads the tokens and tensor literals of a sketch, and draws the elements that a literal leaves
// out.
#include "tests/sketch/notation.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void skip_space(cursor *c) { c->at += strspn(c->at, " \n"); }

bool cursor_at_end(cursor *c) {
  skip_space(c);
  return !*c->at;
}

bool cursor_takes(cursor *c, const char *token) {
  skip_space(c);
  if (strncmp(c->at, token, strlen(token)) != 0) return false;
  c->at += strlen(token);
  return true;
}

void cursor_expect(cursor *c, const char *token) {
  if (!cursor_takes(c, token)) fail_msg("expected %s at: %s", token, c->at);
}

static size_t word_length(const char *text) {
  size_t length = 0;
  while (isalnum((unsigned char)text[length]) || (text[length] && strchr("_.:@", text[length]))) {
    length++;
  }
  return isalpha((unsigned char)*text) ? length : 0;
}

const char *cursor_word(cursor *c) {
  skip_space(c);
  size_t length = word_length(c->at);
  if (!length) return NULL;
  c->at += length;
  return oar_arena_printf(&c->s->arena, "%.*s", (int)length, c->at - length);
}

bool cursor_number(cursor *c, double *number) {
  skip_space(c);
  char *end;
  *number = oar_parse_number(c->at, &end);
  // A word that only starts like a number, such as "inference", is not one.
  if (end == c->at || end < c->at + word_length(c->at)) return false;
  c->at = end;
  return true;
}

oar_dtype cursor_dtype(const cursor *c, const char *word) {
  if (!word) return OAR_ANY_DTYPE;
  return strcmp(word, "T") == 0 ? c->s->dtype : oar_dtype_named(word);
}

// Reads a number, or a letter that stands for one. For a letter, it also stores the dynamic size's
// name in `*name`, unless `name` is NULL or the sketch has fixed sizes.
static double read_size(cursor *c, const char **name) {
  double number;
  if (cursor_number(c, &number)) return number;
  if (!islower((unsigned char)*c->at)) fail_msg("expected a size at: %s", c->at);
  if (name && !c->s->fixed_sizes) {
    *name = *c->at == c->s->batch_letter ? "batch" : oar_arena_printf(&c->s->arena, "%c", *c->at);
  }
  return (double)SKETCH_SIZE(c->s, *c->at++);
}

static void read_shape(cursor *c, literal *result) {
  oar_type *type = &result->tensor.type;
  for (; !cursor_takes(c, ">"); cursor_takes(c, ",")) {
    assert_true(type->rank < OAR_MAX_RANK);
    type->shape[type->rank] = (int64_t)read_size(c, &result->size_names[type->rank]);
    type->rank++;
  }
}

// One element, read both as a float and as an integer, because a double cannot hold every int64.
typedef struct {
  double number;
  int64_t integer;
} element;

typedef struct {
  OAR_LIST(element) list;
  oar_type nesting;  // The shape that the brackets imply.
} elements;

static void read_nested_list(cursor *c, int depth, elements *read) {
  if (!cursor_takes(c, "[")) {
    element next = {.integer = (int64_t)strtoull(c->at, NULL, 0)};
    if (!cursor_number(c, &next.number)) fail_msg("expected a number at: %s", c->at);
    OAR_PUSH(&c->s->arena, read->list, next);
    return;
  }
  assert_true(depth < OAR_MAX_RANK);
  int64_t count = 0;
  while (!cursor_takes(c, "]")) {
    read_nested_list(c, depth + 1, read);
    cursor_takes(c, ",");
    count++;
  }
  read->nesting.shape[depth] = count;
  read->nesting.rank = (int)oar_max(read->nesting.rank, depth + 1);
}

static void allocate(cursor *c, oar_tensor *tensor) {
  tensor->data = oar_arena_allocate(&c->s->arena, oar_byte_count(&tensor->type), 1);
  assert_non_null(tensor->data);
}

static void read_given_elements(cursor *c, bool has_shape, oar_tensor *tensor) {
  oar_dtype dtype = tensor->type.dtype;
  elements read = {.nesting = {.dtype = dtype}};
  read_nested_list(c, 0, &read);
  if (!has_shape) tensor->type = read.nesting;
  allocate(c, tensor);
  int64_t count = oar_element_count(&tensor->type);
  if (read.nesting.rank) assert_int_equal(read.list.count, count);
  for (int64_t i = 0; read.list.items && i < count; i++) {
    element next = read.list.items[read.nesting.rank ? i : 0];
    if (oar_is_floating(dtype)) {
      oar_store_float(dtype, tensor->data, i, next.number);
    } else {
      oar_store_int(dtype, tensor->data, i, next.integer);
    }
  }
}

// Fills a tensor with random elements, from the range ~LOW:HIGH if one comes next.
static void draw_elements(cursor *c, oar_tensor *tensor) {
  // In an integer tensor, the infinities become the type's extremes.
  static const double specials[] = {0, -0.0, 1, -1, 2, INFINITY, -INFINITY, NAN, 100, -100};
  oar_dtype dtype = tensor->type.dtype;
  bool floating = oar_is_floating(dtype);
  bool special = c->s->special;
  double grain = c->s->grain;
  double low = -2, high = 2;
  if (!floating) {
    low = dtype == OAR_UINT8 || dtype == OAR_BOOL ? 0 : -9;
    high = dtype == OAR_BOOL ? 2 : 10;
  }
  if (cursor_takes(c, "~")) {
    low = read_size(c, NULL);
    cursor_expect(c, ":");
    high = read_size(c, NULL);
    if (!floating) special = false;  // Integers with a range are indices, and must stay in it.
  }
  allocate(c, tensor);
  for (int64_t i = 0, count = oar_element_count(&tensor->type); i < count; i++) {
    double number = testing_between(&c->s->random, low, high);
    if (!floating) number = floor(number);
    if (floating && grain > 0) number = round(number / grain) * grain;
    if (special && testing_below(&c->s->random, 3) == 0) {
      number = specials[testing_below(&c->s->random, OAR_COUNT(specials))];
    }
    oar_store_float(dtype, tensor->data, i, number);
  }
}

literal cursor_tensor(cursor *c, oar_dtype default_dtype) {
  cursor ahead = *c;
  oar_dtype named = cursor_dtype(c, cursor_word(&ahead));
  if (named) *c = ahead;
  literal result = {.tensor.type.dtype = named ? named : default_dtype};
  bool has_shape = cursor_takes(c, "<");
  if (has_shape) read_shape(c, &result);
  double number;
  ahead = *c;
  if (cursor_takes(&ahead, "[") || cursor_number(&ahead, &number)) {
    read_given_elements(c, has_shape, &result.tensor);
  } else {
    if (!has_shape) fail_msg("expected a tensor at: %s", c->at);
    draw_elements(c, &result.tensor);
  }
  return result;
}
