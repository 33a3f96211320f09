// Oarlock: a static-graph training runtime. This is its only header.
//
// A program is loaded from a model file or put together with a builder. An executor compiles it for
// its devices, holds its state and runs it one step at a time, or a whole data set at a time.
//
// Conventions
// - A function that can fail returns an error that the caller owns, or NULL. The library never
//   exits, aborts, prints or installs a signal handler.
// - Arguments are borrowed for the call. Returned pointers are borrowed from the handle that they
//   came from, unless a comment says to free them. Every free function accepts NULL.
// - Option structs start with their size: begin with their _INIT macro. One of another size than
//   the library's is refused, since the caller was compiled against another header.
// - One thread uses an executor at a time. Any number of threads may read a program, and make
//   executors from it, while none builds on it.
// - A file is written whole or not at all, and keeps its permissions. No call writes onto a file
//   that its program or executor was made from or has read, or that belongs to a run. Only a
//   program, or all of an executor's state, may be saved back to where it was loaded from.
// - Tensors are dense and row-major. Text is UTF-8.
#ifndef OARLOCK_H_
#define OARLOCK_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OAR_VERSION "0.1.0"
#define OAR_MAX_RANK 8

// The version of the library in use, which may be newer than OAR_VERSION.
const char *oar_version(void);

// Frees text that the library returned through a `char **`.
void oar_free(void *text);

// Replaces each control character, in place, by "?", so that a name from a file cannot act on a
// terminal. The library's messages and listings have been through this already.
void oar_make_printable(char *text);

// ---- Errors -------------------------------------------------------------------------------------

typedef struct oar_error oar_error;

typedef enum oar_error_code {
  OAR_ERROR_ARGUMENT = 1,  // A call was made wrongly: a bad option, an unknown name.
  OAR_ERROR_PROGRAM = 2,   // The model is malformed, or its shapes or types do not fit.
  OAR_ERROR_DATA = 3,      // A feed, data file or checkpoint does not fit, or is damaged.
  OAR_ERROR_IO = 4,        // The system refused to read or write a file.
  OAR_ERROR_STEP = 5,      // A step failed, as on a bad label. No state has changed.
  OAR_ERROR_MEMORY = 6,
  OAR_ERROR_DEVICE = 7,  // A device is missing or broke.
} oar_error_code;

oar_error_code oar_error_get_code(const oar_error *error);
// One line that names the place and the cause.
const char *oar_error_message(const oar_error *error);
void oar_error_free(oar_error *error);

// ---- Tensors ------------------------------------------------------------------------------------

typedef enum oar_dtype {
  OAR_ANY_DTYPE = 0,  // Only where a comment allows it.
  OAR_FLOAT32 = 1,
  OAR_FLOAT64 = 2,
  OAR_FLOAT16 = 3,
  OAR_BFLOAT16 = 4,
  OAR_INT32 = 5,
  OAR_INT64 = 6,
  OAR_UINT8 = 7,
  OAR_BOOL = 8,  // One byte, 0 or 1.
} oar_dtype;

// "float32" and so on, or NULL for what is no type.
const char *oar_dtype_name(oar_dtype dtype);
// Bytes in an element, or 0 for what is no type.
size_t oar_dtype_size(oar_dtype dtype);

// A named view of a tensor that someone else owns. `data` is aligned for its element type.
typedef struct oar_feed {
  const char *name;
  oar_dtype dtype;
  int rank;
  const int64_t *shape;
  const void *data;
} oar_feed;

// A request for a value, and the answer.
typedef struct oar_fetch {
  const char *name;
  oar_dtype dtype;  // What the value must be, or OAR_ANY_DTYPE. Set to what it is.
  void *data;       // A buffer to fill, or NULL to read `result` in place.
  size_t capacity;  // Bytes at `data`. If they are too few, only the shape is set and nothing runs.
  int rank;         // This and what follows are set by the call.
  int64_t shape[OAR_MAX_RANK];
  const void *result;  // `data`, or else memory that is valid until the executor's next call.
} oar_fetch;

// A tensor read from a file: .npy, IDX, "ARCHIVE:NAME" of a .npz or safetensors file, or
// "TABLE:COLUMNS" of numbers.
typedef struct oar_array oar_array;

// Converts to `dtype` unless that is OAR_ANY_DTYPE. A number that an integer type cannot hold
// exactly is an error.
oar_error *oar_array_load(const char *path, oar_dtype dtype, oar_array **array);
// Describes the array, under `name`.
void oar_array_view(const oar_array *array, const char *name, oar_feed *view);
void oar_array_free(oar_array *array);
// Writes a .npy file. bfloat16, which NumPy lacks, is written as float32.
oar_error *oar_array_save(const oar_feed *tensor, const char *path);
// Converts `count` elements as the `cast` op does.
oar_error *oar_convert(oar_dtype from, const void *source, oar_dtype to, void *target,
                       size_t count);

