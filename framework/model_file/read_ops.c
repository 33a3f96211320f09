// Builds a model file's ops. A function call is inlined, by building the function's ops in a new
// frame. A function that an op takes as a block is inlined in the same way, while the op traces it.
#include "framework/model_file/read_ops.h"

#include <string.h>

#include "base/suggest.h"
#include "framework/ir/named_op.h"
#include "framework/ir/value_names.h"
#include "framework/model_file/inlined_size.h"
#include "framework/model_file/op_order.h"
#include "framework/model_file/read_attributes.h"
#include "framework/model_file/upgrade.h"

static void build_frame(oar_model_reader *reader, const oar_frame *frame, Oarlock__Op *const *ops,
                        size_t count);

// ---- Functions ----

static void index_function(oar_model_reader *reader, const Oarlock__Function *function) {
  oar_builder *b = reader->b;
  oar_model_reader_set_location(reader, function, "function", function->name);
  if (!oar_require_name(b, function->name)) return;
  if (oar_model_reader_function(reader, function->name))
    oar_fail(b, "the function is defined twice");
  for (size_t i = 0; i < function->n_attr; i++) {
    if (function->attr[i]->ref) oar_fail(b, "an attribute's default cannot be a ref");
  }
  oar_hash_table_put(reader->scratch, &reader->functions, function->name, function);
}

// Returns a suggestion such as `; did you mean "step"?`, or an empty phrase.
static oar_phrase suggest_function(const oar_model_reader *reader, const char *name) {
  const Oarlock__Program *model = reader->document.program;
  oar_suggestion suggestion = {.name = name};
  for (size_t i = 0; i < model->n_function; i++) {
    oar_suggestion_consider(&suggestion, model->function[i]->name);
  }
  return oar_suggestion_phrase(&suggestion);
}

static void check_nesting(oar_builder *b, const oar_frame *caller,
                          const Oarlock__Function *function) {
  for (const oar_frame *outer = caller; outer->function; outer = outer->caller) {
    if (outer->function == function) oar_fail(b, "function \"%s\" calls itself", function->name);
  }
  if (caller->depth >= OAR_MAX_CALL_DEPTH) {
    oar_fail(b, "function calls nest more than %d deep, which is the limit", OAR_MAX_CALL_DEPTH);
  }
}

// Builds the ops of the callee's function. `values` holds the function's inputs on entry, and its
// outputs on return, so it needs room for both.
static void inline_function(oar_model_reader *reader, const oar_frame *callee, oar_value **values) {
  const Oarlock__Function *function = callee->function;
  for (size_t i = 0; i < function->n_input; i++) {
    if (!values[i]) continue;
    const char *name = oar_prefixed_name(reader, callee->prefix, function->input[i]);
    oar_name_value(reader->b, name, values[i]);
  }
  build_frame(reader, callee, function->op, function->n_op);
  oar_model_reader_set_location(reader, function, "function", function->name);
  for (size_t i = 0; i < function->n_output && oar_model_reader_ok(reader); i++) {
    values[i] = oar_frame_resolve(reader, callee, function->output[i]);
  }
}

// ---- Functions as blocks ----

typedef struct {
  oar_block block;  // The block's `user` points to this struct.
  oar_model_reader *reader;
  oar_frame callee;
} function_block;

// The oar_block_builder of a function_block.
static void build_block(oar_builder *b, oar_value *const *arguments, size_t count, void *user) {
  const function_block *self = user;
  const Oarlock__Function *function = self->callee.function;
  if (function->n_input != count) {
    oar_fail(b, "the op passes %zu value%s to function \"%s\", which has %zu input%s", count,
             count == 1 ? "" : "s", function->name, function->n_input,
             function->n_input == 1 ? "" : "s");
  }
  oar_value **values = OAR_NEW(self->reader->scratch, oar_value *, count + function->n_output);
  if (!oar_model_reader_ok(self->reader)) return;
  memcpy(values, arguments, count * sizeof(oar_value *));
  inline_function(self->reader, &self->callee, values);
  for (size_t i = 0; i < function->n_output; i++) oar_output(b, values[i]);
}

