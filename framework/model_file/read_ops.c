// Reads a model's ops: puts them in order, resolves their names and inlines function calls.
#include "base/suggest.h"
#include "framework/model_file/reader.h"

typedef struct node {
  const Oarlock__Op *message;
  const char *name;
  enum { WAITING, STARTED, BUILT } progress;
  oar_names reads;
  size_t next_read;         // The first whose producer may not be built yet.
  struct node *awaited_by;  // While STARTED.
} node;

// The program's own ops, or one call of a function.
typedef struct frame {
  const struct frame *caller;
  const Oarlock__Function *function;
  const Oarlock__Op *call;
  int depth;
  const char *prefix, *parameter_prefix;  // "" or, say, "block1.". They differ under `reuse`.
  bool reuse;
  bool is_block;                            // Then it sees its caller's values too.
  oar_hash_table producers, nodes_by_name;  // By local name.
} frame;

static const char *joined(oar_reader *reader, const char *prefix, const char *name) {
  const char *result = *prefix ? oar_arena_printf(reader->scratch, "%s%s", prefix, name) : name;
  return result ? result : "";
}

const char *oar_first_output(const Oarlock__Op *op) {
  for (size_t i = 0; i < op->n_output; i++) {
    if (*op->output[i]) return op->output[i];
  }
  return NULL;
}

static void blame(oar_reader *reader, const frame *in, const node *op) {
  oar_reader_set_location(reader, op->message, op->message->type ? op->message->type : "op",
                          joined(reader, in->prefix, op->name));
}

static oar_value *lookup(oar_reader *reader, const frame *in, const char *name) {
  const oar_hash_table *values = &reader->b->graph->values_by_name;
  oar_value *value = oar_hash_table_get(values, joined(reader, in->prefix, name));
  if (!value && in->reuse) {
    value = oar_hash_table_get(values, joined(reader, in->parameter_prefix, name));
  }
  if (value || !in->function) return value;
  if (in->is_block) return lookup(reader, in->caller, name);
  value = oar_hash_table_get(values, name);
  return value && value->op->state ? value : NULL;
}

static oar_value *resolve(oar_reader *reader, const frame *in, const char *name) {
  oar_value *value = lookup(reader, in, name);
  if (value) return value;
  oar_suggestion suggestion = {name};
  size_t skip = strlen(in->prefix);
  OAR_EACH (naming, reader->b->graph->names) {
    if (strncmp(naming->name, in->prefix, skip) != 0) continue;
    oar_suggestion_consider(&suggestion, naming->name + skip);
  }
  return oar_fail(reader->b, "no value is named \"%s\"%s", name,
                  oar_suggestion_phrase(&suggestion).text);
}

// ---- Attributes ----

static size_t value_count(const Oarlock__Attribute *a) {
  return (size_t)a->has_i + a->has_f + a->has_b + !!a->s + !!a->n_ints + !!a->n_floats +
         !!a->tensor + !!a->ref;
}

const Oarlock__Attribute *oar_attribute_named(Oarlock__Attribute *const *list, size_t count,
                                              const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (list[i]->name && strcmp(list[i]->name, name) == 0) return list[i];
  }
  return NULL;
}

static void unknown_function_attribute(oar_reader *reader, const Oarlock__Function *function,
                                       const char *name) {
  oar_suggestion suggestion = {name};
  for (size_t i = 0; i < function->n_attr; i++) {
    if (function->attr[i]->name) oar_suggestion_consider(&suggestion, function->attr[i]->name);
  }
  oar_fail(reader->b, "function \"%s\" has no attribute \"%s\"%s", function->name, name,
           oar_suggestion_phrase(&suggestion).text);
}

// Follows `ref`s outward, to a call's attribute or a function's default.
static const Oarlock__Attribute *dereference(oar_reader *reader, const frame *in,
                                             const Oarlock__Attribute *attribute) {
  for (; value_count(attribute) <= 1; in = in->caller) {
    const char *ref = attribute->ref;
    if (!ref) return attribute;
    if (!in->function) return oar_fail(reader->b, "ref \"%s\" is outside any function", ref);
    const Oarlock__Attribute *declared =
        oar_attribute_named(in->function->attr, in->function->n_attr, ref);
    if (!declared) {
      unknown_function_attribute(reader, in->function, ref);
      return NULL;
    }
    attribute = oar_attribute_named(in->call->attr, in->call->n_attr, ref);
    if (!attribute) attribute = declared;
  }
  return oar_fail(reader->b, "attribute \"%s\" has more than one value",
                  attribute->name ? attribute->name : "");
}

