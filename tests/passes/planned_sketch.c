// Plans one step of a sketch, with the verifiers on.
#include "tests/passes/planned_sketch.h"

#include "passes/program/complete_graph.h"

const oar_target fusing_target = {.optimize = true,
                                  .fusion = {.matmul_epilogues = true,
                                             .max_epilogue_reduction = 1024,
                                             .max_reduced_row = 16384,
                                             .reduces_slabs = true,
                                             .reuses_inputs = true}};

planned_sketch plan_sketch(const char *text, run_mode mode, oar_target target) {
  sketch *s = sketch_of(text);
  const oar_fetch fetch = {.name = "y"};
  const oar_call call = {.training = mode == TRAINING,
                         .feeds = s->feeds.items,
                         .feed_count = s->feeds.count,
                         .fetches = &fetch,
                         .fetch_count = 1,
                         .all_updates = true};
  planned_sketch planned = {.s = s};
  assert_ok(oar_complete_graph(s->program, true, &s->arena, &planned.complete));
  assert_ok(oar_plan_create(planned.complete, &call, &target, true, &planned.plan));
  return planned;
}

void planned_sketch_free(planned_sketch planned) {
  oar_plan_free(planned.plan);
  oar_graph_free(planned.complete);
  sketch_free(planned.s);
}
