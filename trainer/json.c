// Jansson may pass over an allocation that fails, or blame the text for it. Only errno tells.
#include "trainer/json.h"

#include <errno.h>

oar_error *oar_json_refusal(const char *message) {
  return errno == ENOMEM ? oar_out_of_memory() : oar_errorf(OAR_ERROR_DATA, "%s", message);
}

oar_error *oar_json_read(const char *text, size_t size, json_t **value) {
  json_error_t fault;
  errno = 0;
  *value = json_loadb(text, size, JSON_REJECT_DUPLICATES, &fault);
  if (*value && errno != ENOMEM) return NULL;
  json_decref(*value);
  *value = NULL;
  return oar_json_refusal(fault.text);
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
