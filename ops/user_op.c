// Op types that users define through oarlock.h, by a decomposition or by a host callback.
#include <stdlib.h>
#include <string.h>

#include "framework/ir/attribute.h"
#include "framework/ir/builder.h"
#include "ops/registry.h"

typedef struct {
  oar_op_def def;  // The first field, so that a pointer to it is also one to the user_op.
  oar_arena arena;
  oar_error *error;  // The first error in defining the type, which registering returns.
  oar_rule *decomposition;
  oar_rule *like;  // For a host kernel: emits values that have the outputs' types.
  oar_vjp_rule *vjp;
  oar_host_kernel *kernel;
  oar_upgrade *upgrade;
  void *user;
} user_op;

static user_op *user_op_of(const oar_op_def *def) { return (user_op *)def; }

// Allocates the array that a user's rule fills. The array has spare slots, so that a rule that
// gives too many values gets an error instead of overwriting memory.
static oar_value **allocate_slots(oar_builder *b, size_t count) {
  oar_value **slots = OAR_NEW(&b->graph->arena, oar_value *, count + OAR_MAX_PORTS);
  return oar_builder_ok(b) ? slots : NULL;
}

// Returns `count`, or more if the rule has written to the spare slots.
static size_t count_filled_slots(oar_value *const *slots, size_t count) {
  size_t given = count + OAR_MAX_PORTS;
  while (given > count && !slots[given - 1]) given--;
  return given;
}

static void apply_rule(oar_builder *b, const oar_op *op, oar_rule *rule, oar_value **outputs) {
  oar_value **slots = allocate_slots(b, op->output_count);
  if (!slots) return;
  rule(b, op, slots, user_op_of(op->def)->user);
  size_t given = count_filled_slots(slots, op->output_count);
  if (given > op->output_count) {
    oar_fail(b, "the rule of %s gave %zu outputs, not %zu", op->def->type, given, op->output_count);
  }
  memcpy(outputs, slots, op->output_count * sizeof(oar_value *));
}

static void decompose(oar_builder *b, const oar_op *op, oar_value **outputs) {
  apply_rule(b, op, user_op_of(op->def)->decomposition, outputs);
}

static bool is_scalar_zero(const oar_value *value) {
  const void *data = value->type.rank ? NULL : oar_known_data(value);
  return data && oar_load_float(value->type.dtype, data, 0) == 0;
}

