// What an op type is: its schema, and the rules that each stage asks it for.
//
// A primitive has a shape rule and a reference kernel, and each device implements it. A composite
// has a decomposition, from which its shapes and, unless it has a VJP, its gradients follow.
#ifndef OARLOCK_FRAMEWORK_IR_OP_DEF_H_
#define OARLOCK_FRAMEWORK_IR_OP_DEF_H_

#include "framework/ir/graph.h"

enum { OAR_MAX_PORTS = 12, OAR_MAX_ATTRIBUTES = 12, OAR_MAX_OUTPUTS = 4096 };

// What passes and devices know an op by.
typedef enum {
  OAR_KIND_COMPOSITE,
  // Sources.
  OAR_KIND_INPUT,
  OAR_KIND_STATE,
  OAR_KIND_CONSTANT,
  // Gone once the form and the shapes are fixed.
  OAR_KIND_IF,
  OAR_KIND_WHILE,
  OAR_KIND_SCAN,
  OAR_KIND_VJP,
  OAR_KIND_IS_TRAINING,
  OAR_KIND_DRAW,
  OAR_KIND_SIZE,
  OAR_KIND_ARANGE,
  // Views, which fold into their readers' strides.
  OAR_KIND_RESHAPE,
  OAR_KIND_TRANSPOSE,
  OAR_KIND_SLICE,
  OAR_KIND_BROADCAST,
  // What fuses.
  OAR_KIND_MAP,
  OAR_KIND_CAST,
  OAR_KIND_RANDOM_BITS,
  OAR_KIND_CHECK,
  OAR_KIND_REDUCE,
  OAR_KIND_MATMUL,
  // Effects, which have no outputs.
  OAR_KIND_UPDATE,
  OAR_KIND_KEEP,
  // Kernels of their own.
  OAR_KIND_CONCAT,
  OAR_KIND_UNSLICE,
  OAR_KIND_GATHER,
  OAR_KIND_SCATTER_ADD,
  OAR_KIND_CUMULATIVE,
  OAR_KIND_WINDOW,
  OAR_KIND_HOST,
  OAR_KIND_ALL_REDUCE,  // Only the data-parallel pass makes it.
  // No kernel, but none fuses across it.
  OAR_KIND_FENCE,
} oar_op_kind;

// Sets of element types.
enum {
  OAR_FLOATING = 1 << OAR_FLOAT32 | 1 << OAR_FLOAT64 | 1 << OAR_FLOAT16 | 1 << OAR_BFLOAT16,
  OAR_INTEGER = 1 << OAR_INT32 | 1 << OAR_INT64 | 1 << OAR_UINT8,
  OAR_BOOLEAN = 1 << OAR_BOOL,
  OAR_SIZES = 1 << OAR_INT64,
  OAR_NUMERIC = OAR_FLOATING | OAR_INTEGER,
  OAR_ANY = OAR_NUMERIC | OAR_BOOLEAN,
};

typedef enum {
  OAR_PORT_SINGLE,
  OAR_PORT_OPTIONAL,
  OAR_PORT_VARIADIC,  // One or more. Only the last port can be.
  // An optional input that overrides the attribute of the same name. The builder turns one whose
  // value it knows into that attribute, so kernels see only attributes.
  OAR_PORT_SETTING,
} oar_port_use;

typedef struct {
  const char *name;
  unsigned dtypes;  // Of an input.
  oar_port_use use;
} oar_port;

typedef enum { OAR_DEFAULTED, OAR_REQUIRED, OAR_OPTIONAL } oar_attribute_use;

typedef struct {
  oar_attribute value;  // The name, the type and any default.
  oar_attribute_use use;
  const char *summary;
  const char *const *choices;  // For a string, ending in NULL.
  // For a float that stands for an element: an int that no double holds stays an int.
  bool keeps_integers;
} oar_attribute_def;

// Why a step failed. Devices report the first faulty element of the earliest faulty op.
typedef struct {
  const oar_op *op;  // NULL if all is well.
  int64_t position;  // In the op's checked input.
  double value;
  const char *message;  // From a host kernel.
} oar_fault;

// The plainest way to compute an op, and the oracle for every other. Types are the op's values'.
typedef void oar_reference_kernel(const oar_op *op, void *const *inputs, void *const *outputs,
                                  oar_fault *fault);

struct oar_op_def {
  const char *type;
  const char *summary;
  bool internal;  // Only the runtime makes it: it is in no file and no listing.

  // Without `upgrade`, a type is at version 1. It is as oar_upgrade, for the versions below this.
  // `x` is the op's first input, or NULL.
  int version;
  size_t (*upgrade)(const oar_op_def *def, int version, const oar_value *x,
                    oar_attribute *attributes, size_t count, size_t capacity);

  // Each list ends at its first nameless entry.
  oar_port inputs[OAR_MAX_PORTS];
  oar_port outputs[OAR_MAX_PORTS];
  oar_attribute_def attributes[OAR_MAX_ATTRIBUTES];
  size_t (*count_outputs)(oar_builder *b, const oar_op *op);  // If they are variadic.

  // For a layer: creates the parameters that the op was not given.
  void (*add_parameters)(oar_builder *b, oar_op *op);
  // For an op with block attributes: builds them, through oar_trace_blocks().
  void (*trace_blocks)(oar_builder *b, oar_op *op);

  // Sets the outputs' types, or fails the builder. Without it, they are the decomposition's.
  void (*infer)(oar_builder *b, oar_op *op);
  void (*decompose)(oar_builder *b, const oar_op *op, oar_value **outputs);
  // The decomposition and the VJP see half inputs as float32, and their results are rounded once.
  bool widens;
  bool compares;  // Its two inputs, which matters for a literal beside a half type.

  void (*vjp)(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);
  const char *no_gradient;  // Why nothing flows back through this op.
  bool recomputes;          // See recompute.h.

  oar_op_kind kind;
  // The oar_map of an OAR_KIND_MAP, the one that an OAR_KIND_REDUCE or OAR_KIND_CUMULATIVE folds
  // with, or the oar_window_kind of an OAR_KIND_WINDOW.
  int map;
  oar_reference_kernel *reference;
  oar_phrase (*explain)(const oar_fault *fault);  // For an op that can fail a step.
  int checked_input;
};

extern const oar_op_def oar_input_op;  // Fed under the op's name.
extern const oar_op_def oar_state_op;  // The state's value at the step's start.

static inline int oar_op_version(const oar_op_def *def) { return def->upgrade ? def->version : 1; }

size_t oar_port_count(const oar_port *ports);
size_t oar_attribute_count(const oar_op_def *def);
// The port that input or output `index` belongs to.
const oar_port *oar_port_at(const oar_port *ports, size_t index);
// The index of an attribute, or -1.
int oar_attribute_index(const oar_op_def *def, const char *name);

// The inputs of a primitive before its settings, which have become attributes once sizes are bound.
size_t oar_operand_count(const oar_op *op);

// The elements of a constant, or of a value made of sizes that are numbers. Otherwise NULL.
const void *oar_known_data(const oar_value *value);

// The leading index of the faulty element, or -1 if it has none.
int64_t oar_fault_row(const oar_fault *fault);
oar_error *oar_fault_error(const oar_fault *fault);

#endif  // OARLOCK_FRAMEWORK_IR_OP_DEF_H_