// ---- Programs -----------------------------------------------------------------------------------

typedef struct oar_program oar_program;
typedef struct oar_value oar_value;  // A tensor in a program, which owns it.

typedef enum oar_format { OAR_FORMAT_TEXT = 1, OAR_FORMAT_BINARY = 2 } oar_format;

// An empty program. `name` may be NULL.
oar_error *oar_program_create(const char *name, oar_program **program);
// A path that ends in ".pb" is binary, and any other is text.
oar_error *oar_program_load(const char *path, oar_program **program);
oar_error *oar_program_save(const oar_program *program, const char *path);
// The checkpoint that a run's folder stands for: the best, if it has one and `last` is false. Any
// other path stands for itself. Use oar_free().
oar_error *oar_find_checkpoint(const char *path, bool last, char **file);
// The model that a checkpoint or a run's folder holds. Its parameters are all pretrained:
// oar_executor_load() gives an executor of it the weights.
oar_error *oar_program_load_checkpoint(const char *path, oar_program **program);
// Names a file that the program was made from or will be fed from, so that nothing replaces it.
oar_error *oar_program_add_source(oar_program *program, const char *path);
// Reads a model from memory. Errors call it `source`.
oar_error *oar_program_parse(const void *data, size_t size, oar_format format, const char *source,
                             oar_program **program);
// Gives the model file's contents, followed by a NUL that `size` does not count. Use oar_free().
oar_error *oar_program_serialize(const oar_program *program, oar_format format, char **data,
                                 size_t *size);
// A new program with the same value names, in which every op behaves as in inference, and which has
// no optimizers or updates.
oar_error *oar_program_for_inference(const oar_program *program, oar_program **result);
// A new program with the same value names and optimizers, in which the composite ops of `types`, or
// if that is NULL all, are replaced by their decompositions. It draws the same random numbers.
// Gradients that are appended afterwards, an optimizer's too, go through the decompositions.
oar_error *oar_program_decompose(const oar_program *program, const char *const *types,
                                 size_t type_count, oar_program **result);
// Executors and programs made from it stay valid.
void oar_program_free(oar_program *program);

const char *oar_program_name(const oar_program *program);
oar_error *oar_program_find(const oar_program *program, const char *name, oar_value **value);

typedef enum oar_listing {
  OAR_LIST_INPUTS = 1,
  OAR_LIST_PARAMETERS = 2,
  OAR_LIST_TRAINABLE_PARAMETERS = 3,
  OAR_LIST_OUTPUTS = 4,
  OAR_LIST_VALUES = 5,      // Every name that can be fetched.
  OAR_LIST_OP_TYPES = 6,    // The type of each op, in order.
  OAR_LIST_OPTIMIZERS = 7,  // Their names.
} oar_listing;

// Stores up to `capacity` names and returns how many there are.
size_t oar_program_list(const oar_program *program, oar_listing listing, const char **names,
                        size_t capacity);

const char *oar_value_name(const oar_value *value);  // NULL inside a rule.
oar_dtype oar_value_dtype(const oar_value *value);
int oar_value_rank(const oar_value *value);
// A size, or -1 if it depends on the feeds or there is no such axis. Axis -1 is the last.
int64_t oar_value_size(const oar_value *value, int axis);
// What such a size is called ("batch", "4*batch"), or NULL if it is a number.
const char *oar_value_size_name(const oar_value *value, int axis);

typedef struct oar_named_size {
  const char *name;  // As oar_value_size_name() gives it for an input.
  int64_t size;
} oar_named_size;

typedef struct oar_inspect_options {
  size_t size;
  // "summary" (the default), "forward", "backward", "passes", "optimized" or "plan".
  const char *stage;
  const char *devices;  // What the last three stages are for, as in oar_executor_options.
  int64_t batch_size;   // 0 for the training batch size, or else 1.
  int64_t micro_batches;
  bool inference;               // They are of the inference form, not of a training step.
  bool dot;                     // Give the stage's graph in Graphviz's language.
  const oar_named_size *sizes;  // Numbers for other open sizes.
  size_t size_count;
} oar_inspect_options;
#define OAR_INSPECT_OPTIONS_INIT \
  { sizeof(oar_inspect_options), NULL, NULL, 0, 1, false, false, NULL, 0 }

// Describes a program for a person to read. `options` may be NULL. Use oar_free().
oar_error *oar_program_inspect(const oar_program *program, const oar_inspect_options *options,
                               char **text);
