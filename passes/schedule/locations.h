// Where bufferization has put each value of a graph or of a loop's body. A value's location is a
// strided view of a buffer. The functions here give a value in the form that a consumer needs, and
// add a copy node if its location is not in that form.
#ifndef OARLOCK_PASSES_SCHEDULE_LOCATIONS_H_
#define OARLOCK_PASSES_SCHEDULE_LOCATIONS_H_

#include "passes/graph/target.h"
#include "passes/schedule/dataflow.h"

// The last use of a value that is read after all the ops, as a result or by an update.
#define OAR_USED_AT_THE_END SIZE_MAX

// How a scatter may write a state. See indexing_nodes.h.
typedef enum { OAR_WRITES_NO_STATE, OAR_WRITES_STATE_EARLY, OAR_WRITES_STATE_LATE } oar_state_write;

typedef struct {
  const oar_op *op;
  oar_operand operands[3];
} oar_late_write;

typedef struct {
  oar_dataflow *flow;
  const oar_target *target;

  // These three tables are indexed by value id.
  oar_operand *locations;
  size_t *use_counts;  // How often the value is an input or a result.
  size_t *last_uses;   // The index of the last op that reads the value.

  oar_hash_table states;          // Each state's buffer, by name. Several ops may read one state.
  oar_state_write *state_writes;  // By op index. It is NULL in a loop's body.
  OAR_LIST(oar_late_write) late_writes;
  // The index of the latest node that communicates, or 0 before the first.
  size_t last_all_reduce;
} oar_bufferizer;

static inline bool oar_bufferizer_failed(const oar_bufferizer *self) {
  return self->flow->scratch->failed;
}

// A dense view of all of a buffer. A NULL buffer, after memory has run out, gives a NULL operand.
oar_operand oar_whole_buffer(oar_buffer *buffer);

// Records where a value lies. Its buffer is then in use for as long as the value is.
void oar_set_location(oar_bufferizer *self, const oar_value *value, oar_operand location);

// Gives one of the outputs of a node's op a temporary, which becomes that value's location.
void oar_locate_output(oar_bufferizer *self, oar_node *node, size_t index);

// Adds a node that runs `op` as a kernel by itself, with an operand for each of the op's inputs.
// Each of its outputs gets a temporary.
oar_node *oar_add_standalone(oar_bufferizer *self, const oar_op *op, const oar_operand *operands);

// Copies a value to a new, dense temporary. The value's own location does not change.
oar_operand oar_add_copy(oar_bufferizer *self, const oar_value *value);

// The value as a whole, dense buffer. It is copied unless its location is one already.
oar_operand oar_dense_location(oar_bufferizer *self, const oar_value *value);

// ---- Working in place ---------------------------------------------------------------------------

// Whether `op` may write over one of its inputs. That must be all of a temporary, or of a carried
// value, that no later op and no other input of this op reads.
bool oar_is_overwritable(const oar_bufferizer *self, const oar_value *input, const oar_op *op);

// The input as a dense buffer that `op` may write over. It is copied unless it is one already.
oar_operand oar_overwritable_location(oar_bufferizer *self, const oar_value *input,
                                      const oar_op *op);

// Makes one of a node's outputs lie over one of its operands, and makes the node wait for the other
// readers of that operand.
void oar_overwrite(const oar_bufferizer *self, oar_node *node, size_t operand, size_t output);

// The buffer whose memory `buffer` takes over, through any number of writes in place.
static inline oar_dataflow_buffer *oar_root_of(const oar_buffer *buffer) {
  return oar_dataflow_buffer_of((oar_buffer *)oar_canonical_buffer(buffer));
}

static inline bool oar_lies_in_state(const oar_buffer *buffer) {
  return oar_canonical_buffer(buffer)->role == OAR_BUFFER_STATE;
}

// Whether nothing has decided yet where a buffer's root lies, so that it may become an alias. The
// buffer is then computed straight into that storage.
bool oar_is_relocatable(const oar_buffer *buffer);

#endif  // OARLOCK_PASSES_SCHEDULE_LOCATIONS_H_
