// Reads and writes JSON through Jansson. When an allocation fails, Jansson may carry on or report a
// syntax error, so this file watches errno to detect a lack of memory.
#include "base/json.h"

#include <errno.h>
#include <string.h>

oar_error *oar_json_unpack_error(const char *message) {
  return errno == ENOMEM ? oar_out_of_memory() : oar_errorf(OAR_ERROR_DATA, "%s", message);
}

typedef struct {
  const char *next, *end;
  bool out_of_memory;
} json_input;

// Gives Jansson one byte for each call, so that errno is checked between any two bytes. Jansson
// clears errno whenever it reads a number, which would hide an earlier failure.
static size_t next_byte(void *buffer, size_t room, void *context) {
  json_input *in = context;
  if (errno == ENOMEM) in->out_of_memory = true;
  if (in->out_of_memory || in->next == in->end || !room) return 0;
  *(char *)buffer = *in->next++;
  return 1;
}

oar_error *oar_json_read(const char *text, size_t size, json_t **value) {
  json_error_t syntax_error;
  json_input in = {.next = text, .end = text + size};
  errno = 0;
  *value = json_load_callback(next_byte, &in, JSON_REJECT_DUPLICATES, &syntax_error);
  if (*value && !in.out_of_memory) return NULL;
  json_decref(*value);
  *value = NULL;
  return in.out_of_memory ? oar_out_of_memory() : oar_json_unpack_error(syntax_error.text);
}

static int append(const char *bytes, size_t size, void *text) {
  oar_text_append(text, bytes, size);
  return 0;
}

void oar_json_write(const json_t *value, size_t flags, oar_text *text) {
  if (!value || json_dump_callback(value, append, text, flags) != 0) text->failed = true;
}

void oar_json_put(json_t **object, const char *key, json_t *value) {
  if (json_object_set_new(*object, key, value) == 0) return;
  json_decref(*object);
  *object = NULL;
}

void oar_json_append(json_t **array, json_t *value) {
  if (json_array_append_new(*array, value) == 0) return;
  json_decref(*array);
  *array = NULL;
}

json_t *oar_json_number_text(double number) { return json_string(oar_number(number).text); }

oar_error *oar_json_check_unchanged(json_t *was, json_t *is) {
  // A key may be in only one of the objects, so the keys of both are visited.
  json_t *sides[] = {was, is};
  for (size_t i = 0; i < 2; i++) {
    for (void *at = json_object_iter(sides[i]); at; at = json_object_iter_next(sides[i], at)) {
      const char *key = json_object_iter_key(at);
      const char *then = json_string_value(json_object_get(was, key));
      const char *now = json_string_value(json_object_get(is, key));
      if (then && now && strcmp(then, now) == 0) continue;
      return oar_errorf(OAR_ERROR_DATA, "%s was %s, and is now %s", key, then ? then : "absent",
                        now ? now : "absent");
    }
  }
  return NULL;
}