// The number that it plans with for an open size of the inputs: the one in `options->sizes`, or
// else the window in which the training data give that axis, or else the batch size.
oar_error *oar_program_assume_size(const oar_program *program, const oar_inspect_options *options,
                                   const char *name, int64_t *size);

// ---- Building -----------------------------------------------------------------------------------
//
// A builder remembers its first error. From then on its functions do nothing and return NULL, so a
// model reads as its mathematics does, with one check at the end.

typedef struct oar_builder oar_builder;

oar_builder *oar_program_builder(oar_program *program);
// Returns the remembered error, if any, after which the builder works again. A call that failed has
// left nothing in the program.
oar_error *oar_builder_take_error(oar_builder *builder);
// Fails the builder, for a rule that refuses its op.
void oar_builder_fail(oar_builder *builder, const char *message);
// Says where the next ops are written, for errors about them. `file` may be NULL.
void oar_builder_set_location(oar_builder *builder, const char *file, int line);

// -1 in `shape` is a size that the feed decides. `size_names` may be NULL, as may its entries.
oar_value *oar_input(oar_builder *builder, const char *name, oar_dtype dtype, int rank,
                     const int64_t *shape, const char *const *size_names);
// Lists a value as one of the program's outputs or, within a block, as the block's next result.
void oar_output(oar_builder *builder, oar_value *value);

typedef enum oar_initializer_type {  // program.proto describes these.
  OAR_INIT_DEFAULT = 0,
  OAR_INIT_CONSTANT = 1,
  OAR_INIT_UNIFORM = 2,
  OAR_INIT_NORMAL = 3,
  OAR_INIT_FAN_IN_UNIFORM = 4,
  OAR_INIT_XAVIER_UNIFORM = 5,
  OAR_INIT_KAIMING_NORMAL = 6,
} oar_initializer_type;

typedef struct oar_initializer {
  size_t size;
  oar_initializer_type type;
  double value, low, high, mean, std;
} oar_initializer;
#define OAR_INITIALIZER_INIT \
  { sizeof(oar_initializer), OAR_INIT_DEFAULT, 0, 0, 1, 0, 1 }

// Declares a parameter of the tensor's name, type and shape. It starts as the tensor's data or, if
// that is NULL, as `initializer` says, which may be NULL too.
oar_value *oar_parameter(oar_builder *builder, const oar_feed *tensor,
                         const oar_initializer *initializer, bool trainable);
// An executor refuses to run until each pretrained parameter has been written or loaded.
void oar_set_pretrained(oar_builder *builder, oar_value *parameter, bool pretrained);
// Initialises the parameters whose names match a shell pattern. The last match wins.
void oar_initialize(oar_builder *builder, const char *pattern, const oar_initializer *initializer);

typedef enum oar_attribute_type {
  OAR_ATTRIBUTE_INT = 1,
  OAR_ATTRIBUTE_FLOAT = 2,
  OAR_ATTRIBUTE_BOOL = 3,
  OAR_ATTRIBUTE_STRING = 4,
  OAR_ATTRIBUTE_INTS = 5,
  OAR_ATTRIBUTE_FLOATS = 6,
  OAR_ATTRIBUTE_TENSOR = 7,
  OAR_ATTRIBUTE_BLOCK = 8,
} oar_attribute_type;

// A branch of `if`, or a part of a loop. While its op is being built, `build` is called once, to
// add ops on the arguments and to pass each result to oar_output(). It may use any earlier value.
// The parameters that it declares are the program's, and its other values are its own.
typedef void oar_block_builder(oar_builder *builder, oar_value *const *arguments, size_t count,
                               void *user);
typedef struct oar_block {
  oar_block_builder *build;
  void *user;
} oar_block;

typedef struct oar_attribute {
  const char *name;
  oar_attribute_type type;
  union {
    int64_t i;
    double f;
    bool b;
    const char *s;
    const int64_t *ints;
    const double *floats;
    const oar_feed *tensor;
    const oar_block *block;
  };
  size_t count;  // Of `ints` or `floats`.
} oar_attribute;

// clang-format off
#define OAR_INT(key, x) {.name = (key), .type = OAR_ATTRIBUTE_INT, .i = (x)}
#define OAR_FLOAT(key, x) {.name = (key), .type = OAR_ATTRIBUTE_FLOAT, .f = (x)}
#define OAR_FLAG(key, x) {.name = (key), .type = OAR_ATTRIBUTE_BOOL, .b = (x)}
#define OAR_STRING(key, x) {.name = (key), .type = OAR_ATTRIBUTE_STRING, .s = (x)}
#define OAR_INTS(key, x, n) {.name = (key), .type = OAR_ATTRIBUTE_INTS, .ints = (x), .count = (n)}
#define OAR_FLOATS(key, x, n) \
  {.name = (key), .type = OAR_ATTRIBUTE_FLOATS, .floats = (x), .count = (n)}
