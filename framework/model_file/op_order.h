// Orders the ops of one frame so that each is built after the ops that it reads from. A model file
// may list its ops in any order, and ops that are in a valid order already keep it.
//
// The order is found one op at a time, while the caller builds, because whether a name such as
// "fc.weight" needs an op of the frame depends on which values exist by then.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_OP_ORDER_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_OP_ORDER_H_

#include "framework/model_file/frame.h"

typedef struct oar_order_node oar_order_node;

// An iterator over a frame's ops. Its memory is the reader's scratch memory.
typedef struct {
  oar_model_reader *reader;
  const oar_frame *frame;
  oar_order_node *nodes;  // In the file's order.
  size_t count;
  size_t next_root;          // The first node from which no search has started.
  oar_order_node *top;       // The top of the depth-first search's stack, or NULL.
  oar_hash_table producers;  // The node that writes each local value name.
  oar_hash_table by_name;    // The node that has each local op name.
} oar_op_order;

// Names the ops, and fails if two of them have the same name or write the same value.
oar_op_order oar_op_order_begin(oar_model_reader *reader, const oar_frame *frame,
                                Oarlock__Op *const *ops, size_t count);

// Returns the next op, which the caller must build before it calls this again. Returns NULL after
// the last op or after any error. A cycle is an error.
const oar_local_op *oar_op_order_next(oar_op_order *order);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_OP_ORDER_H_
