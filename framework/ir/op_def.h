// The definition of an op type: its schema, its traits, and the rules that each stage asks it for.
//
// A primitive has a shape rule and a reference kernel, and each device implements it. A composite
// has a decomposition into other ops. Its shapes follow from that decomposition, and so do its
// gradients unless it has a VJP (vector-Jacobian product) of its own.
//
// A definition never changes once it is registered, and lasts as long as the process.
#ifndef OARLOCK_FRAMEWORK_IR_OP_DEF_H_
#define OARLOCK_FRAMEWORK_IR_OP_DEF_H_

#include "framework/ir/graph.h"
#include "framework/ir/sharding_rule.h"

enum { OAR_MAX_PORTS = 12, OAR_MAX_ATTRIBUTES = 12, OAR_MAX_OUTPUTS = 4096 };

// What an op is, for the passes that treat some ops specially. Several op types may share a kind:
// all elementwise primitives are maps. The order of the kinds means nothing.
typedef enum {
  OAR_KIND_COMPOSITE = 0,  // Only a decomposition defines it. This is the default.

  // Sources of values.
  OAR_KIND_INPUT,
  OAR_KIND_STATE,
  OAR_KIND_CONSTANT,

  // Ops that are gone once the mode and the shapes are fixed.
  OAR_KIND_IF,
  OAR_KIND_WHILE,
  OAR_KIND_SCAN,
  OAR_KIND_VJP,
  OAR_KIND_IS_TRAINING,
  OAR_KIND_DRAW,
  OAR_KIND_SIZE,
  OAR_KIND_ROWS_READ,

  // Views, which fold into their readers' strides.
  OAR_KIND_RESHAPE,
  OAR_KIND_TRANSPOSE,
  OAR_KIND_SLICE,
  OAR_KIND_BROADCAST,

  // Ops that become instructions of a fused kernel.
  OAR_KIND_ARANGE,
  OAR_KIND_MAP,
  OAR_KIND_CAST,
  OAR_KIND_RANDOM_BITS,
  OAR_KIND_CHECK,
  OAR_KIND_REDUCE,
  OAR_KIND_MATMUL,

  // Effects, which have no outputs.
  OAR_KIND_UPDATE,
  OAR_KIND_KEEP,

  // Ops that have kernels of their own.
  OAR_KIND_CONCAT,
  OAR_KIND_UNSLICE,
  OAR_KIND_GATHER,
  OAR_KIND_SCATTER_ADD,
  OAR_KIND_SCATTER,
  OAR_KIND_LAST_OCCURRENCE,
  OAR_KIND_SPMM,
  OAR_KIND_SDDMM,
  OAR_KIND_CUMULATIVE,
  OAR_KIND_WINDOW,
  OAR_KIND_ATTENTION,
  OAR_KIND_ATTENTION_GRADIENT,
  OAR_KIND_HOST,
  OAR_KIND_ALL_REDUCE,
  OAR_KIND_LOOP,

  OAR_KIND_FENCE,  // An optimization barrier: it runs nothing, and nothing fuses across it.
} oar_op_kind;

// Who may know of an op type.
typedef enum {
  OAR_VISIBILITY_PUBLIC,  // Users build the op, and the manual lists it.
  // Only VJPs and decompositions emit the op, so a saved backward graph or a decomposed program may
  // hold it. Such files load, but no listing shows the op. A change to its schema needs an
  // `upgrade`.
  OAR_VISIBILITY_STORED,
  // No model file holds the op: a pass makes it, or it stands for a declared input or state. Its
  // schema may change freely.
  OAR_VISIBILITY_TRANSIENT,
} oar_visibility;

// Sets of element types.
enum {
  OAR_FLOATING = 1 << OAR_FLOAT32 | 1 << OAR_FLOAT64 | 1 << OAR_FLOAT16 | 1 << OAR_BFLOAT16,
  OAR_INTEGER = 1 << OAR_INT32 | 1 << OAR_INT64 | 1 << OAR_UINT8,
  OAR_BOOLEAN = 1 << OAR_BOOL,
  OAR_SIZES = 1 << OAR_INT64,
  OAR_NUMERIC = OAR_FLOATING | OAR_INTEGER,
  OAR_ANY = OAR_NUMERIC | OAR_BOOLEAN,
};

// How many values a port takes.
typedef enum {
  OAR_PORT_SINGLE,
  OAR_PORT_OPTIONAL,
  OAR_PORT_VARIADIC,  // One or more values. Only the last port can be variadic.
  // An attribute input: an optional input that overrides the attribute of the same name. When the
  // builder knows its value, it moves that value into the attribute, so kernels see only
  // attributes.
  OAR_PORT_ATTRIBUTE,
} oar_port_use;

// An input or an output in an op's schema.
typedef struct {
  const char *name;
  unsigned dtypes;  // The set of element types that an input accepts.
  oar_port_use use;
} oar_port;

// Whether an attribute that is left out takes its default, is an error, or stays unset.
typedef enum { OAR_DEFAULTED, OAR_REQUIRED, OAR_OPTIONAL } oar_attribute_use;

// An attribute in an op's schema.
typedef struct {
  oar_attribute value;  // The name, the type and any default.
  oar_attribute_use use;
  const char *summary;
  const char *const *choices;  // The values that a string may have, ending in NULL.
  // Set on a float attribute that stands for a tensor's element, such as a fill value. An integer
  // that a double cannot hold exactly is then stored as an integer.
  bool keeps_integers;
} oar_attribute_def;