#define OAR_TENSOR(key, x) {.name = (key), .type = OAR_ATTRIBUTE_TENSOR, .tensor = (x)}
#define OAR_BLOCK(key, x) {.name = (key), .type = OAR_ATTRIBUTE_BLOCK, .block = (x)}
// clang-format on

typedef struct oar_op_spec {
  size_t size;
  const char *type;
  oar_value *const *inputs;  // NULL skips an optional one.
  size_t input_count;
  const oar_attribute *attributes;
  size_t attribute_count;
  const char *name;  // Of the op and its first output. By default TYPE_0, TYPE_1 and so on.
  bool reuse;        // A layer takes the parameters that an earlier one of this name created.
} oar_op_spec;

// Adds an op and returns its first output. oar_builder_output() gives the others.
oar_value *oar_build(oar_builder *builder, const oar_op_spec *spec);
// Output `index` of the op that oar_build() added last, or NULL if it has no more.
oar_value *oar_builder_output(const oar_builder *builder, size_t index);

// In C, oar_build() in short:
//   OAR_OP(b, "linear", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("units", 10)), .name = "head")
#define OAR_OP(builder, op_type, ...) \
  oar_build(builder, &(oar_op_spec){.size = sizeof(oar_op_spec), .type = (op_type), __VA_ARGS__})
#define OAR_INPUTS(...)                   \
  .inputs = (oar_value *[]){__VA_ARGS__}, \
  .input_count = sizeof((oar_value *[]){__VA_ARGS__}) / sizeof(oar_value *)
#define OAR_ATTRIBUTES(...)                     \
  .attributes = (oar_attribute[]){__VA_ARGS__}, \
  .attribute_count = sizeof((oar_attribute[]){__VA_ARGS__}) / sizeof(oar_attribute)

// A scalar constant of `like`'s element type, which must be able to hold `number`. For a half type
// it is a weak cast, which arithmetic reads unrounded. For an integer beyond 2^53, build a
// "constant" op with OAR_INT.
oar_value *oar_scalar_like(oar_builder *builder, const oar_value *like, double number);

// Replaces the name of an op's output that is no loss or metric. The op takes the new name too if
// it had the old, unless its random numbers, parameters or other outputs follow from that.
void oar_rename(oar_builder *builder, oar_value *value, const char *name);

// ---- Gradients and optimizers -------------------------------------------------------------------

// Stores the gradient of sum(y * y_gradient) for each of `xs`, named X@grad, or X@grad_1 and so on
// if that is taken. `y_gradient` may be NULL for ones. Nothing flows through the `stops`. The
// gradient of a value that `y` does not depend on is NULL.
void oar_gradients(oar_builder *builder, oar_value *y, oar_value *y_gradient, oar_value *const *xs,
                   size_t count, oar_value *const *stops, size_t stop_count, oar_value **gradients);

typedef enum oar_optimizer_type {
  OAR_SGD = 1,
  OAR_ADAM = 2,
  OAR_ADAMW = 3,
  OAR_RMSPROP = 4
} oar_optimizer_type;

typedef enum oar_rate_schedule_type {
  OAR_SCHEDULE_CONSTANT = 0,
  OAR_SCHEDULE_STEP = 1,
  OAR_SCHEDULE_LINEAR = 2,
  OAR_SCHEDULE_COSINE = 3
} oar_rate_schedule_type;

// program.proto describes the fields of these three.
typedef struct oar_rate_schedule {
  oar_rate_schedule_type type;
  int64_t warmup_steps, steps, step_size;
  double final_factor, gamma;
} oar_rate_schedule;

#define OAR_INHERIT (-1)  // Leaves a setting as the optimizer or an earlier group has it.
typedef struct oar_parameter_group {
  const char *match;
  double learning_rate_factor, weight_decay;
  int frozen;
} oar_parameter_group;
#define OAR_PARAMETER_GROUP_INIT(match) \
  { match, OAR_INHERIT, OAR_INHERIT, OAR_INHERIT }

typedef struct oar_optimizer {
  size_t size;
  oar_optimizer_type type;
  const char *name;
  oar_value *const *parameters;  // NULL for every trainable one that the program has so far.
  size_t parameter_count;
  double learning_rate, momentum, betas[2], eps, weight_decay, alpha, clip_norm;
  bool nesterov;
  oar_rate_schedule schedule;
  const oar_parameter_group *groups;
  size_t group_count;
} oar_optimizer;
#define OAR_OPTIMIZER_INIT(type)                                                                \
  {                                                                                             \
    sizeof(oar_optimizer), type, "optimizer", NULL, 0, (type) == OAR_RMSPROP ? 0.01 : 0.001, 0, \
        {0.9, 0.999}, 1e-8, (type) == OAR_ADAMW ? 0.01 : 0, 0.99, 0, false,                     \
        {OAR_SCHEDULE_CONSTANT, 0, 0, 0, 0, 0.1}, NULL, 0                                       \
  }

