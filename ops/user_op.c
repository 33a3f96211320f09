// Op types that users define through oarlock.h, by a decomposition or by a host callback.
#include <stdlib.h>

#include "framework/attribute.h"
#include "ops/registry.h"
#include "ops/rules.h"

typedef struct {
  oar_op_def def;  // First, so that a pointer to it leads here.
  oar_arena arena;
  oar_error *error;  // The first fault in setting it up.
  oar_rule *decomposition, *like;
  oar_vjp_rule *vjp;
  oar_host_kernel *kernel;
  void *user;
} user_op;

static user_op *user_op_of(const oar_op_def *def) { return (user_op *)def; }

static void decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const user_op *self = user_op_of(op->def);
  self->decomposition(b, op, outputs, self->user);
}

static void vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const user_op *self = user_op_of(args->op->def);
  self->vjp(b, args, input_grads, self->user);
}

static void build_likenesses(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const user_op *self = user_op_of(op->def);
  if (self->like) self->like(b, op, outputs, self->user);
  for (size_t i = 0; !self->like && i < op->output_count; i++) outputs[i] = oar_op_input(op, 0);
}

static void infer_host_op(oar_builder *b, oar_op *op) { oar_infer_by(b, op, build_likenesses); }

static void call_kernel(const oar_op *op, void *const *inputs, void *const *outputs,
                        oar_fault *fault) {
  oar_feed feeds[OAR_MAX_PORTS] = {0};
  oar_fetch results[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    const oar_type *type = &op->inputs[i]->type;
    feeds[i] = (oar_feed){op->def->inputs[i].name, type->dtype, type->rank, type->shape, inputs[i]};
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
  if (count < OAR_MAX_PORTS) {
    ports[count] = (oar_port){kept_name(self, name), OAR_ANY, use};
  } else {
    note(self, oar_errorf(OAR_ERROR_ARGUMENT, "has over %d inputs or outputs", OAR_MAX_PORTS));
  }
}

void oar_op_def_add_input(oar_op_def *def, const char *name, bool optional) {
  if (def)
    add_port(user_op_of(def), def->inputs, name, optional ? OAR_PORT_OPTIONAL : OAR_PORT_SINGLE);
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
         oar_attribute_adopt(&self->arena, &declared, attribute, &def->attributes[count].value));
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
  error = oar_error_within(error, "op type \"%s\"", def->type ? def->type : "");
  oar_arena_free(&self->arena);
  free(self);
  return error;
}
