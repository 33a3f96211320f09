// Builds the prefixes of call frames, and resolves local names in them.
#include "framework/model_file/frame.h"

#include <string.h>

#include "base/suggest.h"

oar_frame oar_frame_of_callee(oar_model_reader *reader, const oar_frame *caller,
                              const oar_local_op *op, const Oarlock__Function *function,
                              const char *suffix) {
  const Oarlock__Op *call = op->message;
  const char *parameter_owner = call->name ? call->name : op->name;
  return (oar_frame){
      .caller = caller,
      .function = function,
      .call = call,
      .depth = caller->depth + 1,
      .prefix = oar_arena_printf(reader->scratch, "%s%s%s", caller->prefix, op->name, suffix),
      .parameter_prefix = oar_arena_printf(reader->scratch, "%s%s%s", caller->parameter_prefix,
                                           parameter_owner, suffix),
      .reuse = caller->reuse || call->reuse,
  };
}

const char *oar_prefixed_name(oar_model_reader *reader, const char *prefix, const char *name) {
  const char *result = *prefix ? oar_arena_printf(reader->scratch, "%s%s", prefix, name) : name;
  return result ? result : "";
}

void oar_frame_blame(oar_model_reader *reader, const oar_frame *frame, const oar_local_op *op) {
  oar_model_reader_set_location(reader, op->message, oar_type_in_message(op->message),
                                oar_prefixed_name(reader, frame->prefix, op->name));
}

oar_value *oar_frame_find(oar_model_reader *reader, const oar_frame *frame, const char *name) {
  const oar_hash_table *values = &reader->b->graph->values_by_name;
  oar_value *value = oar_hash_table_get(values, oar_prefixed_name(reader, frame->prefix, name));
  if (!value && frame->reuse) {
    value = oar_hash_table_get(values, oar_prefixed_name(reader, frame->parameter_prefix, name));
  }
  if (value || !frame->function) return value;
  if (frame->is_block) return oar_frame_find(reader, frame->caller, name);

  // Of the program's values, a called function sees only the parameters, by their full names.
  value = oar_hash_table_get(values, name);
  return value && value->op->state ? value : NULL;
}

oar_value *oar_frame_resolve(oar_model_reader *reader, const oar_frame *frame, const char *name) {
  oar_value *value = oar_frame_find(reader, frame, name);
  if (value) return value;
  oar_suggestion suggestion = {.name = name};
  size_t prefix_length = strlen(frame->prefix);
  OAR_EACH (binding, reader->b->graph->names) {
    if (strncmp(binding->name, frame->prefix, prefix_length) != 0) continue;
    oar_suggestion_consider(&suggestion, binding->name + prefix_length);
  }
  return oar_fail(reader->b, "no value is named \"%s\"%s", name,
                  oar_suggestion_phrase(&suggestion).text);
}