// Makes each training step reduce `loss`, a scalar.
void oar_minimize(oar_builder *builder, oar_value *loss, const oar_optimizer *optimizer);

// Something legal that is probably a mistake, such as a parameter that no optimizer's loss reaches.
// NULL past the last.
const char *oar_program_warning(const oar_program *program, size_t index);

// ---- Op definitions -----------------------------------------------------------------------------

typedef enum oar_ops_style {
  OAR_OPS_TEXT = 1,
  OAR_OPS_MARKDOWN = 2,
  OAR_OPS_JSON = 3
} oar_ops_style;

// Describes one op type, or all if `type` is NULL. Use oar_free(). JSON is an array of
//   {type, summary, layer, no_gradient, inputs: [{name, use, dtypes}], outputs: [{name, use}],
//    attributes: [{name, type, summary, required, default, choices}]}
// A `use` is "required", "optional", "variadic" or "setting", which is an optional input that
// overrides the attribute of its name. `no_gradient` (the reason) and `default` may be null, and
// `choices` absent. A default that is not finite is "inf", "-inf" or "nan".
oar_error *oar_ops_describe(const char *type, oar_ops_style style, char **text);

typedef struct oar_op oar_op;          // One use of an op type, as its rules see it.
typedef struct oar_op_def oar_op_def;  // An op type.

size_t oar_op_input_count(const oar_op *op);
oar_value *oar_op_input(const oar_op *op, size_t index);  // NULL if it was left out.
// As given or by default, in the declared type. NULL if it has neither. A float that stands for an
// element, such as a bound of "clip", stays an int if it was given one that no double holds.
const oar_attribute *oar_op_attribute(const oar_op *op, const char *name);

// With those and these, a program can be walked back from its values, to export it. An input comes
// from an op of type "input", and a parameter from one of type "state".
const oar_op *oar_value_op(const oar_value *value);
const char *oar_op_type(const oar_op *op);
oar_value *oar_op_output(const oar_op *op, size_t index);  // NULL past the last, as are the next.
// Of the block in attribute `name`. Its results lead back to its arguments, which stand for the
// op's inputs in order, but for the predicate of an `if`. What it captures is among those.
oar_value *oar_op_block_argument(const oar_op *op, const char *name, size_t index);
oar_value *oar_op_block_result(const oar_op *op, const char *name, size_t index);

// Builds an op's outputs from other ops. It must work on sizes that are not known yet.
typedef void oar_rule(oar_builder *builder, const oar_op *op, oar_value **outputs, void *user);

typedef struct oar_vjp_args {
  const oar_op *op;
  oar_value *const *inputs;
  oar_value *const *outputs;
  oar_value *const *output_grads;  // Zeros for a floating output that the loss does not use.
  const bool *stop_gradients;      // True for each input whose gradient nobody wants.
  size_t input_count, output_count;
} oar_vjp_args;

// Builds a gradient for each input whose `stop_gradients` is false: leaving one NULL is an error,
// and the scalar 0 stands for zeros. One that was broadcast may be left in the output's shape.
typedef void oar_vjp_rule(oar_builder *builder, const oar_vjp_args *args, oar_value **input_grads,
                          void *user);

// Computes an op on the host, on the thread that runs the step, writing to each output's `data`.
// Returns NULL, or a message that fails the step and stays valid until the step returns.
typedef const char *oar_host_kernel(const oar_op *op, const oar_feed *inputs,
                                    const oar_fetch *outputs, void *user);

// Rewrites the `count` attributes that a model file gives an op of `version`, as version + 1 wants
// them, and returns how many there now are, at most `capacity`. What it points them at must last
// until the model is loaded.
typedef size_t oar_upgrade(int version, oar_attribute *attributes, size_t count, size_t capacity,
                           void *user);