static oar_attribute read_attribute(oar_reader *reader, const frame *in,
                                    const Oarlock__Attribute *message) {
  const char *name = message->name ? message->name : "";
  const Oarlock__Attribute *a = dereference(reader, in, message);
  if (!a) return (oar_attribute){0};
  if (a->has_i) return (oar_attribute)OAR_INT(name, a->i);
  if (a->has_f) return (oar_attribute)OAR_FLOAT(name, a->f);
  if (a->has_b) return (oar_attribute)OAR_FLAG(name, a->b);
  if (a->s) return (oar_attribute)OAR_STRING(name, a->s);
  if (a->n_floats) return (oar_attribute)OAR_FLOATS(name, a->floats, a->n_floats);
  if (!a->tensor) return (oar_attribute)OAR_INTS(name, a->ints, a->n_ints);
  oar_feed *tensor = OAR_NEW(reader->scratch, oar_feed, 1);
  if (tensor) oar_reader_tensor(reader, a->tensor, tensor);
  return (oar_attribute)OAR_TENSOR(name, tensor);
}

// A file without a format_version was written by hand, for this release's built-in ops.
static int version_in_file(const oar_reader *reader, const oar_op_def *def) {
  const Oarlock__OpVersion *listed = oar_hash_table_get(&reader->versions, def->type);
  if (listed) return listed->version;
  bool is_built_in = reader->b->graph->registry->find_built_in(def->type) == def;
  return is_built_in && !reader->document.program->has_format_version ? def->version : 1;
}

// Brings an op's attributes from its version in the file to the current one. Returns their count.
static size_t upgrade(oar_reader *reader, const char *type, const oar_value *first_input,
                      oar_attribute *attributes, size_t count, size_t capacity) {
  const oar_op_def *def = type ? reader->b->graph->registry->find(type) : NULL;
  if (!def || !def->upgrade) return count;
  for (int from = version_in_file(reader, def); from < def->version; from++) {
    if (!oar_reader_ok(reader)) return 0;
    count = def->upgrade(def, from, first_input, attributes, count, capacity);
    if (count > capacity) oar_fail(reader->b, "its upgrade from version %d overflows", from);
  }
  return count;
}

// ---- Ops and calls ----

// Such as `; did you mean "step"?`, or nothing.
static oar_phrase nearest_function(const oar_reader *reader, const char *name) {
  const Oarlock__Program *model = reader->document.program;
  oar_suggestion suggestion = {name};
  for (size_t i = 0; i < model->n_function; i++) {
    oar_suggestion_consider(&suggestion, model->function[i]->name);
  }
  return oar_suggestion_phrase(&suggestion);
}

static void build_frame(oar_reader *reader, frame *in, Oarlock__Op *const *ops, size_t count);

static void inline_once(oar_reader *reader, frame *callee, oar_value **values);

static void refuse_recursion(oar_reader *reader, const frame *in,
                             const Oarlock__Function *function) {
  oar_builder *b = reader->b;
  for (const frame *outer = in; outer->function; outer = outer->caller) {
    if (outer->function == function) oar_fail(b, "function \"%s\" calls itself", function->name);
  }
  if (in->depth >= OAR_MAX_CALL_DEPTH) oar_fail(b, "calls nest over %d deep", OAR_MAX_CALL_DEPTH);
}

static void require_attributes(oar_reader *reader, const Oarlock__Op *call,
                               const Oarlock__Function *function) {
  for (size_t i = 0; i < function->n_attr; i++) {
    const char *name = function->attr[i]->name ? function->attr[i]->name : "";
    if (!value_count(function->attr[i]) && !oar_attribute_named(call->attr, call->n_attr, name)) {
      oar_fail(reader->b, "attribute \"%s\" must be set", name);
    }
  }
}

