// The buffers at a loop's boundary: what its node reads and writes, and how the arguments and the
// results of its body lie in those.
#ifndef OARLOCK_PASSES_SCHEDULE_LOOP_BUFFERS_H_
#define OARLOCK_PASSES_SCHEDULE_LOOP_BUFFERS_H_

#include "passes/schedule/locations.h"

// Adds the node of a `loop` op to the graph that holds the op. Returns NULL if memory ran out.
oar_node *oar_add_loop_node(oar_bufferizer *self, const oar_op *op);

// These two come before and after the ops of a body, which `body` bufferizes. They fill in the
// carries and the rows of `loop`, the kernel of `node`. Where a carry's `current` and `next` lie is
// left to carries.h.
void oar_locate_loop_arguments(oar_bufferizer *body, const oar_node *node, oar_loop_kernel *loop);
void oar_locate_loop_results(oar_bufferizer *body, const oar_node *node, oar_loop_kernel *loop);

#endif  // OARLOCK_PASSES_SCHEDULE_LOOP_BUFFERS_H_