// Starts an op type of your own. Faults in the calls below, and a NULL result here, are reported by
// oar_op_def_register(). `user` is passed to the callbacks.
oar_op_def *oar_op_def_create(const char *type, const char *summary, void *user);
void oar_op_def_add_input(oar_op_def *def, const char *name, bool optional);
// One or more inputs, which come last. An op with a kernel has at most 12 in all.
void oar_op_def_add_variadic_input(oar_op_def *def, const char *name);
void oar_op_def_add_output(oar_op_def *def, const char *name);
// `attribute` gives the name, the type and, unless it is `required`, the default.
void oar_op_def_add_attribute(oar_op_def *def, const oar_attribute *attribute, bool required);
// Defines the op by other ops. It then runs on every device, is fused, and has a gradient.
void oar_op_def_set_decomposition(oar_op_def *def, oar_rule *decomposition);
// Or defines it by a callback. `like` builds values of the outputs' types and shapes, which are
// never computed. If it is NULL, each output is like the first input.
void oar_op_def_set_kernel(oar_op_def *def, oar_host_kernel *kernel, oar_rule *like);
void oar_op_def_set_vjp(oar_op_def *def, oar_vjp_rule *vjp);
// A type starts at version 1. Saved models record a later one, and older ones are upgraded at load.
void oar_op_def_set_version(oar_op_def *def, int version, oar_upgrade *upgrade);
// Makes the type known to the whole process, for good, hiding any built-in one of its name. Takes
// `def`, also when it fails.
oar_error *oar_op_def_register(oar_op_def *def);

// ---- Running ------------------------------------------------------------------------------------

typedef struct oar_executor oar_executor;

typedef struct oar_executor_options {
  size_t size;
  // "cpu", which NULL means too, "cuda:N", or a list of one kind, such as "cuda:0,cuda:1", with a
  // replica on each. "cuda" is every GPU or, for one of several processes, its own.
  const char *devices;
  uint64_t seed;
  int threads;    // For each replica. 0 shares out the CPUs that may be used. 1 starts no more.
  bool optimize;  // False: reference kernels, no fusion and no shared buffers.
  bool profile;   // Time each kernel, for oar_executor_profile().
  bool tf32;      // A GPU may round the factors of float32 matrix products to 10-bit fractions.

  int micro_batches;  // Each replica takes its samples in this many turns, to need less memory.
  double timeout;     // The most seconds that a replica waits for another.

  // For one of several processes, each with one device, which then make the same calls in the same
  // order. Give either the first three or the communicator. Under mpirun, neither is needed, and a
  // world_size of 1 runs on its own even there.
  int rank, world_size;
  const void *nccl_id;           // The OAR_NCCL_ID_BYTES of an ncclUniqueId, the same on all ranks.
  const void *mpi_communicator;  // Points to an MPI_Comm. The host starts and ends MPI.
  bool local_rows;  // Each feeds only its own samples, and the batch is these in order of rank.

  bool debug_nans;  // A step fails at the first op that gives a NaN, and names it. This is slow.
} oar_executor_options;
#define OAR_EXECUTOR_OPTIONS_INIT                                                                  \
  {                                                                                                \
    sizeof(oar_executor_options), NULL, 0, 0, true, false, false, 1, 300, 0, 0, NULL, NULL, false, \
        false                                                                                      \
  }
#define OAR_NCCL_ID_BYTES 128

// Fills OAR_NCCL_ID_BYTES. One rank calls it, passes the bytes on, and stays until all have joined.
oar_error *oar_nccl_id_create(void *id);

// A line for each device, or for why a kind of device cannot be used. Use oar_free().
oar_error *oar_devices_describe(char **text);

// Takes the program as it is now, and initialises its state. `options` may be NULL.
oar_error *oar_executor_create(const oar_program *program, const oar_executor_options *options,
                               oar_executor **executor);
void oar_executor_free(oar_executor *executor);

// The replicas in this process, the rank of the first, and the number in all processes.
int oar_executor_replica_count(const oar_executor *executor);
int oar_executor_rank(const oar_executor *executor);
int oar_executor_world_size(const oar_executor *executor);

// Runs the training form, with every optimizer and update. Only the inputs that these and the
// fetches need have to be fed. Fetches are computed from the state at the step's start.
oar_error *oar_executor_step(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                             oar_fetch *fetches, size_t fetch_count);
// The same with only the named optimizers and `update` ops, which may be none.
oar_error *oar_executor_step_with(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                                  oar_fetch *fetches, size_t fetch_count,
                                  const char *const *updates, size_t update_count);
// Runs the inference form, which changes no weights.
oar_error *oar_executor_infer(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                              oar_fetch *fetches, size_t fetch_count);

// A table of the kernels of the last step, with their mean times so far. Use oar_free().
oar_error *oar_executor_profile(const oar_executor *executor, char **text);
// The same as a Chrome trace, which Perfetto opens.
oar_error *oar_executor_save_trace(const oar_executor *executor, const char *path);

// State is parameters, optimizers' moments, counts and learning rates, and generators.
// Describes state `index`, without its data. False past the last.
bool oar_executor_state_at(const oar_executor *executor, size_t index, oar_feed *state);
oar_error *oar_executor_read_state(oar_executor *executor, oar_fetch *state);
oar_error *oar_executor_write_state(oar_executor *executor, const oar_feed *state);

