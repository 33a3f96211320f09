// Call frames, which give meaning to the local names inside a function.
//
// Functions are inlined, and each name inside one gets a prefix: value "h" of the call "block1"
// becomes "block1.h". A frame holds that prefix, and says which outer values are visible.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_FRAME_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_FRAME_H_

#include "framework/model_file/reader.h"

// One inlined call of a function, or one block. In the top frame, which holds the program's own
// ops, `caller`, `function` and `call` are NULL.
typedef struct oar_frame {
  const struct oar_frame *caller;
  const Oarlock__Function *function;
  const Oarlock__Op *call;  // The op that calls the function, or that takes it as a block.
  int depth;
  // The prefix of the names of values and ops, such as "block1.". It is "" in the top frame.
  const char *prefix;
  const char *parameter_prefix;  // The parameters' prefix. It differs from `prefix` under `reuse`.
  bool reuse;                    // Whether this call or an enclosing one sets `reuse`.
  bool is_block;                 // A block sees its caller's values. A called function does not.
} oar_frame;

// An op of a frame.
typedef struct {
  const Oarlock__Op *message;
  const char *name;  // The op's local name: the message's, or one that was chosen for it.
} oar_local_op;

// Returns the frame in which `op` runs `function`. `suffix` follows the op's name in the prefixes:
// "." for a plain call, ".3." for an iteration of a repeat, or ".body." for a block.
oar_frame oar_frame_of_callee(oar_model_reader *reader, const oar_frame *caller,
                              const oar_local_op *op, const Oarlock__Function *function,
                              const char *suffix);

// Returns a prefix and a name, joined in scratch memory. Returns "" if memory ran out.
const char *oar_prefixed_name(oar_model_reader *reader, const char *prefix, const char *name);

// Blames later errors on an op of the frame.
void oar_frame_blame(oar_model_reader *reader, const oar_frame *frame, const oar_local_op *op);

// Returns the value that a local name means, or NULL if none has been built.
oar_value *oar_frame_find(oar_model_reader *reader, const oar_frame *frame, const char *name);

// Works as oar_frame_find() does, but fails if there is no such value, and suggests the nearest.
oar_value *oar_frame_resolve(oar_model_reader *reader, const oar_frame *frame, const char *name);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_FRAME_H_
