// What the passes hand to a device: kernels over buffers, in waves.
//
// Most kernels are a body: straight-line code that is run for every element of a [rows, columns]
// domain, perhaps starting from a matrix product. Views leave no kernel, only strides.
#ifndef OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_
#define OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_

#include "ops/primitive/scalar_maps.h"
#include "ops/primitive/view.h"

// No kernel reduces a longer row, so that a device may keep whole rows close at hand.
enum { OAR_LONGEST_REDUCED_ROW = 16384 };

typedef enum {
  OAR_BUFFER_TEMPORARY,  // In the plan's arena. One kernel writes it.
  OAR_BUFFER_FEED,
  OAR_BUFFER_STATE,
  OAR_BUFFER_CONSTANT,
} oar_buffer_role;

// Buffers start at multiples of this many bytes.
enum { OAR_BUFFER_ALIGNMENT = 256 };

typedef struct oar_buffer {
  oar_buffer_role role;
  const oar_value *value;  // Gives the type, and the input's name, the state or the constant.
  size_t bytes;
  size_t id;                     // Its place in the schedule's list.
  size_t first_wave, last_wave;  // A result lasts beyond the last wave.

  // A temporary may be a part of an all-reduce's bucket, which then lives as long as it does.
  struct oar_buffer *bucket;
  size_t place_in_bucket;

  // The executor binds these.
  size_t offset;  // Of a temporary, in the arena.
  size_t feed;    // Which of the call's feeds it is.
  void *state;    // The device's address of a state.
} oar_buffer;

// Element i of a value, in row-major order, lies at oar_view_locate(&view, i) in the buffer.
typedef struct {
  oar_buffer *buffer;
  oar_view view;
} oar_operand;

// An instruction has a value for each element, whose index is row * columns + column, or, if it is
// `per_row`, for each row, whose index is the row. Its arguments are per_row if it is, except as
// noted. Only loads, stores, casts and checks see half types.
typedef enum {
  OAR_DO_LOAD,           // From `operand`, whose view is coalesced.
  OAR_DO_MATMUL,         // The kernel's matrix product.
  OAR_DO_ARANGE,         // start + index * step, wrapping.
  OAR_DO_RANDOM_BITS,    // Word start + index of a stream. Its arguments are loads of one element.
  OAR_DO_MAP,            // `map` of the arguments. The last one's type is the map's T.
  OAR_DO_CAST,           // Never between equal types. A half type only meets float32.
  OAR_DO_REDUCE_ROW,     // per_row: folds its argument, which is not, with `map`.
  OAR_DO_BROADCAST_ROW,  // Repeats its argument, which is per_row, along the row.
  // These have no value.
  OAR_DO_CHECK,          // Faults `op` with the first argument where the second is false.
  OAR_DO_STORE,          // To `operand`, which is dense.
  OAR_DO_REDUCE_COLUMN,  // Folds each column with `map`, and stores the results likewise.
} oar_opcode;

typedef struct {
  oar_opcode opcode;
  oar_dtype dtype;
  bool per_row;
  oar_map map;
  int argument_count;
  int arguments[3];  // Earlier instructions.
  oar_operand operand;
  int64_t start, step;
  const oar_op *op;  // What it comes from. NULL for a plain copy.
} oar_instruction;

typedef OAR_LIST(oar_instruction) oar_instruction_list;

// The bool at `offset` in a buffer must be `truth`, and the rest of the list hold too.
typedef struct oar_predicate {
  oar_buffer *buffer;
  int64_t offset;
  bool truth;
  const struct oar_predicate *next;
} oar_predicate;

typedef struct {
  // Only then does anything need what it writes. NULL for always.
  const oar_predicate *conditions;

  // If the body is empty, the kernel is this op by itself, on dense buffers.
  const oar_op *op;
  oar_buffer **inputs, **outputs;  // NULL where the op's input is.

  // Of an all_reduce op, whose inputs and outputs lie in it: the whole is summed over the replicas,
  // in place. Its last element is first set to whether this replica has failed, so that afterwards
  // all know whether any has. Every replica runs the same buckets in the same order, and one of
  // them follows whatever can fail on some replicas only.
  oar_buffer *bucket;

  // Every load of a state comes before the body stores to it, and is of the same element.
  oar_instruction_list body;
  int64_t rows, columns;  // Neither is 0.
  bool reduces_rows;      // Only then is anything per_row.
  bool reduces_columns;   // Never both.

  // [batch..., M, K] times [batch..., K, N] gives [rows, columns], and K is not 0. Each matrix has
  // stride 1 on one axis, and on the other a stride that is at least as long as the first.
  bool multiplies;
  oar_operand left, right;

  // It writes state, so it must not run once the step has failed. Every kernel that can fail is
  // in an earlier wave.
  bool commits;
} oar_kernel;

// Kernels that may run at the same time. Of several faults, a step reports the one in the earliest
// wave, then of the op with the lowest index, then at the lowest position.
typedef struct {
  oar_kernel *kernels;
  size_t count;
} oar_wave;

// It all lives in the graph's arena.
typedef struct {
  oar_graph *graph;
  OAR_LIST(oar_buffer *) buffers;
  OAR_LIST(oar_wave) waves;
  OAR_LIST(oar_buffer *) results;  // Temporaries, one for each of the graph's.
} oar_schedule;

// How a device wants its work cut up.
typedef struct {
  bool reference;  // Every op but `update` is a kernel by itself, for its reference kernel to run.
  bool optimize;   // Simplify, fuse and share buffers. If not, a body or a wave holds one op.
  bool epilogues;  // If not, a product is only stored, and has its wave to itself.
  bool half_factors;  // A product may read half types. Its result is float32 all the same.
  bool skips;     // It can leave out a kernel whose conditions do not hold. If not, none has any.
  bool overlaps;  // Later waves can run during an all-reduce, if they do not read its sums.
  int parts;      // A sum over all of a batch's pixels is cut into at most so many.
} oar_target;

// `graph` has been through the passes. Otherwise than for `reference`, the ops left by themselves
// are those whose kinds follow OAR_KIND_KEEP, and their tensors may be empty.
oar_error *oar_schedule_graph(oar_graph *graph, const oar_target *target, oar_schedule *schedule);

// NULL if there is none. Every kernel that commits is in a later wave.
const oar_kernel *oar_last_all_reduce(const oar_schedule *schedule);

static inline bool oar_view_is_uniform(const oar_view *coalesced) {
  return coalesced->rank == 0 || (coalesced->rank == 1 && coalesced->strides[0] == 0);
}

#endif  // OARLOCK_PASSES_SCHEDULE_SCHEDULE_H_
