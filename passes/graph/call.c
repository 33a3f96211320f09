// Finds the inputs that a call feeds, and the batch among their axes.
#include "passes/graph/call.h"

#include <string.h>

#include "framework/ir/op_def.h"

const oar_value *oar_find_fed_input(const oar_graph *complete, const char *name) {
  const oar_value *value = oar_hash_table_get(&complete->values_by_name, name);
  if (!value || value->op->def->kind != OAR_KIND_INPUT) return NULL;
  return strcmp(value->op->name, name) == 0 ? value : NULL;
}

int oar_batch_axis(const oar_graph *complete, const char *name) {
  const oar_value *input = oar_find_fed_input(complete, name);
  if (!input) return -1;
  int found = -1;
  for (int axis = 0; axis < input->type.rank; axis++) {
    const char *size_name = oar_value_size_name(input, axis);
    if (!size_name || strcmp(size_name, "batch") != 0) continue;
    if (found >= 0) return -1;
    found = axis;
  }
  return found;
}

int64_t oar_fed_batch(const oar_graph *complete, const oar_call *call) {
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    int axis = oar_batch_axis(complete, feed->name);
    if (axis >= 0 && axis < feed->rank && feed->shape) return oar_max(feed->shape[axis], 0);
  }
  return 0;
}