// Makes a block from the function that an attribute of `op` names. Returns NULL on failure.
static const oar_block *make_block(oar_model_reader *reader, const oar_frame *frame,
                                   const oar_local_op *op, const oar_attribute *attribute) {
  if (attribute->type != OAR_ATTRIBUTE_STRING) {
    return oar_fail(reader->b, "attribute \"%s\" takes the name of a function", attribute->name);
  }
  const Oarlock__Function *function = oar_model_reader_function(reader, attribute->s);
  if (!function) {
    return oar_fail(reader->b, "no function is named \"%s\"%s", attribute->s,
                    suggest_function(reader, attribute->s).text);
  }
  check_nesting(reader->b, frame, function);
  oar_require_function_attributes(reader, op->message, function);
  function_block *self = OAR_NEW(reader->scratch, function_block, 1);
  if (!self) return NULL;
  oar_phrase suffix = oar_phrasef(".%s.", attribute->name);
  *self = (function_block){
      .block = {.build = build_block, .user = self},
      .reader = reader,
      .callee = oar_frame_of_callee(reader, frame, op, function, suffix.text),
  };
  self->callee.is_block = true;
  return &self->block;
}

static bool is_declared_by_a_block(const oar_attribute *attributes, size_t count,
                                   const char *name) {
  for (size_t i = 0; i < count; i++) {
    if (attributes[i].type != OAR_ATTRIBUTE_BLOCK) continue;
    const function_block *block = attributes[i].block->user;
    const Oarlock__Function *function = block->callee.function;
    if (oar_attribute_named(function->attr, function->n_attr, name)) return true;
  }
  return false;
}

// Replaces the function names among an op's attributes by blocks. Removes the attributes that are
// meant for those functions, not for the op itself. Returns how many attributes remain.
static size_t resolve_blocks(oar_model_reader *reader, const oar_frame *frame,
                             const oar_local_op *op, oar_attribute *attributes, size_t count) {
  const oar_op_def *def = oar_model_reader_op_def(reader, op->message);
  if (!def || !def->trace_blocks) return count;
  for (size_t i = 0; i < count && oar_model_reader_ok(reader); i++) {
    int index = oar_attribute_index(def, attributes[i].name);
    if (index < 0 || def->attributes[index].value.type != OAR_ATTRIBUTE_BLOCK) continue;
    const oar_block *block = make_block(reader, frame, op, &attributes[i]);
    attributes[i] = (oar_attribute)OAR_BLOCK(attributes[i].name, block);
  }
  for (size_t i = count; oar_model_reader_ok(reader) && i-- > 0;) {
    const char *name = attributes[i].name;
    if (oar_attribute_index(def, name) < 0 && is_declared_by_a_block(attributes, count, name)) {
      attributes[i] = attributes[--count];
    }
  }
  return count;
}

// ---- Ops ----

// If an unknown type looks like a misspelt function, fails with that suggestion. Otherwise the
// builder reports it, and suggests the nearest op type.
static void check_for_misspelt_function(oar_model_reader *reader, const Oarlock__Op *message) {
  if (!message->type || oar_model_reader_op_def(reader, message)) return;
  oar_phrase nearest = suggest_function(reader, message->type);
  if (*nearest.text) oar_fail(reader->b, "unknown op type \"%s\"%s", message->type, nearest.text);
}

// Returns the op's attributes, upgraded and with blocks resolved, and stores their count.
static const oar_attribute *read_op_attributes(oar_model_reader *reader, const oar_frame *frame,
                                               const oar_local_op *op, const oar_value *first_input,
                                               size_t *count) {
  const Oarlock__Op *message = op->message;
  size_t capacity = message->n_attr + OAR_MAX_ATTRIBUTES;  // An upgrade may add attributes.
  oar_attribute *attributes = OAR_NEW(reader->scratch, oar_attribute, capacity);
  if (!oar_model_reader_ok(reader)) return NULL;
  for (size_t i = 0; i < message->n_attr; i++) {
    attributes[i] = oar_read_attribute(reader, frame, message->attr[i]);
  }
  size_t upgraded_count =
      oar_upgrade_attributes(reader, message, first_input, attributes, message->n_attr, capacity);
  *count = resolve_blocks(reader, frame, op, attributes, upgraded_count);
  return attributes;
}

