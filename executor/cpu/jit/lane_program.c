// Builds lane programs, with value numbering. That shares constants, and lets functions of one
// argument share their common parts.
#include "executor/cpu/jit/lane_program.h"

typedef struct {
  oar_lane_op op;
  int index;
} numbered_op;

int oar_add_lane_op(oar_lane_program *program, oar_lane_op op) {
  const numbered_op *equal = oar_hash_table_find(&program->numbering, &op, sizeof op);
  if (equal) return equal->index;
  const numbered_op added = {.op = op, .index = (int)program->ops.count};
  const numbered_op *kept = oar_arena_copy(program->arena, &added, 1, sizeof added);
  if (!kept || !OAR_PUSH(program->arena, program->ops, op)) return 0;
  oar_hash_table_insert(program->arena, &program->numbering, &kept->op, sizeof op, kept);
  return added.index;
}

static uint32_t add_stream(oar_lane_program *program, oar_stream stream) {
  OAR_PUSH(program->arena, program->streams, stream);
  return (uint32_t)program->streams.count - 1;
}

int oar_add_lane_load(oar_lane_program *program, oar_stream stream) {
  const oar_lane_op load = {.opcode = OAR_LANE_LOAD, .immediate = add_stream(program, stream)};
  return oar_add_lane_op(program, load);
}

void oar_add_lane_store(oar_lane_program *program, oar_stream stream, int value) {
  oar_add_lane_op(program, (oar_lane_op){.opcode = OAR_LANE_STORE,
                                         .immediate = add_stream(program, stream),
                                         .argument_count = 1,
                                         .arguments = {value}});
}