typedef struct oar_generator {
  uint64_t seed, offset, inference_offset;
} oar_generator;

// `replica` counts those in this process.
// `name` is that of a random op's `generator` attribute, or NULL for the default generator.
oar_error *oar_executor_get_generator(oar_executor *executor, int replica, const char *name,
                                      oar_generator *generator);
oar_error *oar_executor_set_generator(oar_executor *executor, int replica, const char *name,
                                      const oar_generator *generator);

// Writes all state to a safetensors file, which appears whole or not at all. Of several processes,
// all call it and the first writes.
oar_error *oar_executor_save(oar_executor *executor, const char *path);
// Reads all state back, from a file or a run's folder. After an error, none has changed.
oar_error *oar_executor_load(oar_executor *executor, const char *path);
// Reads only the parameters, by name, from a run's folder, any safetensors file or an index of
// shards, converting between floating types. Unless `partial`, it is an error if the file lacks one
// or has it in another shape, or has a weight that the model lacks.
// `report` may be NULL, and gets a line for each tensor that was or was not loaded. Use oar_free().
oar_error *oar_executor_load_weights(oar_executor *executor, const char *path, bool partial,
                                     char **report);
// For an executor that is given another's weights: takes what that one learnt of its data, and
// which rows it held out, as loading its checkpoint would.
oar_error *oar_executor_copy_data_record(oar_executor *executor, const oar_executor *source);

// For files that a host makes from an executor. The first refuses a path that the executor's own
// calls would, and the second then writes it as they do.
oar_error *oar_executor_check_output(const oar_executor *executor, const char *path);
oar_error *oar_executor_write_file(const oar_executor *executor, const char *path,
                                   const void *bytes, size_t size);

// ---- Training on a data set ---------------------------------------------------------------------

typedef enum oar_missing {
  OAR_MISSING_ERROR = 0,
  OAR_MISSING_DROP_ROW = 1,
  OAR_MISSING_FILL_MEAN = 2,
} oar_missing;

// program.proto describes the fields, as those of Data. All but the first two may be 0.
typedef struct oar_data_file {
  const char *input, *file;
  int64_t window, shift;
  const char *const *columns;
  size_t column_count;
  const char *const *categorical;
  size_t categorical_count;
  const char *const *classes;
  size_t class_count;
  bool standardize;
  oar_missing missing;
  const char *decimal_mark;
} oar_data_file;

// A model file's `training` section, less its optimizers. 0 and NULL mean "not set".
typedef struct oar_training {
  size_t size;
  const char *loss;  // If not set, the first optimizer's.
  const char *const *metrics;
  size_t metric_count;
  int64_t batch_size, epochs, steps, eval_every;
  uint64_t seed;  // For the host to pass on in oar_executor_options, as the command does.
  const oar_data_file *train_files;
  size_t train_file_count;
  const oar_data_file *eval_files;
  size_t eval_file_count;
  // OAR_BFLOAT16 or OAR_FLOAT16 for mixed precision. An executor takes this from its program.
  oar_dtype precision;
  int64_t checkpoint_every;
  const char *best_by;  // "loss", or "min:" or "max:" and a metric.
  int64_t patience;
  double eval_fraction;  // Of the training data, held out if there is no evaluation data.
} oar_training;
#define OAR_TRAINING_INIT                                                                         \
  {                                                                                               \
    sizeof(oar_training), NULL, NULL, 0, 0, 0, 0, 0, 0, NULL, 0, NULL, 0, OAR_ANY_DTYPE, 0, NULL, \
        0, 0                                                                                      \
  }

// Fills a struct that began as OAR_TRAINING_INIT.
oar_error *oar_program_get_training(const oar_program *program, oar_training *training);
oar_error *oar_program_set_training(oar_program *program, const oar_training *training);

// Where a run stands. The loss and metrics are over all of `samples`.
typedef struct oar_report {
  const char *split;    // "train" or "eval".
  int64_t step, steps;  // Done, and planned.
  int64_t epoch, epochs;
  int64_t samples;  // Since the split's last line of metrics.
  double seconds;   // Since training began.
  size_t count;
  const char *const *names;  // "loss", then the metrics.
  const double *values;
  int64_t first_step;                       // That the run was resumed from, or 0.
  double samples_per_second, seconds_left;  // NaN until there is a pace to tell them from.
} oar_report;

// Returns false to stop training early, in every process, which is no error.
typedef bool oar_report_callback(const oar_report *report, void *user);