static oar_op_names full_names(oar_model_reader *reader, const oar_frame *frame,
                               const oar_local_op *op) {
  const Oarlock__Op *message = op->message;
  const char **outputs = OAR_NEW(reader->scratch, const char *, message->n_output);
  for (size_t i = 0; outputs && i < message->n_output; i++) {
    const char *output = message->output[i];
    if (*output) outputs[i] = oar_prefixed_name(reader, frame->prefix, output);
  }
  const char *parameter_owner = message->name ? message->name : op->name;
  return (oar_op_names){
      .name = oar_prefixed_name(reader, frame->prefix, op->name),
      .parameter_prefix = oar_prefixed_name(reader, frame->parameter_prefix, parameter_owner),
      .output_names = outputs,
      .output_name_count = message->n_output,
      .random_stream = message->has_site ? &message->site : NULL,
  };
}

// Builds an op that is not a function call.
static void build_plain_op(oar_model_reader *reader, const oar_frame *frame, const oar_local_op *op,
                           oar_value **inputs) {
  const Oarlock__Op *message = op->message;
  check_for_misspelt_function(reader, message);
  if (message->has_repeat) oar_fail(reader->b, "only a function call can repeat");
  if (message->recompute) oar_fail(reader->b, "only a function call can be recomputed");
  oar_op_spec spec = {
      .type = message->type,
      .inputs = inputs,
      .input_count = message->n_input,
      .reuse = frame->reuse || message->reuse,
  };
  const oar_value *first_input = message->n_input ? inputs[0] : NULL;
  spec.attributes = read_op_attributes(reader, frame, op, first_input, &spec.attribute_count);
  const oar_op_names names = full_names(reader, frame, op);
  if (oar_model_reader_ok(reader)) oar_build_named(reader->b, &spec, &names);
}

// ---- Calls ----

static void check_call(oar_model_reader *reader, const oar_frame *frame, const Oarlock__Op *call,
                       const Oarlock__Function *function) {
  oar_builder *b = reader->b;
  check_nesting(b, frame, function);
  if (call->n_input != function->n_input || call->n_output > function->n_output) {
    oar_fail(b, "the call has %zu inputs and %zu outputs, but the function has %zu and %zu",
             call->n_input, call->n_output, function->n_input, function->n_output);
  }
  if (call->has_repeat && call->repeat < 1) oar_fail(b, "repeat must be at least 1");
  if (call->has_repeat && function->n_output > function->n_input) {
    oar_fail(b, "cannot repeat a function with more outputs than inputs");
  }
  oar_check_call_attributes(reader, call, function);
  oar_require_function_attributes(reader, call, function);
}

// Works as inline_function() does, and then passes the outputs through a `recompute` op whose
// sources are the call's inputs.
static void inline_recomputed(oar_model_reader *reader, const oar_local_op *op,
                              const oar_frame *callee, oar_value **values) {
  const Oarlock__Function *function = callee->function;
  size_t result_count = function->n_output;
  oar_value **operands = OAR_NEW(reader->scratch, oar_value *, result_count + function->n_input);
  if (!oar_model_reader_ok(reader)) return;
  // The sources go after the results, but must be saved before inlining overwrites them.
  size_t operand_count = result_count;
  for (size_t i = 0; i < function->n_input; i++) {
    if (values[i]) operands[operand_count++] = values[i];
  }
  inline_function(reader, callee, values);
  if (!oar_model_reader_ok(reader) || !result_count) return;
  memcpy(operands, values, result_count * sizeof(oar_value *));

  oar_frame_blame(reader, callee->caller, op);
  const oar_op_spec spec = {
      .type = "recompute",
      .inputs = operands,
      .input_count = operand_count,
      OAR_ATTRIBUTES(OAR_INT("results", (int64_t)result_count)),
  };
  const oar_op_names names = {.name = oar_prefixed_name(reader, callee->prefix, "recompute")};
  oar_value *const *outputs = oar_build_named(reader->b, &spec, &names);
  if (outputs) memcpy(values, outputs, result_count * sizeof(oar_value *));
}

