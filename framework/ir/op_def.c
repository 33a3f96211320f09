// Queries on op definitions and on ops, and the two op types that stand for inputs and state.
#include "framework/ir/op_def.h"

const oar_op_def oar_input_op = {
    .type = "input",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .outputs = {{"value"}},
    .kind = OAR_KIND_INPUT,
    .is_unique = true,
};

const oar_op_def oar_state_op = {
    .type = "state",
    .visibility = OAR_VISIBILITY_TRANSIENT,
    .outputs = {{"value"}},
    .kind = OAR_KIND_STATE,
};

size_t oar_port_count(const oar_port *ports) {
  size_t count = 0;
  while (count < OAR_MAX_PORTS && ports[count].name) count++;
  return count;
}

size_t oar_attribute_count(const oar_op_def *def) {
  size_t count = 0;
  while (count < OAR_MAX_ATTRIBUTES && def->attributes[count].value.name) count++;
  return count;
}

const oar_port *oar_port_at(const oar_port *ports, size_t index) {
  size_t count = oar_port_count(ports);
  return &ports[index < count ? index : count - 1];
}

int oar_attribute_index(const oar_op_def *def, const char *name) {
  for (int i = 0; i < OAR_MAX_ATTRIBUTES && def->attributes[i].value.name; i++) {
    if (strcmp(def->attributes[i].value.name, name) == 0) return i;
  }
  return -1;
}

size_t oar_operand_count(const oar_op *op) {
  size_t count = 0;
  while (count < op->input_count &&
         oar_port_at(op->def->inputs, count)->use != OAR_PORT_ATTRIBUTE) {
    count++;
  }
  return count;
}

size_t oar_op_input_count(const oar_op *op) { return op->input_count; }

oar_value *oar_op_input(const oar_op *op, size_t index) {
  return index < op->input_count ? op->inputs[index] : NULL;
}

const oar_attribute *oar_op_attribute(const oar_op *op, const char *name) {
  int index = oar_attribute_index(op->def, name);
  return index >= 0 && op->attributes[index].name ? &op->attributes[index] : NULL;
}

const void *oar_known_data(const oar_value *value) {
  const oar_op *op = value->op;
  if (op->def->kind == OAR_KIND_CONSTANT) return op->attributes[0].tensor->data;
  for (int64_t i = 0; value->symbolic_data && i < oar_element_count(&value->type); i++) {
    if (oar_is_symbol(value->symbolic_data[i])) return NULL;
  }
  return value->symbolic_data;
}

int64_t oar_fault_row(const oar_fault *fault) {
  if (fault->message) return -1;
  const oar_type *type = &fault->op->inputs[fault->op->def->checked_input]->type;
  int axis = fault->op->iteration_axes;
  if (axis == type->rank) return -1;
  int64_t row_size = oar_product(type->shape + axis + 1, type->rank - axis - 1);
  int64_t row = fault->position / row_size % type->shape[axis];
  // In a shard, the row map leads back to the row's place in the whole batch.
  const oar_row_map *map = &fault->op->rows;
  if (!map->run) return row;
  return map->first + fault->iteration * map->step + row + row / map->run * map->gap;
}

oar_error *oar_fault_error(const oar_fault *fault) {
  oar_error *error = oar_errorf(OAR_ERROR_STEP, "%s", fault->op->def->explain(fault).text);
  return oar_error_at(error, fault->op->source_info);
}
