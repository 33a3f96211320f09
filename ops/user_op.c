// Op types that users define through oarlock.h, by a decomposition or by a host callback.
#include <stdlib.h>
#include <string.h>

#include "framework/ir/attribute.h"
#include "framework/ir/builder.h"
#include "ops/registry.h"

typedef struct {
  oar_op_def def;  // First, so that a pointer to it leads here.
  oar_arena arena;
  oar_error *error;  // The first fault in setting it up.
  oar_rule *decomposition, *like;
  oar_vjp_rule *vjp;
  oar_host_kernel *kernel;
  oar_upgrade *upgrade;
  void *user;
} user_op;

static user_op *user_op_of(const oar_op_def *def) { return (user_op *)def; }

// What a user's rule fills has spare places, so that giving too many values does no harm, and
// shows.
static oar_value **places_for(oar_builder *b, size_t count) {
  oar_value **places = OAR_NEW(&b->graph->arena, oar_value *, count + OAR_MAX_PORTS);
  return oar_builder_ok(b) ? places : NULL;
}

static size_t given_count(oar_value *const *places, size_t count) {
  size_t given = count + OAR_MAX_PORTS;
  while (given > count && !places[given - 1]) given--;
  return given;
}

static void apply_rule(oar_builder *b, const oar_op *op, oar_rule *rule, oar_value **outputs) {
  oar_value **places = places_for(b, op->output_count);
  if (!places) return;
  rule(b, op, places, user_op_of(op->def)->user);
  size_t given = given_count(places, op->output_count);
  if (given > op->output_count) {
    oar_fail(b, "the rule of %s gave %zu outputs, not %zu", op->def->type, given, op->output_count);
  }
  memcpy(outputs, places, op->output_count * sizeof(oar_value *));
}

static void decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  apply_rule(b, op, user_op_of(op->def)->decomposition, outputs);
}

static bool is_scalar_zero(const oar_value *value) {
  const void *data = value->type.rank ? NULL : oar_known_data(value);
  return data && oar_load_float(value->type.dtype, data, 0) == 0;
}

static void vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op_def *def = args->op->def;
  oar_value **places = places_for(b, args->input_count);
  if (!places) return;
  user_op_of(def)->vjp(b, args, places, user_op_of(def)->user);
  size_t given = given_count(places, args->input_count);
  if (given > args->input_count) {
    oar_fail(b, "the VJP of %s gave %zu gradients, not %zu", def->type, given, args->input_count);
  }
  for (size_t i = 0; i < args->input_count; i++) {
    if (places[i]) {
      input_grads[i] = is_scalar_zero(places[i]) ? NULL : places[i];
    } else if (!args->stop_gradients[i]) {
      oar_fail(b, "the VJP of %s gave no gradient for input \"%s\"", def->type,
               oar_port_at(def->inputs, i)->name);
    }
  }
}

static size_t upgrade(const oar_op_def *def, int version, const oar_value *x,
                      oar_attribute *attributes, size_t count, size_t capacity) {
  (void)x;
  const user_op *self = user_op_of(def);
  return self->upgrade(version, attributes, count, capacity, self->user);
}

static void build_likenesses(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const user_op *self = user_op_of(op->def);
  if (self->like) apply_rule(b, op, self->like, outputs);
  for (size_t i = 0; !self->like && i < op->output_count; i++) outputs[i] = oar_op_input(op, 0);
}

static void infer_host_op(oar_builder *b, oar_op *op) {
  if (op->input_count > OAR_MAX_PORTS) {
    oar_fail(b, "a kernel takes at most %d inputs, not %zu", OAR_MAX_PORTS, op->input_count);
  }
  oar_infer_from_rule(b, op, build_likenesses);
}

static void call_kernel(const oar_op *op, void *const *inputs, void *const *outputs,
                        oar_fault *fault) {
  oar_feed feeds[OAR_MAX_PORTS] = {0};
  oar_fetch results[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    const oar_type *type = &op->inputs[i]->type;
    feeds[i] = (oar_feed){oar_port_at(op->def->inputs, i)->name, type->dtype, type->rank,
                          type->shape, inputs[i]};
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_type *type = &op->outputs[i]->type;
    results[i] = (oar_fetch){op->def->outputs[i].name, type->dtype, outputs[i],
                             oar_byte_count(type),     type->rank,  .result = outputs[i]};
    memcpy(results[i].shape, type->shape, sizeof type->shape);
  }
  const user_op *self = user_op_of(op->def);
  const char *message = self->kernel(op, feeds, results, self->user);
  if (message) *fault = (oar_fault){op, .message = message};
}

static oar_phrase explain(const oar_fault *fault) { return oar_phrasef("%s", fault->message); }

static void note(user_op *self, oar_error *error) {
  if (self->error) {
    oar_error_free(error);
  } else {
    self->error = error;
  }
}

