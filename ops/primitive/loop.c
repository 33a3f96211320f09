// Reads and builds `loop` ops. loop_ops.c has their definition.
#include "ops/primitive/loop.h"

#include "framework/ir/emit.h"
#include "ops/primitive/schema.h"

oar_loop oar_loop_of(const oar_op *op) {
  oar_value *const *operands = op->inputs + OAR_LOOP_OPERANDS;
  size_t operand_count = op->input_count - OAR_LOOP_OPERANDS;
  size_t carried = (size_t)op->attributes[OAR_LOOP_ATTRIBUTE_CARRIED].i;
  size_t varying = carried + (size_t)op->attributes[OAR_LOOP_ATTRIBUTE_SCANNED].i;
  return (oar_loop){
      .length = op->attributes[OAR_LOOP_ATTRIBUTE_LENGTH].i,
      .count = op->inputs[OAR_LOOP_COUNT],
      .reverse = op->attributes[OAR_LOOP_ATTRIBUTE_REVERSE].b,
      .stops_early = op->attributes[OAR_LOOP_ATTRIBUTE_STOPS_EARLY].b,
      .carried = {.items = operands, .count = carried},
      .scanned = {.items = operands + carried, .count = varying - carried},
      .invariants = {.items = operands + varying, .count = operand_count - varying},
      .has_residuals = op->attributes[OAR_LOOP_ATTRIBUTE_HAS_RESIDUALS].b,
      .replays = op->attributes[OAR_LOOP_ATTRIBUTE_REPLAYS].b,
  };
}

bool oar_is_or_holds(const oar_op *op, bool (*matches)(const oar_op *op)) {
  if (matches(op)) return true;
  if (!oar_is_loop(op)) return false;
  OAR_EACH (part, oar_loop_body(op)->ops) {
    if (oar_is_or_holds(*part, matches)) return true;
  }
  return false;
}

bool oar_holds_loop(const oar_op *op) {
  if (!oar_is_loop(op)) return false;
  OAR_EACH (part, oar_loop_body(op)->ops) {
    if (oar_is_loop(*part)) return true;
  }
  return false;
}

bool oar_marks_iteration(const oar_op *op) {
  // A user's op may have the same name, but not the same kind.
  return op->def->kind == OAR_KIND_KEEP && strcmp(op->def->type, "mark_iteration") == 0;
}

oar_value *const *oar_emit_loop(oar_builder *b, const oar_loop *loop, oar_block_builder *build,
                                void *user) {
  oar_arena *arena = &b->graph->arena;
  oar_value_list inputs = {0};
  OAR_PUSH(arena, inputs, loop->count);
  oar_append_values(b, &inputs, loop->carried);
  oar_append_values(b, &inputs, loop->scanned);
  oar_append_values(b, &inputs, loop->invariants);
  // A variadic port needs a value, so a loop with no operands gets one that it does not read.
  if (inputs.count == OAR_LOOP_OPERANDS) OAR_PUSH(arena, inputs, oar_int64(b, 0));

  const oar_block body = {.build = build, .user = user};
  OAR_EMIT(b, "loop", .inputs = inputs.items, .input_count = inputs.count,
           OAR_ATTRIBUTES(
               OAR_BLOCK("body", &body), OAR_INT("length", loop->length),
               OAR_INT("carried", (int64_t)loop->carried.count),
               OAR_INT("scanned", (int64_t)loop->scanned.count), OAR_FLAG("reverse", loop->reverse),
               OAR_FLAG("stops_early", loop->stops_early),
               OAR_FLAG("has_residuals", loop->has_residuals), OAR_FLAG("replays", loop->replays)));
  return oar_builder_ok(b) ? b->last_outputs : NULL;
}
