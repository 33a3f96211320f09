// How an op's work divides when one axis of its inputs is sharded over replicas or micro-batches.
//
// A rule labels the axes of the op's inputs, as an einsum equation does. Axes with one label are
// sharded together. The label says what becomes of the shards:
//
// - An axis of the result, from 0 up: each shard gives its own part of the result.
// - A contracted axis: each shard gives a partial result, and an all-reduce joins them.
// - OAR_AXIS_MIXED: any element may go anywhere, so the op cannot be sharded along this axis.
//
// Rules see only static shapes. The partitioner in passes/parallel applies them.
#ifndef OARLOCK_FRAMEWORK_IR_SHARDING_RULE_H_
#define OARLOCK_FRAMEWORK_IR_SHARDING_RULE_H_

#include "framework/ir/graph.h"

enum { OAR_AXIS_MIXED = -1 };

// The label of the op's n-th contracted axis.
static inline int oar_contracted_axis(int n) { return OAR_AXIS_MIXED - 1 - n; }

static inline bool oar_is_contracted_axis(int label) { return label < OAR_AXIS_MIXED; }

// A linear op can run on each shard's partial sum, which puts the all-reduce off until later.
typedef enum {
  OAR_NONLINEAR,
  OAR_LINEAR,    // In all its operands together, as an addition is.
  OAR_BILINEAR,  // In one operand while the other is a constant, as a multiplication is.
} oar_linearity;

// The axis of an op's result that is sharded, and how much of it one shard keeps.
typedef struct {
  int axis;
  int64_t batch;    // Samples in the whole batch.
  int64_t samples;  // Samples in this shard.
} oar_axis_shard;

typedef struct {
  // Labels one axis of one input. An op without this rule runs once, on the gathered batch.
  int (*label)(const oar_op *op, size_t input, int axis);

  // Whether the op runs once, on the gathered batch, if its first sharded input is `input` and has
  // the batch on `axis`. Without this rule, it never does.
  bool (*takes_whole_batch)(const oar_op *op, size_t input, int axis);

  // Whether the op keeps blocks of `block` elements along `axis` whole and in order. Without this
  // rule, it does.
  bool (*keeps_blocks)(const oar_op *op, int axis, int64_t block);

  // Rewrites the attributes of `copy` that spell out sizes or positions on the sharded axis.
  void (*resize)(oar_builder *b, const oar_op *op, oar_axis_shard shard, oar_op *copy);

  oar_linearity linearity;

  // The op only regroups its elements, as a reshape does. It needs no labels: the batch keeps its
  // place among the elements.
  bool regroups;

  // The op adds its contracted terms to its first input, which only one shard may contribute.
  bool adds_to_first_input;
} oar_sharding_rule;

#endif  // OARLOCK_FRAMEWORK_IR_SHARDING_RULE_H_
