// Describes fetches, and checks the types and buffers that the host gave them.
#include "executor/fetch.h"

#include <string.h>

oar_error *oar_fetch_describe(oar_fetch *fetch, const oar_type *type) {
  oar_dtype asked = fetch->dtype;
  fetch->dtype = type->dtype;
  fetch->rank = type->rank;
  memcpy(fetch->shape, type->shape, sizeof fetch->shape);
  fetch->result = NULL;
  if (asked != OAR_ANY_DTYPE && asked != type->dtype) {
    const char *asked_name = oar_dtype_name(asked);
    return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\" is %s, not %s", fetch->name,
                      oar_dtype_name(type->dtype), asked_name ? asked_name : "an unknown type");
  }
  if (!fetch->data || fetch->capacity >= oar_byte_count(type)) return NULL;
  return oar_errorf(OAR_ERROR_ARGUMENT, "\"%s\", of shape %s, needs %zu bytes, but has only %zu",
                    fetch->name, oar_shape_phrase(type->shape, type->rank).text,
                    oar_byte_count(type), fetch->capacity);
}

oar_error *oar_describe_fetches(oar_fetch *fetches, const oar_graph *graph) {
  oar_error *first = NULL;
  for (size_t i = 0; i < graph->results.count; i++) {
    oar_error *error = oar_fetch_describe(&fetches[i], &graph->results.items[i]->type);
    if (first) {
      oar_error_free(error);
    } else {
      first = error;
    }
  }
  return first;
}