// Why a step failed. Devices report the first faulty element of the earliest faulty op.
typedef struct {
  const oar_op *op;     // The op that failed, or NULL if none has.
  int64_t position;     // Flat index of the faulty element in the op's checked input.
  int64_t iteration;    // The position of the outermost loop around the op, or 0 if it has none.
  double value;         // The faulty element.
  const char *message;  // The message of a user's host kernel, or NULL.
} oar_fault;

// The plainest way to compute an op, against which every other kernel is tested. The buffers are
// dense, and have the types of the op's values. The kernel writes `*fault` only if it fails.
typedef void oar_reference_kernel(const oar_op *op, void *const *inputs, void *const *outputs,
                                  oar_fault *fault);

struct oar_op_def {
  const char *type;
  const char *summary;
  oar_visibility visibility;
  oar_op_kind kind;
  int map;          // The oar_map that a map applies, or that a reduction or a cumsum folds with.
  int window_kind;  // The oar_window_kind of an OAR_KIND_WINDOW op.

  // Traits.
  bool is_view;      // The output is the input's elements, seen through other strides.
  bool is_fusible;   // The op can be an instruction of a fused kernel's body.
  bool is_unique;    // Common-subexpression elimination must never merge two such ops.
  bool widens;       // The decomposition and VJP see half inputs as float32, and round once.
  bool widens_vjp;   // Only the VJP does. An op that only moves elements has no need to.
  bool accumulates;  // Each element of the result adds up many terms, in a type wider than a half.
  bool compares;     // The op compares its two inputs, and gives bools.
  bool recomputes;   // The op marks work to redo in backward. See framework/autodiff/recompute.h.

  // `upgrade` rewrites the attributes of an op that was stored at an earlier version, as
  // oar_upgrade in oarlock.h does. `x` is the op's first input, or NULL. A type without `upgrade`
  // is at version 1.
  int version;
  size_t (*upgrade)(const oar_op_def *def, int version, const oar_value *x,
                    oar_attribute *attributes, size_t count, size_t capacity);

  // Each list ends at its first nameless entry.
  oar_port inputs[OAR_MAX_PORTS];
  oar_port outputs[OAR_MAX_PORTS];
  oar_attribute_def attributes[OAR_MAX_ATTRIBUTES];
  // Returns the number of outputs, for an op whose attributes or inputs decide it.
  size_t (*count_outputs)(oar_builder *b, const oar_op *op);

  // For a layer: creates the parameters that the op was not given.
  void (*add_parameters)(oar_builder *b, oar_op *op);
  // For an op with block attributes: builds them, through oar_trace_blocks().
  void (*trace_blocks)(oar_builder *b, oar_op *op);

  // The shape rule: sets the outputs' types, or fails the builder. An op without a shape rule gets
  // the types that its decomposition gives.
  void (*infer)(oar_builder *b, oar_op *op);
  // Emits other ops that compute the same results, and stores those results in `outputs`.
  void (*decompose)(oar_builder *b, const oar_op *op, oar_value **outputs);

  // Emits the gradients of the inputs, given those of the outputs.
  void (*vjp)(oar_builder *b, const oar_vjp_args *args, oar_value **input_grads);
  bool vjp_skips_unused;  // The VJP takes NULL, and not zeros, for an output that has no gradient.
  const char *no_gradient;  // For an op without a gradient: the reason, for the manual.

  oar_sharding_rule sharding;  // How replicas and micro-batches divide its work.

  // For an op with a kernel of its own: gives the same result through ops that devices can run, as
  // by casting to a type that the kernel has. Returns NULL if the kernel takes the op as it is.
  oar_value *(*legalize)(oar_builder *b, const oar_op *op);
  // The floating-point operations in its matmuls, for static shapes. A multiply-add counts as two.
  double (*flops)(const oar_op *op);

  oar_reference_kernel *reference;
  oar_phrase (*explain)(const oar_fault *fault);  // Words the fault of an op that can fail a step.
  int checked_input;  // Index of the input whose elements such an op checks.
};

extern const oar_op_def oar_input_op;  // Gives the tensor that is fed under the op's name.
extern const oar_op_def oar_state_op;  // Gives a state's value at the start of the step.

// Whether an op type has a decomposition. It may have a kernel too, as attention does.
static inline bool oar_is_composite(const oar_op_def *def) { return def->decompose != NULL; }

static inline bool oar_is_public(const oar_op_def *def) {
  return def->visibility == OAR_VISIBILITY_PUBLIC;
}

static inline bool oar_is_transient(const oar_op_def *def) {
  return def->visibility == OAR_VISIBILITY_TRANSIENT;
}

static inline int oar_op_version(const oar_op_def *def) { return def->upgrade ? def->version : 1; }

// These two return the lengths of a schema's lists.
size_t oar_port_count(const oar_port *ports);
size_t oar_attribute_count(const oar_op_def *def);
// The port that input or output `index` belongs to.
const oar_port *oar_port_at(const oar_port *ports, size_t index);
// The index of an attribute, or -1.
int oar_attribute_index(const oar_op_def *def, const char *name);

// Returns how many inputs of a primitive are operands. Attribute inputs follow them, and have
// become attributes by the time that sizes are bound.
size_t oar_operand_count(const oar_op *op);

// Returns the elements of a constant, or of a value that is made only of static sizes. Returns NULL
// for any other value.
const void *oar_known_data(const oar_value *value);

// Returns the faulty element's index on the first axis of the whole batch, or -1 if the checked
// input is a scalar or the fault comes from a host kernel.
int64_t oar_fault_row(const oar_fault *fault);
// Returns a new error that describes the fault and names the op's place in the model.
oar_error *oar_fault_error(const oar_fault *fault);

#endif  // OARLOCK_FRAMEWORK_IR_OP_DEF_H_