// `part` is ".", or has a repetition's number or a block's name too.
static frame callee_of(oar_reader *reader, const frame *in, const node *op,
                       const Oarlock__Function *function, const char *part) {
  const Oarlock__Op *call = op->message;
  frame callee = {in, function, call, in->depth + 1, .reuse = in->reuse || call->reuse};
  callee.prefix = oar_arena_printf(reader->scratch, "%s%s%s", in->prefix, op->name, part);
  callee.parameter_prefix = oar_arena_printf(reader->scratch, "%s%s%s", in->parameter_prefix,
                                             call->name ? call->name : op->name, part);
  return callee;
}

// A function that serves as a block.
typedef struct {
  oar_block block;
  oar_reader *reader;
  frame callee;
} function_block;

static void build_block(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  function_block *self = user;
  const Oarlock__Function *function = self->callee.function;
  if (function->n_input != count) {
    oar_fail(b, "passes %zu value%s to function \"%s\", which has %zu input%s", count,
             count == 1 ? "" : "s", function->name, function->n_input,
             function->n_input == 1 ? "" : "s");
  }
  oar_value **values = OAR_NEW(self->reader->scratch, oar_value *, count + function->n_output);
  if (!oar_reader_ok(self->reader)) return;
  memcpy(values, arguments, count * sizeof(oar_value *));
  inline_once(self->reader, &self->callee, values);
  for (size_t i = 0; i < function->n_output; i++) oar_output(b, values[i]);
}

static const oar_block *block_of(oar_reader *reader, const frame *in, const node *op,
                                 const oar_attribute *attribute) {
  if (attribute->type != OAR_ATTRIBUTE_STRING) {
    return oar_fail(reader->b, "attribute \"%s\" takes the name of a function", attribute->name);
  }
  const Oarlock__Function *function = oar_hash_table_get(&reader->functions, attribute->s);
  if (!function) {
    return oar_fail(reader->b, "no function is named \"%s\"%s", attribute->s,
                    nearest_function(reader, attribute->s).text);
  }
  refuse_recursion(reader, in, function);
  require_attributes(reader, op->message, function);
  function_block *self = OAR_NEW(reader->scratch, function_block, 1);
  if (!self) return NULL;
  frame callee = callee_of(reader, in, op, function, oar_phrasef(".%s.", attribute->name).text);
  callee.is_block = true;
  *self = (function_block){{build_block, self}, reader, callee};
  return &self->block;
}

static bool is_for_a_block(const oar_attribute *attributes, size_t count, const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (attributes[i].type != OAR_ATTRIBUTE_BLOCK) continue;
    const Oarlock__Function *function = ((function_block *)attributes[i].block)->callee.function;
    if (oar_attribute_named(function->attr, function->n_attr, name)) return true;
  }
  return false;
}

// Turns the names of functions into blocks, and leaves out the attributes that are for those
// functions. Returns how many remain.
static size_t read_blocks(oar_reader *reader, const frame *in, const node *op,
                          oar_attribute *attributes, size_t count) {
  const char *type = op->message->type;
  const oar_op_def *def = type ? reader->b->graph->registry->find(type) : NULL;
  if (!def || !def->trace_blocks) return count;
  for (size_t i = 0; i < count && oar_reader_ok(reader); i++) {
    int index = oar_attribute_index(def, attributes[i].name);
    if (index < 0 || def->attributes[index].value.type != OAR_ATTRIBUTE_BLOCK) continue;
    const oar_block *block = block_of(reader, in, op, &attributes[i]);
    attributes[i] = (oar_attribute)OAR_BLOCK(attributes[i].name, block);
  }
  for (size_t i = count; oar_reader_ok(reader) && i-- > 0;) {
    const char *name = attributes[i].name;
    if (oar_attribute_index(def, name) < 0 && is_for_a_block(attributes, count, name)) {
      attributes[i] = attributes[--count];
    }
  }
  return count;
}