// Inlines one iteration of a call. Each has its own scratch arena, so that a long `repeat` uses no
// more memory than the ops that it builds.
static void build_iteration(oar_model_reader *reader, const oar_frame *frame,
                            const oar_local_op *op, const Oarlock__Function *function,
                            int iteration, oar_value **values) {
  const Oarlock__Op *call = op->message;
  const oar_source_info outer_location = reader->b->program->location;
  oar_arena *outer_scratch = reader->scratch;
  oar_arena scratch = {0};
  reader->scratch = &scratch;

  oar_phrase suffix = call->has_repeat ? oar_phrasef(".%d.", iteration) : oar_phrasef(".");
  const oar_frame callee = oar_frame_of_callee(reader, frame, op, function, suffix.text);
  if (oar_model_reader_ok(reader)) {
    if (call->recompute) {
      inline_recomputed(reader, op, &callee, values);
    } else {
      inline_function(reader, &callee, values);
    }
  }

  if (scratch.failed) outer_scratch->failed = true;
  reader->scratch = outer_scratch;
  reader->b->program->location = outer_location;  // The current one points into `scratch`.
  oar_arena_free(&scratch);
}

static void build_call(oar_model_reader *reader, const oar_frame *frame, const oar_local_op *op,
                       const Oarlock__Function *function, oar_value **values) {
  const Oarlock__Op *call = op->message;
  oar_graph *graph = reader->b->graph;
  size_t first_op = graph->ops.count;
  check_call(reader, frame, call, function);

  // Each iteration's outputs replace the leading inputs in `values`, and so feed the next.
  int iterations = call->has_repeat ? call->repeat : 1;
  for (int i = 0; i < iterations && oar_model_reader_ok(reader); i++) {
    build_iteration(reader, frame, op, function, i, values);
  }

  for (size_t i = 0; i < call->n_output && oar_model_reader_ok(reader); i++) {
    if (!*call->output[i]) continue;
    oar_name_value(reader->b, oar_prefixed_name(reader, frame->prefix, call->output[i]), values[i]);
    // In listings and messages, a value that the call computed goes by the caller's name for it.
    const oar_op *producer = values[i]->op;
    if (oar_model_reader_ok(reader) && producer->index >= first_op && !producer->state) {
      oar_graph_prefer_last_name(graph);
    }
  }
}

// ---- Frames ----

static void build_op_or_call(oar_model_reader *reader, const oar_frame *frame,
                             const oar_local_op *op) {
  const Oarlock__Op *message = op->message;
  const Oarlock__Function *function = oar_model_reader_function(reader, message->type);
  oar_frame_blame(reader, frame, op);
  size_t capacity = message->n_input + (function ? function->n_output : 0);
  oar_value **values = OAR_NEW(reader->scratch, oar_value *, capacity);
  for (size_t i = 0; i < message->n_input && oar_model_reader_ok(reader); i++) {
    if (*message->input[i]) values[i] = oar_frame_resolve(reader, frame, message->input[i]);
  }
  if (!oar_model_reader_ok(reader)) return;
  if (function) {
    build_call(reader, frame, op, function, values);
  } else {
    build_plain_op(reader, frame, op, values);
  }
}

static void build_frame(oar_model_reader *reader, const oar_frame *frame, Oarlock__Op *const *ops,
                        size_t count) {
  oar_op_order order = oar_op_order_begin(reader, frame, ops, count);
  for (const oar_local_op *op = oar_op_order_next(&order); op; op = oar_op_order_next(&order)) {
    build_op_or_call(reader, frame, op);
  }
}

void oar_model_reader_build_ops(oar_model_reader *reader) {
  const Oarlock__Program *model = reader->document.program;
  for (size_t i = 0; i < model->n_function; i++) index_function(reader, model->function[i]);
  oar_model_reader_check_size(reader);
  const oar_frame top = {.prefix = "", .parameter_prefix = ""};
  build_frame(reader, &top, model->op, model->n_op);
  for (size_t i = 0; i < model->n_alias && oar_model_reader_ok(reader); i++) {
    const Oarlock__Alias *alias = model->alias[i];
    oar_model_reader_set_location(reader, alias, "alias", alias->name);
    oar_value *value = oar_frame_resolve(reader, &top, alias->value ? alias->value : "");
    oar_name_value(reader->b, alias->name, value);
  }
}