// Calls the user's VJP. A gradient that is the scalar 0 stands for no gradient.
static void vjp(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads) {
  const oar_op_def *def = args->op->def;
  oar_value **slots = allocate_slots(b, args->input_count);
  if (!slots) return;
  user_op_of(def)->vjp(b, args, slots, user_op_of(def)->user);
  size_t given = count_filled_slots(slots, args->input_count);
  if (given > args->input_count) {
    oar_fail(b, "the VJP of %s gave %zu gradients, not %zu", def->type, given, args->input_count);
  }
  for (size_t i = 0; i < args->input_count; i++) {
    if (slots[i]) {
      input_grads[i] = is_scalar_zero(slots[i]) ? NULL : slots[i];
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

// Emits values with the types of a host kernel's outputs. Without a `like` rule, each output has
// the type of the first input.
static void emit_output_templates(oar_builder *b, const oar_op *op, oar_value **outputs) {
  const user_op *self = user_op_of(op->def);
  if (self->like) {
    apply_rule(b, op, self->like, outputs);
    return;
  }
  for (size_t i = 0; i < op->output_count; i++) outputs[i] = oar_op_input(op, 0);
}

static void infer_host_op(oar_builder *b, oar_op *op) {
  if (op->input_count > OAR_MAX_PORTS) {
    oar_fail(b, "a kernel takes at most %d inputs, not %zu", OAR_MAX_PORTS, op->input_count);
  }
  oar_infer_from_rule(b, op, emit_output_templates);
}

static void call_kernel(const oar_op *op, void *const *inputs, void *const *outputs,
                        oar_fault *fault) {
  oar_feed feeds[OAR_MAX_PORTS] = {0};
  oar_fetch results[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    if (!op->inputs[i]) continue;
    const oar_type *type = &op->inputs[i]->type;
    feeds[i] = (oar_feed){.name = oar_port_at(op->def->inputs, i)->name,
                          .dtype = type->dtype,
                          .rank = type->rank,
                          .shape = type->shape,
                          .data = inputs[i]};
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_type *type = &op->outputs[i]->type;
    results[i] = (oar_fetch){.name = op->def->outputs[i].name,
                             .dtype = type->dtype,
                             .data = outputs[i],
                             .capacity = oar_byte_count(type),
                             .rank = type->rank,
                             .result = outputs[i]};
    memcpy(results[i].shape, type->shape, sizeof type->shape);
  }
  const user_op *self = user_op_of(op->def);
  const char *message = self->kernel(op, feeds, results, self->user);
  if (message) *fault = (oar_fault){.op = op, .message = message};
}

static oar_phrase explain(const oar_fault *fault) { return oar_phrasef("%s", fault->message); }

// Keeps the first error, and frees any later one.
static void record_error(user_op *self, oar_error *error) {
  if (self->error) {
    oar_error_free(error);
  } else {
    self->error = error;
  }
}

static const char *copy_name(user_op *self, const char *name) {
  if (!name || !*name) record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "a name is missing"));
  return oar_arena_string(&self->arena, name ? name : "");
}

oar_op_def *oar_op_def_create(const char *type, const char *summary, void *user) {
  user_op *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  self->def.type = copy_name(self, type);
  self->def.summary = oar_arena_string(&self->arena, summary ? summary : "");
  self->user = user;
  return &self->def;
}

static void add_port(user_op *self, oar_port *ports, const char *name, oar_port_use use) {
  size_t count = oar_port_count(ports);
  if (count && ports[count - 1].use == OAR_PORT_VARIADIC) {
    record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "only the last input can be variadic"));
  } else if (count < OAR_MAX_PORTS) {
    ports[count] = (oar_port){.name = copy_name(self, name), .dtypes = OAR_ANY, .use = use};
  } else {
    record_error(self,
                 oar_errorf(OAR_ERROR_ARGUMENT, "has over %d inputs or outputs", OAR_MAX_PORTS));
  }
}

void oar_op_def_add_input(oar_op_def *def, const char *name, bool optional) {
  if (!def) return;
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
  const char *name = self ? copy_name(self, attribute->name) : NULL;
  if (!name) return;
  size_t count = oar_attribute_count(def);
  if (count == OAR_MAX_ATTRIBUTES) {
    record_error(self,
                 oar_errorf(OAR_ERROR_ARGUMENT, "has over %d attributes", OAR_MAX_ATTRIBUTES));
  } else if (oar_attribute_index(def, name) >= 0) {
    record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "has two attributes named \"%s\"", name));
  } else if (attribute->type < OAR_ATTRIBUTE_INT || attribute->type > OAR_ATTRIBUTE_TENSOR) {
    record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "attribute \"%s\" has no type", name));
  } else {
    const oar_attribute_def declared = {.value = {.name = name, .type = attribute->type},
                                        .use = required ? OAR_REQUIRED : OAR_DEFAULTED,
                                        .summary = ""};
    def->attributes[count] = declared;
    if (required) return;
    record_error(self, oar_attribute_coerce(&self->arena, &declared, attribute,
                                            &def->attributes[count].value));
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
  if (version < 1) record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "versions start at 1"));
  if (version > 1 && !rule) {
    record_error(self, oar_errorf(OAR_ERROR_ARGUMENT, "version %d needs an upgrade", version));
  }
  self->upgrade = rule;
  def->version = version;
  def->upgrade = rule ? upgrade : NULL;
}

static oar_error *finish_and_register(user_op *self) {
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
  oar_error *error = self->error ? self->error : finish_and_register(self);
  if (!error) return NULL;
  error = oar_error_prefix(error, "op type \"%s\"", def->type ? def->type : "");
  oar_arena_free(&self->arena);
  free(self);
  return error;
}