static void build_op(oar_reader *reader, const frame *in, const node *op, oar_value **inputs) {
  const Oarlock__Op *message = op->message;
  size_t room = message->n_attr + OAR_MAX_ATTRIBUTES;
  oar_attribute *attributes = OAR_NEW(reader->scratch, oar_attribute, room);
  const char **outputs = OAR_NEW(reader->scratch, const char *, message->n_output);
  if (message->has_repeat) oar_fail(reader->b, "only a function call can repeat");
  if (message->recompute) oar_fail(reader->b, "only a function call can be recomputed");
  if (!oar_reader_ok(reader)) return;
  for (size_t i = 0; i < message->n_attr; i++) {
    attributes[i] = read_attribute(reader, in, message->attr[i]);
  }
  for (size_t i = 0; i < message->n_output; i++) {
    if (*message->output[i]) outputs[i] = joined(reader, in->prefix, message->output[i]);
  }
  size_t count = upgrade(reader, message->type, message->n_input ? inputs[0] : NULL, attributes,
                         message->n_attr, room);
  const oar_op_spec spec = {
      .type = message->type,
      .inputs = inputs,
      .input_count = message->n_input,
      .attributes = attributes,
      .attribute_count = read_blocks(reader, in, op, attributes, count),
      .reuse = in->reuse || message->reuse,
  };
  const oar_op_names names = {
      .name = joined(reader, in->prefix, op->name),
      .parameter_prefix =
          joined(reader, in->parameter_prefix, message->name ? message->name : op->name),
      .output_names = outputs,
      .output_name_count = message->n_output,
      .random_stream = message->has_site ? &message->site : NULL,
  };
  if (oar_reader_ok(reader)) oar_build_named(reader->b, &spec, &names);
}

static void check_call(oar_reader *reader, const frame *in, const Oarlock__Op *call,
                       const Oarlock__Function *function) {
  oar_builder *b = reader->b;
  refuse_recursion(reader, in, function);
  if (call->n_input != function->n_input || call->n_output > function->n_output) {
    oar_fail(b, "has %zu inputs and %zu outputs, but the function has %zu and %zu", call->n_input,
             call->n_output, function->n_input, function->n_output);
  }
  if (call->has_repeat && call->repeat < 1) oar_fail(b, "repeat must be at least 1");
  if (call->has_repeat && function->n_output > function->n_input) {
    oar_fail(b, "cannot repeat a function with more outputs than inputs");
  }
  for (size_t i = 0; i < call->n_attr; i++) {
    const char *name = call->attr[i]->name ? call->attr[i]->name : "";
    if (!oar_attribute_named(function->attr, function->n_attr, name)) {
      unknown_function_attribute(reader, function, name);
    } else if (oar_attribute_named(call->attr, i, name)) {
      oar_fail(b, "attribute \"%s\" is given twice", name);
    }
  }
  require_attributes(reader, call, function);
}

// Takes the inputs from `values`, and leaves the outputs at its start.
static void inline_once(oar_reader *reader, frame *callee, oar_value **values) {
  const Oarlock__Function *function = callee->function;
  for (size_t i = 0; i < function->n_input; i++) {
    if (!values[i]) continue;
    oar_name_value(reader->b, joined(reader, callee->prefix, function->input[i]), values[i]);
  }
  build_frame(reader, callee, function->op, function->n_op);
  oar_reader_set_location(reader, function, "function", function->name);
  for (size_t i = 0; i < function->n_output && oar_reader_ok(reader); i++) {
    values[i] = resolve(reader, callee, function->output[i]);
  }
}

// The same, for a call that the backward pass is to compute again.
static void inline_recomputed(oar_reader *reader, const node *op, frame *callee,
                              oar_value **values) {
  const Oarlock__Function *function = callee->function;
  size_t results = function->n_output, count = results;
  oar_value **operands = OAR_NEW(reader->scratch, oar_value *, results + function->n_input);
  for (size_t i = 0; operands && i < function->n_input; i++) {
    if (values[i]) operands[count++] = values[i];
  }
  inline_once(reader, callee, values);
  if (!oar_reader_ok(reader) || !operands || !results) return;
  memcpy(operands, values, results * sizeof(oar_value *));
  blame(reader, callee->caller, op);
  const oar_op_spec spec = {.type = "recompute",
                            .inputs = operands,
                            .input_count = count,
                            OAR_ATTRIBUTES(OAR_INT("results", (int64_t)results))};
  const oar_op_names names = {joined(reader, callee->prefix, "recompute")};
  oar_value *const *outputs = oar_build_named(reader->b, &spec, &names);
  if (outputs) memcpy(values, outputs, results * sizeof(oar_value *));
}