// How a run ended.
typedef struct oar_fit_result {
  size_t size;
  int64_t first_step, step, steps;  // Resumed from, done, and planned.
  int64_t best_step;                // Of the best line by `best_by`, or 0.
  double best_value;
  bool ran_out_of_patience;
} oar_fit_result;
#define OAR_FIT_RESULT_INIT \
  { sizeof(oar_fit_result), 0, 0, 0, 0, 0, false }

typedef struct oar_fit_options {
  size_t size;
  const oar_training *training;  // NULL for the program's own.
  const char *data_dir;          // What relative data files are relative to. NULL for ".".
  // Data in memory, with a row for each sample. It replaces the file for the same input.
  const oar_feed *train_data;
  size_t train_data_count;
  const oar_feed *eval_data;
  size_t eval_data_count;
  // If set, gets the model, metrics, curves and checkpoints. A folder that holds a run is refused,
  // unless `overwrite` or `resume`.
  const char *out_dir;
  bool overwrite;
  bool shuffle;
  oar_report_callback *on_progress;  // Between steps, about ten times a second.
  oar_report_callback *on_metrics;   // With each line of metrics.
  void *user;
  bool resume;             // Go on from the folder's checkpoint, if it has one.
  oar_fit_result *result;  // If set, is filled on success.
  // Before the first step, with each thing about the data that a user would want to know.
  void (*on_note)(const char *note, void *user);
} oar_fit_options;
#define OAR_FIT_OPTIONS_INIT                                                                    \
  {                                                                                             \
    sizeof(oar_fit_options), NULL, NULL, NULL, 0, NULL, 0, NULL, false, true, NULL, NULL, NULL, \
        false, NULL, NULL                                                                       \
  }

// Trains in batches, shuffled by the executor's seed, and evaluates. `options` may be NULL. Each of
// several processes needs all the data, and only the first's `out_dir` counts.
oar_error *oar_executor_fit(oar_executor *executor, const oar_fit_options *options);

// Evaluates once, on what oar_executor_fit() would, and gives `on_metrics` the line. Tables and
// text are read with what training learnt of them, which is part of a checkpoint.
oar_error *oar_executor_evaluate(oar_executor *executor, const oar_fit_options *options);

typedef struct oar_predict_options {
  size_t size;
  const char *table;  // For each input that the output needs and `files` lacks. May be NULL.
  const oar_data_file *files;
  size_t file_count;
  const char *output;    // The value to write. NULL for the program's first output.
  const char *out_file;  // Ends in ".npy" or ".tsv", or else is CSV. "-" is standard output.
  bool probabilities;
  const char *const *keep;  // Columns to copy from the table.
  size_t keep_count;
} oar_predict_options;
#define OAR_PREDICT_OPTIONS_INIT \
  { sizeof(oar_predict_options), NULL, NULL, 0, NULL, NULL, false, NULL, 0 }

// Writes a row for each sample to a file, which appears whole or not at all. `notes`, unless it is
// NULL, gets a line for each thing about the data that a user would want to know. Use oar_free().
oar_error *oar_executor_predict(oar_executor *executor, const oar_predict_options *options,
                                char **notes);

// Says as JSON how oar_executor_predict() would make `output`, or the program's first if that is
// NULL, from a table's columns. docs/data.md has the form. Use oar_free().
oar_error *oar_executor_describe_prediction(oar_executor *executor, const char *output,
                                            char **json);

typedef enum oar_draft_task {
  OAR_TASK_ANY = 0,
  OAR_TASK_CLASSIFY = 1,
  OAR_TASK_REGRESS = 2
} oar_draft_task;

typedef struct oar_draft_options {
  size_t size;
  const char *table;
  const char *const *targets;  // These three lists choose columns.
  size_t target_count;
  const char *const *ignored;
  size_t ignored_count;
  const char *const *categorical;
  size_t categorical_count;
  oar_draft_task task;
  const char *out_file;
  bool overwrite;
  const char *const *missing_words;  // Such as "NA": in the target they are gaps, and no classes.
  size_t missing_word_count;
  const char *decimal_mark;  // As in oar_data_file.
} oar_draft_options;
#define OAR_DRAFT_OPTIONS_INIT                                                                   \
  {                                                                                              \
    sizeof(oar_draft_options), NULL, NULL, 0, NULL, 0, NULL, 0, OAR_TASK_ANY, NULL, false, NULL, \
        0, NULL                                                                                  \
  }

// Writes a model file that learns a table's targets from its other columns. `notes`, unless it is
// NULL, gets a line for each thing that was decided. Use oar_free().
oar_error *oar_draft_model(const oar_draft_options *options, char **notes);

#ifdef __cplusplus
}
#endif

#endif  // OARLOCK_H_