static const char *kept_name(user_op *self, const char *name) {
  if (!name || !*name) note(self, oar_errorf(OAR_ERROR_ARGUMENT, "a name is missing"));
  return oar_arena_string(&self->arena, name ? name : "");
}

oar_op_def *oar_op_def_create(const char *type, const char *summary, void *user) {
  user_op *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  self->def.type = kept_name(self, type);
  self->def.summary = oar_arena_string(&self->arena, summary ? summary : "");
  self->user = user;
  return &self->def;
}

static void add_port(user_op *self, oar_port *ports, const char *name, oar_port_use use) {
  size_t count = oar_port_count(ports);
  if (count && ports[count - 1].use == OAR_PORT_VARIADIC) {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "only the last input can be variadic"));
  } else if (count < OAR_MAX_PORTS) {
    ports[count] = (oar_port){kept_name(self, name), OAR_ANY, use};
  } else {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "has over %d inputs or outputs", OAR_MAX_PORTS));
  }
}

void oar_op_def_add_input(oar_op_def *def, const char *name, bool optional) {
  if (def)
    add_port(user_op_of(def), def->inputs, name, optional ? OAR_PORT_OPTIONAL : OAR_PORT_SINGLE);
}

void oar_op_def_add_variadic_input(oar_op_def *def, const char *name) {
  if (def) add_port(user_op_of(def), def->inputs, name, OAR_PORT_VARIADIC);
}

void oar_op_def_add_output(oar_op_def *def, const char *name) {
  if (def) add_port(user_op_of(def), def->outputs, name, OAR_PORT_SINGLE);
}

void oar_op_def_add_attribute(oar_op_def *def, const oar_attribute *attribute, bool required) {
  user_op *self = user_op_of(def);
  const char *name = self ? kept_name(self, attribute->name) : NULL;
  if (!name) return;
  size_t count = oar_attribute_count(def);
  if (count == OAR_MAX_ATTRIBUTES) {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "has over %d attributes", OAR_MAX_ATTRIBUTES));
  } else if (oar_attribute_index(def, name) >= 0) {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "has two attributes named \"%s\"", name));
  } else if (attribute->type < OAR_ATTRIBUTE_INT || attribute->type > OAR_ATTRIBUTE_TENSOR) {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "attribute \"%s\" has no type", name));
  } else {
    const oar_attribute_def declared = {
        {.name = name, .type = attribute->type}, required ? OAR_REQUIRED : OAR_DEFAULTED, ""};
    def->attributes[count] = declared;
    if (required) return;
    note(self,
         oar_attribute_coerce(&self->arena, &declared, attribute, &def->attributes[count].value));
  }
}

void oar_op_def_set_decomposition(oar_op_def *def, oar_rule *decomposition) {
  if (def) user_op_of(def)->decomposition = decomposition;
}

void oar_op_def_set_kernel(oar_op_def *def, oar_host_kernel *kernel, oar_rule *like) {
  if (!def) return;
  user_op_of(def)->kernel = kernel;
  user_op_of(def)->like = like;
}

void oar_op_def_set_vjp(oar_op_def *def, oar_vjp_rule *rule) {
  if (def) user_op_of(def)->vjp = rule;
}

void oar_op_def_set_version(oar_op_def *def, int version, oar_upgrade *rule) {
  if (!def) return;
  user_op *self = user_op_of(def);
  if (version < 1) note(self, oar_errorf(OAR_ERROR_ARGUMENT, "versions start at 1"));
  if (version > 1 && !rule) {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "version %d needs an upgrade", version));
  }
  self->upgrade = rule;
  def->version = version;
  def->upgrade = rule ? upgrade : NULL;
}

static oar_error *complete(user_op *self) {
  oar_op_def *def = &self->def;
  if (self->arena.failed) return oar_out_of_memory();
  if (!self->decomposition == !self->kernel) {
    return oar_errorf(OAR_ERROR_ARGUMENT, "needs either a decomposition or a kernel");
  }
  if (!oar_port_count(def->outputs)) return oar_errorf(OAR_ERROR_ARGUMENT, "has no output");
  def->vjp = self->vjp ? vjp : NULL;
  if (self->decomposition) {
    def->decompose = decompose;
  } else {
    def->kind = OAR_KIND_HOST;
    def->is_unique = true;  // A callback may count its calls.
    def->infer = infer_host_op;
    def->reference = call_kernel;
    def->explain = explain;
  }
  return oar_registry_add(def);
}

oar_error *oar_op_def_register(oar_op_def *def) {
  user_op *self = user_op_of(def);
  if (!self) return oar_out_of_memory();
  oar_error *error = self->error ? self->error : complete(self);
  if (!error) return NULL;
  error = oar_error_prefix(error, "op type \"%s\"", def->type ? def->type : "");
  oar_arena_free(&self->arena);
  free(self);
  return error;
}