// Each turn has scratch memory of its own, so that a long `repeat` keeps only what it builds.
static void build_turn(oar_reader *reader, const frame *in, const node *op,
                       const Oarlock__Function *function, int turn, oar_value **values) {
  const Oarlock__Op *call = op->message;
  const oar_source_info blamed = reader->b->program->location;
  oar_arena own = {0}, *outer = reader->scratch;
  reader->scratch = &own;
  oar_phrase suffix = call->has_repeat ? oar_phrasef(".%d.", turn) : oar_phrasef(".");
  frame callee = callee_of(reader, in, op, function, suffix.text);
  if (oar_reader_ok(reader) && call->recompute) inline_recomputed(reader, op, &callee, values);
  if (oar_reader_ok(reader) && !call->recompute) inline_once(reader, &callee, values);
  outer->failed |= own.failed;
  reader->scratch = outer;
  reader->b->program->location = blamed;
  oar_arena_free(&own);
}

static void build_call(oar_reader *reader, const frame *in, const node *op,
                       const Oarlock__Function *function, oar_value **values) {
  const Oarlock__Op *call = op->message;
  oar_graph *graph = reader->b->graph;
  size_t first_op = graph->ops.count;
  check_call(reader, in, call, function);
  int turns = call->has_repeat ? call->repeat : 1;
  for (int turn = 0; turn < turns && oar_reader_ok(reader); turn++) {
    build_turn(reader, in, op, function, turn, values);
  }
  for (size_t i = 0; i < call->n_output && oar_reader_ok(reader); i++) {
    if (!*call->output[i]) continue;
    oar_name_value(reader->b, joined(reader, in->prefix, call->output[i]), values[i]);
    // What the call computes goes by the caller's name for it, in listings and messages.
    const oar_op *source = values[i]->op;
    if (oar_reader_ok(reader) && source->index >= first_op && !source->state) {
      oar_graph_prefer_last_name(graph);
    }
  }
}

static void check_type(oar_reader *reader, const char *type) {
  const oar_op_registry *registry = reader->b->graph->registry;
  if (!type || registry->find(type)) return;
  oar_phrase nearest =
      nearest_function(reader, type);  // If none, the builder knows the nearest op.
  if (*nearest.text) oar_fail(reader->b, "unknown op type \"%s\"%s", type, nearest.text);
}

static void build_node(oar_reader *reader, const frame *in, const node *op) {
  const Oarlock__Op *message = op->message;
  const Oarlock__Function *function =
      message->type ? oar_hash_table_get(&reader->functions, message->type) : NULL;
  blame(reader, in, op);
  oar_value **values =
      OAR_NEW(reader->scratch, oar_value *, message->n_input + (function ? function->n_output : 0));
  for (size_t i = 0; i < message->n_input && oar_reader_ok(reader); i++) {
    if (*message->input[i]) values[i] = resolve(reader, in, message->input[i]);
  }
  if (!oar_reader_ok(reader)) return;
  if (function) {
    build_call(reader, in, op, function, values);
  } else {
    check_type(reader, message->type);
    build_op(reader, in, op, values);
  }
}

// ---- Order ----

// The op that assigns a name, or within which it is made, as "fc" makes "fc.weight".
static node *producer_of(oar_reader *reader, const frame *in, const char *name) {
  node *producer = oar_hash_table_get(&in->producers, name);
  if (producer || lookup(reader, in, name)) return producer;
  for (size_t length = strlen(name); !producer && length-- > 0;) {
    if (name[length] == '.') producer = oar_hash_table_find(&in->nodes_by_name, name, length);
  }
  return producer;
}

// The next op that must be built before this one, or NULL.
static node *next_dependency(oar_reader *reader, const frame *in, node *op) {
  const Oarlock__Op *message = op->message;
  while (op->next_read <= op->reads.count) {
    size_t i = op->next_read++;
    node *other = NULL;
    if (i < op->reads.count) other = producer_of(reader, in, op->reads.items[i]);
    if (i == op->reads.count && message->reuse && message->name) {
      other = oar_hash_table_get(&in->nodes_by_name, message->name);
    }
    if (other && other->progress != BUILT) return other;
  }
  return NULL;
}

