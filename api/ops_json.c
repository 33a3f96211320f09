// Builds the JSON description of op types with jansson. Each function here returns NULL if memory
// runs out, and a NULL member makes its container NULL in turn.
#include "api/ops_json.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "framework/ir/attribute.h"

// Appends `item` and returns `array`. Takes ownership of both, and frees both on failure.
static json_t *append(json_t *array, json_t *item) {
  if (json_array_append_new(array, item) == 0) return array;
  json_decref(array);
  return NULL;
}

// Sets a member and returns `object`, with the same ownership as append().
static json_t *set_member(json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) == 0) return object;
  json_decref(object);
  return NULL;
}

static json_t *dtypes_json(unsigned dtypes) {
  json_t *names = json_array();
  for (oar_dtype dtype = 0; dtypes >> dtype; dtype++) {
    if (dtypes >> dtype & 1) names = append(names, json_string(oar_dtype_name(dtype)));
  }
  return names;
}

static json_t *ports_json(const oar_port *ports, bool are_inputs) {
  static const char *const uses[] = {
      [OAR_PORT_SINGLE] = "required",
      [OAR_PORT_OPTIONAL] = "optional",
      [OAR_PORT_VARIADIC] = "variadic",
      [OAR_PORT_ATTRIBUTE] = "setting",
  };
  json_t *list = json_array();
  for (const oar_port *port = ports; port < ports + oar_port_count(ports); port++) {
    json_t *item = json_pack("{ss ss}", "name", port->name, "use", uses[port->use]);
    list = append(list, are_inputs ? set_member(item, "dtypes", dtypes_json(port->dtypes)) : item);
  }
  return list;
}

// JSON has no numbers for infinities and NaN, so those become strings.
static json_t *float_json(double number) {
  return isfinite(number) ? json_real(number) : json_string(oar_number(number).text);
}

static json_t *value_json(const oar_attribute *value) {
  switch (value->type) {
    case OAR_ATTRIBUTE_INT: return json_integer(value->i);
    case OAR_ATTRIBUTE_FLOAT: return float_json(value->f);
    case OAR_ATTRIBUTE_BOOL: return json_boolean(value->b);
    case OAR_ATTRIBUTE_STRING: return json_string(value->s);
    case OAR_ATTRIBUTE_TENSOR:
    case OAR_ATTRIBUTE_BLOCK: return json_null();
    case OAR_ATTRIBUTE_INTS:
    case OAR_ATTRIBUTE_FLOATS: break;
  }
  json_t *list = json_array();
  for (size_t i = 0; i < value->count; i++) {
    bool is_int = value->type == OAR_ATTRIBUTE_INTS;
    list = append(list, is_int ? json_integer(value->ints[i]) : float_json(value->floats[i]));
  }
  return list;
}

static json_t *attribute_json(const oar_attribute_def *def) {
  json_t *item = json_pack("{ss ss ss? sb}", "name", def->value.name, "type",
                           oar_attribute_type_name(def->value.type), "summary", def->summary,
                           "required", def->use == OAR_REQUIRED);
  item = set_member(item, "default",
                    def->use == OAR_DEFAULTED ? value_json(&def->value) : json_null());
  if (!def->choices) return item;
  json_t *choices = json_array();
  for (const char *const *choice = def->choices; *choice; choice++) {
    choices = append(choices, json_string(*choice));
  }
  return set_member(item, "choices", choices);
}

static json_t *op_json(const oar_op_def *def) {
  json_t *attributes = json_array();
  for (size_t i = 0; i < oar_attribute_count(def); i++) {
    attributes = append(attributes, attribute_json(&def->attributes[i]));
  }
  json_t *op = json_pack("{ss ss sb ss?}", "type", def->type, "summary", def->summary, "layer",
                         def->add_parameters != NULL, "no_gradient", def->no_gradient);
  op = set_member(op, "inputs", ports_json(def->inputs, true));
  op = set_member(op, "outputs", ports_json(def->outputs, false));
  return set_member(op, "attributes", attributes);
}

void oar_ops_write_json(const oar_op_def *const *defs, size_t count, oar_text *out) {
  json_t *ops = json_array();
  for (size_t i = 0; i < count; i++) ops = append(ops, op_json(defs[i]));
  char *text = json_dumps(ops, 0);
  if (text) oar_text_printf(out, "%s\n", text);
  out->failed |= !text;
  free(text);
  json_decref(ops);
}