static void report_cycle(oar_reader *reader, const frame *in, const node *first, const node *last) {
  oar_phrase path = oar_phrasef("%s", first->name);
  for (const node *op = last; op != first; op = op->awaited_by) {
    path = oar_phrasef("%s -> %s", path.text, op->name);
  }
  blame(reader, in, first);
  oar_fail(reader->b, "depends on itself, through the cycle %s -> %s", path.text, first->name);
}

// Depth first, without recursion, as a chain of ops may be long.
static void build_with_dependencies(oar_reader *reader, const frame *in, node *op) {
  while (op && op->progress != BUILT && oar_reader_ok(reader)) {
    op->progress = STARTED;
    node *other = next_dependency(reader, in, op);
    if (!other) {
      build_node(reader, in, op);
      op->progress = BUILT;
      op = op->awaited_by;
    } else if (other->progress == STARTED) {
      report_cycle(reader, in, other, op);
    } else {
      other->awaited_by = op;
      op = other;
    }
  }
}

static void claim(oar_reader *reader, oar_hash_table *table, const char *name, const node *op,
                  const char *verb) {
  const node *other = oar_hash_table_get(table, name);
  if (!other) {
    oar_hash_table_put(reader->scratch, table, name, op);
    return;
  }
  int line = oar_document_line(&reader->document, other->message);
  oar_fail(reader->b, "%s \"%s\", as does %s", verb, name,
           line ? oar_phrasef("the op on line %d", line).text : "an earlier op");
}

static void index_node(oar_reader *reader, frame *in, node *op, size_t position) {
  const Oarlock__Op *message = op->message;
  op->name = message->name && !message->reuse ? message->name : oar_first_output(message);
  if (!op->name) {
    op->name =
        oar_arena_printf(reader->scratch, "%s_%zu", message->type ? message->type : "op", position);
  }
  if (!oar_reader_ok(reader)) return;
  blame(reader, in, op);
  for (size_t i = 0; i < message->n_output; i++) {
    if (*message->output[i]) claim(reader, &in->producers, message->output[i], op, "writes");
  }
  claim(reader, &in->nodes_by_name, op->name, op, "without `reuse`, has the name");
}

static void build_frame(oar_reader *reader, frame *in, Oarlock__Op *const *ops, size_t count) {
  node *nodes = OAR_NEW(reader->scratch, node, count);
  for (size_t i = 0; i < count && oar_reader_ok(reader); i++) {
    nodes[i].message = ops[i];
    nodes[i].reads = oar_reader_reads(reader, ops[i]);
    index_node(reader, in, &nodes[i], i);
  }
  for (size_t i = 0; i < count && oar_reader_ok(reader); i++) {
    build_with_dependencies(reader, in, &nodes[i]);
  }
}

static void index_function(oar_reader *reader, const Oarlock__Function *function) {
  oar_builder *b = reader->b;
  oar_reader_set_location(reader, function, "function", function->name);
  if (!oar_require_name(b, function->name)) return;
  if (oar_hash_table_get(&reader->functions, function->name)) oar_fail(b, "is defined twice");
  for (size_t i = 0; i < function->n_attr; i++) {
    if (function->attr[i]->ref) oar_fail(b, "an attribute's default cannot be a ref");
  }
  oar_hash_table_put(reader->scratch, &reader->functions, function->name, function);
}

void oar_reader_build_ops(oar_reader *reader) {
  const Oarlock__Program *model = reader->document.program;
  for (size_t i = 0; i < model->n_function; i++) index_function(reader, model->function[i]);
  oar_reader_check_size(reader);
  frame top = {.prefix = "", .parameter_prefix = ""};
  build_frame(reader, &top, model->op, model->n_op);
  for (size_t i = 0; i < model->n_alias && oar_reader_ok(reader); i++) {
    const Oarlock__Alias *alias = model->alias[i];
    oar_reader_set_location(reader, alias, "alias", alias->name);
    oar_name_value(reader->b, alias->name, resolve(reader, &top, alias->value ? alias->value : ""));
  }
}
