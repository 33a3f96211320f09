// Oarlock: a static-graph training runtime. This is its only header.
//
// A *program* is a model's graph, which you load from a model file or put together with a builder.
// An *executor* compiles a program for its devices and holds its state, such as the weights. It
// runs one step at a time, or trains on a whole data set. A step takes *feeds*, the tensors for the
// program's inputs, and fills *fetches*, the values that you ask for by name.
//
// Errors
// - A function that can fail returns NULL on success, or an error that the caller must free.
// - The library never exits, aborts, prints or installs a signal handler.
//
// Ownership
// - Arguments are borrowed only for the duration of the call, unless a comment says otherwise.
// - A returned pointer belongs to the handle that it came from and lives no longer than that
//   handle, unless a comment tells you to free it. Every function that frees accepts NULL.
//
// Threads
// - Only one thread may use an executor at a time.
// - Any number of threads may read a program and create executors from it, as long as no thread is
//   building on it.
//
// Option structs
// - A struct whose first field is `size` must be initialised with its _INIT macro. The library
//   refuses any other size than its own, because the caller was compiled against another header.
//
// Files
// - A file is written whole or not at all, and keeps its permissions.
// - No call overwrites a file that its program or executor was made from or has read, or a file
//   that belongs to a run (the folder that training writes). There are two exceptions: a program,
//   and an executor's whole state, may be saved back to the file that they were loaded from.
//
// Tensors are dense and row-major. Text is UTF-8.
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

// Returns the version of the library in use, which may be newer than OAR_VERSION.
const char *oar_version(void);

// Frees text that the library returned through a `char **` argument.
void oar_free(void *text);

// Replaces each control character by "?", in place, so that a name from a file cannot act on a
// terminal. The library has already done this to its own messages and listings.
void oar_make_printable(char *text);

// ---- Errors -------------------------------------------------------------------------------------

typedef struct oar_error oar_error;

typedef enum oar_error_code {
  OAR_ERROR_ARGUMENT = 1,  // The call is wrong: it has a bad option or an unknown name.
  OAR_ERROR_PROGRAM = 2,   // The model is malformed, or its shapes or types do not fit.
  OAR_ERROR_DATA = 3,      // A feed, data file or checkpoint does not fit, or is damaged.
  OAR_ERROR_IO = 4,        // The system refused to read or write a file.
  OAR_ERROR_STEP = 5,      // A step failed, for example on a bad label. No state has changed.
  OAR_ERROR_MEMORY = 6,    // There is not enough memory.
  OAR_ERROR_DEVICE = 7,    // A device is missing or has failed.
} oar_error_code;

oar_error_code oar_error_get_code(const oar_error *error);

// Returns one line that names the place and the cause. It is valid until the error is freed.
const char *oar_error_message(const oar_error *error);

void oar_error_free(oar_error *error);

// ---- Tensors ------------------------------------------------------------------------------------

typedef enum oar_dtype {
  OAR_ANY_DTYPE = 0,  // This is allowed only where a comment says so.
  OAR_FLOAT32 = 1,
  OAR_FLOAT64 = 2,
  OAR_FLOAT16 = 3,
  OAR_BFLOAT16 = 4,
  OAR_INT32 = 5,
  OAR_INT64 = 6,
  OAR_UINT8 = 7,
  OAR_BOOL = 8,  // A bool is one byte, which holds 0 or 1.
} oar_dtype;

// Returns a static string such as "float32", or NULL if `dtype` is not an element type.
const char *oar_dtype_name(oar_dtype dtype);

// Returns the number of bytes in an element, or 0 if `dtype` is not an element type.
size_t oar_dtype_size(oar_dtype dtype);

// A named view of a tensor. It owns none of what it points to. `data` must be aligned for the
// element type.
typedef struct oar_feed {
  const char *name;
  oar_dtype dtype;
  int rank;
  const int64_t *shape;
  const void *data;
} oar_feed;

// A request for a named value. The caller sets the first four fields, and the call that receives
// the fetch fills in the answer.
typedef struct oar_fetch {
  const char *name;
  // The element type that the value must have, or OAR_ANY_DTYPE. The call sets the actual type.
  oar_dtype dtype;
  // A buffer for the call to fill, or NULL to read the value from `result` without a copy.
  void *data;
  // The size of `data` in bytes. If it is too small, the call sets the shape and runs nothing.
  size_t capacity;
  int rank;  // The call sets `rank`, `shape` and `result`.
  int64_t shape[OAR_MAX_RANK];
  // The elements. This is `data` if that was given. Otherwise it points to the executor's memory,
  // which is valid until the next call on that executor.
  const void *result;
} oar_fetch;

// A tensor that was read from a file, and that owns its elements.
typedef struct oar_array oar_array;

// Reads an array, which the caller frees with oar_array_free(). `path` is a .npy or IDX file,
// "ARCHIVE:NAME" for an array in a .npz or safetensors file, or "TABLE:COLUMNS" for a table's
// numeric columns. The elements are converted to `dtype` unless that is OAR_ANY_DTYPE. A number
// that an integer type cannot hold exactly is an error.
oar_error *oar_array_load(const char *path, oar_dtype dtype, oar_array **array);

// Fills `view` with a feed of the array that is called `name`. The view borrows both the array and
// the name.
void oar_array_view(const oar_array *array, const char *name, oar_feed *view);

void oar_array_free(oar_array *array);

// Writes a tensor to a .npy file. bfloat16, which NumPy lacks, is written as float32.
oar_error *oar_array_save(const oar_feed *tensor, const char *path);

// Converts `count` elements from one type to another, as the `cast` op does.
oar_error *oar_convert(oar_dtype from, const void *source, oar_dtype to, void *target,
                       size_t count);

// ---- Programs -----------------------------------------------------------------------------------

// A model: its graph of ops, its parameters, its optimizers and its training settings. The caller
// frees each program that it is given with oar_program_free().
typedef struct oar_program oar_program;

// A symbolic tensor in a program's graph. The program owns it.
typedef struct oar_value oar_value;

// The two protobuf encodings of a model file.
typedef enum oar_format { OAR_FORMAT_TEXT = 1, OAR_FORMAT_BINARY = 2 } oar_format;

// Creates an empty program. `name` may be NULL.
oar_error *oar_program_create(const char *name, oar_program **program);

// These read and write a model file. A path that ends in ".pb" holds the binary encoding, and any
// other path holds text.
oar_error *oar_program_load(const char *path, oar_program **program);
oar_error *oar_program_save(const oar_program *program, const char *path);

// Finds the checkpoint file that `path` stands for. For a run's folder, that is the best checkpoint
// if there is one and `last` is false, and otherwise the last checkpoint. Any other path stands for
// itself. Free `*file` with oar_free().
oar_error *oar_find_checkpoint(const char *path, bool last, char **file);

// Loads the model that is stored in a checkpoint or a run's folder, without its weights. All its
// parameters are marked as pretrained, so call oar_executor_load() on its executor before you run
// it.
oar_error *oar_program_load_checkpoint(const char *path, oar_program **program);

// Records a file that the program was made from or will be fed from, so that no call overwrites it.
oar_error *oar_program_add_source(oar_program *program, const char *path);

// Reads a model from memory. Error messages use `source` in place of a file name.
oar_error *oar_program_parse(const void *data, size_t size, oar_format format, const char *source,
                             oar_program **program);

// Returns the contents of the program's model file in `*data`, followed by a NUL that `*size` does
// not count. Free `*data` with oar_free().
oar_error *oar_program_serialize(const oar_program *program, oar_format format, char **data,
                                 size_t *size);

// Creates a copy of the program in which every op behaves as it does in inference mode. The copy
// has the same value names, and no optimizers or updates.
oar_error *oar_program_for_inference(const oar_program *program, oar_program **result);

// Creates a copy of the program in which the composite ops of the given `types` are replaced by
// their decompositions. If `types` is NULL, all composite ops are replaced. The copy has the same
// value names and optimizers, and draws the same random numbers. Gradients that are appended
// afterwards, including an optimizer's, are those of the decompositions.
oar_error *oar_program_decompose(const oar_program *program, const char *const *types,
                                 size_t type_count, oar_program **result);

// Frees the program and its values. Executors and other programs that were made from it stay valid.
void oar_program_free(oar_program *program);

const char *oar_program_name(const oar_program *program);

// Looks up a value by its name.
oar_error *oar_program_find(const oar_program *program, const char *name, oar_value **value);

typedef enum oar_listing {
  OAR_LIST_INPUTS = 1,
  OAR_LIST_PARAMETERS = 2,
  OAR_LIST_TRAINABLE_PARAMETERS = 3,
  OAR_LIST_OUTPUTS = 4,
  OAR_LIST_VALUES = 5,      // Every name that can be fetched.
  OAR_LIST_OP_TYPES = 6,    // The type of each op, in order.
  OAR_LIST_OPTIMIZERS = 7,  // The name of each optimizer.
} oar_listing;

// Stores up to `capacity` names of a listing in `names`, and returns how many the listing has. The
// program owns the names.
size_t oar_program_list(const oar_program *program, oar_listing listing, const char **names,
                        size_t capacity);

// Returns the value's name. Inside a rule (see oar_rule), values have no names and this is NULL.
const char *oar_value_name(const oar_value *value);

oar_dtype oar_value_dtype(const oar_value *value);
int oar_value_rank(const oar_value *value);

// Returns the size of an axis, where axis -1 is the last. The result is -1 if there is no such
// axis, or if the size is *dynamic*, which means that the feeds of each step decide it.
int64_t oar_value_size(const oar_value *value, int axis);

// Returns the name of a dynamic size, such as "batch" or "4*batch", or NULL for a fixed size.
const char *oar_value_size_name(const oar_value *value, int axis);

// A number to use for a dynamic size.
typedef struct oar_named_size {
  const char *name;  // The name that oar_value_size_name() gives for an input's axis.
  int64_t size;
} oar_named_size;

typedef struct oar_inspect_options {
  size_t size;
  // The stage of compilation to show: "summary" (the default), "forward", "backward", "passes",
  // "optimized" or "plan".
  const char *stage;
  // The devices to compile for in the last three stages, written as in oar_executor_options.
  const char *devices;
  int64_t batch_size;  // 0 means the program's training batch size, or 1 if it has none.
  int64_t micro_batches;
  bool inference;               // Show inference mode instead of a training step.
  bool dot;                     // Give the stage's graph in Graphviz's DOT language.
  const oar_named_size *sizes;  // Numbers for the dynamic sizes besides the batch size.
  size_t size_count;
  bool json;  // Give the "plan" stage as JSON, whose fields docs/command-line.md lists.
} oar_inspect_options;
#define OAR_INSPECT_OPTIONS_INIT \
  { sizeof(oar_inspect_options), NULL, NULL, 0, 1, false, false, NULL, 0, false }

// Describes a program at one stage of its compilation. `options` may be NULL. Free `*text` with
// oar_free().
oar_error *oar_program_inspect(const oar_program *program, const oar_inspect_options *options,
                               char **text);

// Finds the number that oar_program_inspect() uses for the inputs' dynamic size `name`. That is its
// entry in `options->sizes`, if it has one. Otherwise it is the `window` with which the training
// data fill that axis, or failing that, the batch size.
oar_error *oar_program_assume_size(const oar_program *program, const oar_inspect_options *options,
                                   const char *name, int64_t *size);

// ---- Building -----------------------------------------------------------------------------------
//
// A builder remembers its first error. From then on its functions do nothing and return NULL, so
// calls can be nested like a formula, with one call of oar_builder_take_error() at the end.

typedef struct oar_builder oar_builder;

// Returns the builder that adds to the program. The program owns it.
oar_builder *oar_program_builder(oar_program *program);

// Hands the remembered error, or NULL, to the caller, after which the builder works again. The call
// that failed has left nothing in the program.
oar_error *oar_builder_take_error(oar_builder *builder);

// Gives the builder an error with this message. A rule calls it to refuse its op.
void oar_builder_fail(oar_builder *builder, const char *message);

// Sets the source location that errors will give for the ops added next. `file` may be NULL.
void oar_builder_set_location(oar_builder *builder, const char *file, int line);

// Declares an input. A -1 in `shape` is a dynamic size, which the feed decides. `size_names` has a
// name for each axis, and dynamic sizes with the same name must be equal in a step. `size_names`
// may be NULL, and so may its entries.
oar_value *oar_input(oar_builder *builder, const char *name, oar_dtype dtype, int rank,
                     const int64_t *shape, const char *const *size_names);

// Lists a value as one of the program's outputs. Inside a block, it adds the value as the block's
// next result instead.
void oar_output(oar_builder *builder, oar_value *value);

// How a parameter's initial value is drawn. The Initializer message in program.proto describes the
// types, and the fields of oar_initializer that each one reads.
typedef enum oar_initializer_type {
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

// Declares a parameter with the name, element type and shape of `tensor`. Its initial value is a
// copy of the tensor's data. If `data` is NULL, `initializer` gives the initial value instead, and
// if that is NULL too, the default applies.
oar_value *oar_parameter(oar_builder *builder, const oar_feed *tensor,
                         const oar_initializer *initializer, bool trainable);

// Marks a parameter as one whose weights come from elsewhere. An executor refuses to run until
// every pretrained parameter has been written or loaded.
void oar_set_pretrained(oar_builder *builder, oar_value *parameter, bool pretrained);

// Sets the initializer of the parameters whose names match a shell pattern, such as "*.bias". If
// several patterns match a name, the last one wins.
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

// Builds a *block*: a subgraph that is a branch of an `if` or a part of a loop. The function is
// called once, while the block's op is being built. It adds ops on the `arguments`, and passes each
// result to oar_output(). It may also use any value that was built earlier. Parameters that it
// declares belong to the program, but its other values exist only inside the block.
typedef void oar_block_builder(oar_builder *builder, oar_value *const *arguments, size_t count,
                               void *user);
typedef struct oar_block {
  oar_block_builder *build;
  void *user;  // Passed to `build`.
} oar_block;

// A named setting of an op. `type` says which member of the union holds its value.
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
  size_t count;  // The length of `ints` or `floats`.
} oar_attribute;

// These macros are initialisers for an oar_attribute of each type.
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

// An op to add to a program.
typedef struct oar_op_spec {
  size_t size;
  const char *type;
  oar_value *const *inputs;  // A NULL entry skips an optional input.
  size_t input_count;
  const oar_attribute *attributes;
  size_t attribute_count;
  // The name of the op and of its first output. The default is TYPE_0, TYPE_1 and so on.
  const char *name;
  bool reuse;  // Use the parameters that an earlier layer of the same name created.
} oar_op_spec;

// Adds an op and returns its first output. oar_builder_output() gives the others.
oar_value *oar_build(oar_builder *builder, const oar_op_spec *spec);

// Returns output `index` of the op that oar_build() added last, or NULL if there is no such output.
oar_value *oar_builder_output(const oar_builder *builder, size_t index);

// OAR_OP is a short form of oar_build(), for C only:
//   OAR_OP(b, "linear", OAR_INPUTS(x), OAR_ATTRIBUTES(OAR_INT("units", 10)), .name = "head")
#define OAR_OP(builder, op_type, ...) \
  oar_build(builder, &(oar_op_spec){.size = sizeof(oar_op_spec), .type = (op_type), __VA_ARGS__})
#define OAR_INPUTS(...)                   \
  .inputs = (oar_value *[]){__VA_ARGS__}, \
  .input_count = sizeof((oar_value *[]){__VA_ARGS__}) / sizeof(oar_value *)
#define OAR_ATTRIBUTES(...)                     \
  .attributes = (oar_attribute[]){__VA_ARGS__}, \
  .attribute_count = sizeof((oar_attribute[]){__VA_ARGS__}) / sizeof(oar_attribute)

// Adds a scalar constant with the element type of `like`, which must be able to hold `number`. For
// a half type, the constant is a weak cast: arithmetic on it reads the unrounded number. For an
// integer beyond 2^53, which a double cannot carry, build a "constant" op with OAR_INT instead.
oar_value *oar_scalar_like(oar_builder *builder, const oar_value *like, double number);

// Renames an op's output, which must not be a loss or a metric. If the op had the same name as the
// output, it is renamed too, unless its random numbers, its parameters or its other outputs depend
// on its name.
void oar_rename(oar_builder *builder, oar_value *value, const char *name);

// ---- Gradients and optimizers -------------------------------------------------------------------

// Adds the ops that compute the gradient of sum(y * y_gradient) with respect to each of the `count`
// values in `xs`, and stores the results in `gradients`. A NULL `y_gradient` stands for ones. No
// gradient flows through the values in `stops`.
//
// The gradient of X is named X@grad, or X@grad_1 and so on if that name is taken. If `y` does not
// depend on X, its gradient is NULL.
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

// A learning-rate schedule. The Schedule message in program.proto describes its fields.
typedef struct oar_rate_schedule {
  oar_rate_schedule_type type;
  int64_t warmup_steps, steps, step_size;
  double final_factor, gamma;
} oar_rate_schedule;

// In a parameter group, this leaves a setting as the optimizer or an earlier group has it.
#define OAR_INHERIT (-1)

// Settings for some of an optimizer's parameters. The ParameterGroup message in program.proto
// describes its fields.
typedef struct oar_parameter_group {
  const char *match;
  double learning_rate_factor, weight_decay;
  int frozen;
} oar_parameter_group;
#define OAR_PARAMETER_GROUP_INIT(match) \
  { match, OAR_INHERIT, OAR_INHERIT, OAR_INHERIT }

// An optimizer's settings. The Optimizer message in program.proto describes its fields.
typedef struct oar_optimizer {
  size_t size;
  oar_optimizer_type type;
  const char *name;
  // The parameters to update. NULL means every trainable parameter that the program has so far.
  oar_value *const *parameters;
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

// Adds an optimizer, so that each training step updates parameters to reduce `loss`, a scalar.
void oar_minimize(oar_builder *builder, oar_value *loss, const oar_optimizer *optimizer);

// Returns the program's warning number `index`, or NULL past the last. A warning describes
// something that is legal but probably a mistake, such as a parameter that no optimizer's loss
// depends on.
const char *oar_program_warning(const oar_program *program, size_t index);

// ---- Op definitions -----------------------------------------------------------------------------

typedef enum oar_ops_style {
  OAR_OPS_TEXT = 1,
  OAR_OPS_MARKDOWN = 2,
  OAR_OPS_JSON = 3
} oar_ops_style;

// Describes one public op type, or lists all the public types if `type` is NULL. Types that only
// the library emits, such as those in a saved backward graph, are left out. Free `*text` with
// oar_free().
//
// OAR_OPS_JSON gives an array of these objects:
//   {type, summary, layer, no_gradient, inputs: [{name, use, dtypes}], outputs: [{name, use}],
//    attributes: [{name, type, summary, required, default, choices}]}
// - `use` is "required", "optional", "variadic" or "setting". A setting is an optional input that
//   overrides the attribute of the same name.
// - `no_gradient` is the reason why the op has no gradient, or null.
// - `default` may be null. If it is not finite, it is "inf", "-inf" or "nan".
// - `choices` may be absent.
oar_error *oar_ops_describe(const char *type, oar_ops_style style, char **text);

typedef struct oar_op oar_op;          // One op in a graph. Its program owns it.
typedef struct oar_op_def oar_op_def;  // The definition of an op type.

size_t oar_op_input_count(const oar_op *op);

// Returns the op's input `index`, or NULL if that input was left out.
oar_value *oar_op_input(const oar_op *op, size_t index);

// Returns an attribute's given value or else its default, converted to the declared type. Returns
// NULL if it has neither. One case is not converted: a float attribute that stands for a tensor
// element, such as a bound of "clip", stays an int if it was given an int that no double can hold.
const oar_attribute *oar_op_attribute(const oar_op *op, const char *name);

// Returns the op that produces a value. Together with the oar_op_ functions, this lets an exporter
// walk a program backwards from its outputs. An input comes from an op of type "input", and a
// parameter from an op of type "state".
const oar_op *oar_value_op(const oar_value *value);

const char *oar_op_type(const oar_op *op);

// Returns the op's output `index`, or NULL past the last.
oar_value *oar_op_output(const oar_op *op, size_t index);

// These return an argument and a result of the block in the op's attribute `name`, or NULL past the
// last. Walking back from the block's results leads to its arguments. The arguments stand for the
// op's inputs in order, except that the predicate of an `if` has none. Outer values that the block
// captures are among the op's inputs.
oar_value *oar_op_block_argument(const oar_op *op, const char *name, size_t index);
oar_value *oar_op_block_result(const oar_op *op, const char *name, size_t index);

// A *rule* builds the outputs of `op` from other ops, and stores them in `outputs`. It must also
// work when sizes are dynamic.
typedef void oar_rule(oar_builder *builder, const oar_op *op, oar_value **outputs, void *user);

// What a VJP (vector-Jacobian product) rule is given: the forward op, its inputs and outputs, and
// the gradient of each output.
typedef struct oar_vjp_args {
  const oar_op *op;
  oar_value *const *inputs;
  oar_value *const *outputs;
  oar_value *const *output_grads;  // A floating output that the loss does not use has zeros.
  const bool *stop_gradients;      // True for each input whose gradient is not needed.
  size_t input_count, output_count;
} oar_vjp_args;

// Builds the gradient of each input whose `stop_gradients` entry is false, and stores it in
// `input_grads`. Leaving such an entry NULL is an error, so use the scalar 0 for a gradient of
// zeros. The gradient of an input that was broadcast may be left in the output's shape.
typedef void oar_vjp_rule(oar_builder *builder, const oar_vjp_args *args, oar_value **input_grads,
                          void *user);

// Computes an op on the host, by writing to each output's `data`. It is called on the thread that
// runs the step. It returns NULL on success, or a message that fails the step. The message must
// stay valid until the step returns.
typedef const char *oar_host_kernel(const oar_op *op, const oar_feed *inputs,
                                    const oar_fetch *outputs, void *user);

// Upgrades an op in a model file from `version` to `version + 1`. It rewrites the op's `count`
// attributes in place and returns their new number, which is at most `capacity`. Any memory that it
// points them at must stay valid until the model has been loaded.
typedef size_t oar_upgrade(int version, oar_attribute *attributes, size_t count, size_t capacity,
                           void *user);

// Starts the definition of your own op type. Describe it with the calls below, and finish with
// oar_op_def_register(). That call reports any mistake in the earlier ones, and also a NULL result
// here, so nothing needs checking before it. `user` is passed to all the op's callbacks, and must
// stay valid for as long as they can be called.
oar_op_def *oar_op_def_create(const char *type, const char *summary, void *user);

void oar_op_def_add_input(oar_op_def *def, const char *name, bool optional);

// Adds a last input that takes one or more values. An op with a host kernel can be given at most 12
// inputs in all.
void oar_op_def_add_variadic_input(oar_op_def *def, const char *name);

void oar_op_def_add_output(oar_op_def *def, const char *name);

// Adds an attribute with the name and type of `attribute`. Unless it is `required`, the value of
// `attribute` is the default.
void oar_op_def_add_attribute(oar_op_def *def, const oar_attribute *attribute, bool required);

// Defines the op in terms of other ops. It then runs on every device, is fused with its neighbours,
// and has a gradient.
void oar_op_def_set_decomposition(oar_op_def *def, oar_rule *decomposition);

// Defines the op by a host callback, instead of a decomposition. The `like` rule gives the outputs'
// element types and shapes, by building values that have them. Those values are never computed. If
// `like` is NULL, each output has the type and shape of the first input.
void oar_op_def_set_kernel(oar_op_def *def, oar_host_kernel *kernel, oar_rule *like);

// Sets the op's gradient rule. An op with a host kernel has no gradient without one.
void oar_op_def_set_vjp(oar_op_def *def, oar_vjp_rule *vjp);

// Sets the op type's version, which is 1 by default. A saved model records any later version. When
// a model with an older version is loaded, `upgrade` is called for each version in between.
void oar_op_def_set_version(oar_op_def *def, int version, oar_upgrade *upgrade);

// Registers the op type for the rest of the process's life, on all threads. It hides any built-in
// type of the same name. The call takes ownership of `def`, even when it fails.
oar_error *oar_op_def_register(oar_op_def *def);

// ---- Running ------------------------------------------------------------------------------------

// A program that is ready to run on some devices, together with its state. An executor has one
// *replica* of the state on each device, and each replica computes a shard of the batch.
typedef struct oar_executor oar_executor;

typedef struct oar_executor_options {
  size_t size;
  // "cpu" (or NULL), "cuda:N", or a list of devices of one kind, such as "cuda:0,cuda:1". Plain
  // "cuda" means every GPU or, in one of several processes, that process's own GPU.
  const char *devices;
  uint64_t seed;  // Decides the initial weights, the order of the data and every random op.
  // The number of threads for each replica. 0 divides the available CPUs among the replicas, and 1
  // starts no worker threads.
  int threads;
  // If false, every op runs its reference kernel, with no fusion and no reuse of buffers.
  bool optimize;
  bool profile;  // Time each kernel, for oar_executor_profile().
  bool tf32;     // Let a GPU round the operands of float32 matmuls to 10 bits of mantissa.

  // Each replica processes its shard in this many parts, one after another, to need less memory.
  int micro_batches;
  double timeout;  // The longest time, in seconds, that a replica waits for another.

  // The next fields are for a job of several processes. Each process has one device, and all make
  // the same calls in the same order. Give either `rank`, `world_size` and `nccl_id`, or
  // `mpi_communicator`. Under mpirun neither is needed, but a `world_size` of 1 makes an executor
  // run on its own even there.
  int rank, world_size;
  const void *nccl_id;           // The OAR_NCCL_ID_BYTES of an ncclUniqueId, the same on all ranks.
  const void *mpi_communicator;  // Points to an MPI_Comm. The host starts and ends MPI.
  // If true, each process feeds only its own samples, and the batch is all of those in order of
  // rank. If false, each process feeds the whole batch.
  bool local_rows;

  bool debug_nans;  // Fail a step at the first op that gives a NaN, and name that op. This is slow.
} oar_executor_options;
#define OAR_EXECUTOR_OPTIONS_INIT                                                                  \
  {                                                                                                \
    sizeof(oar_executor_options), NULL, 0, 0, true, false, false, 1, 300, 0, 0, NULL, NULL, false, \
        false                                                                                      \
  }
#define OAR_NCCL_ID_BYTES 128

// Writes a new id of OAR_NCCL_ID_BYTES bytes. One rank calls this and sends the bytes to the
// others. That rank must stay alive until all have joined.
oar_error *oar_nccl_id_create(void *id);

// Lists the devices, one on each line. For a kind of device that cannot be used, a line says why.
// Free `*text` with oar_free().
oar_error *oar_devices_describe(char **text);

// Creates an executor and initialises its state. The executor keeps a snapshot of the program, so
// the program may be changed or freed afterwards. `options` may be NULL. Free the executor with
// oar_executor_free().
oar_error *oar_executor_create(const oar_program *program, const oar_executor_options *options,
                               oar_executor **executor);

void oar_executor_free(oar_executor *executor);

// Returns the number of replicas in this process.
int oar_executor_replica_count(const oar_executor *executor);

// Returns the rank of this process's first replica.
int oar_executor_rank(const oar_executor *executor);

// Returns the number of replicas in all processes.
int oar_executor_world_size(const oar_executor *executor);

// Runs one step in training mode, with every optimizer and `update` op. You need to feed only the
// inputs that those and the fetches depend on. Fetches are computed from the state as it was at the
// start of the step. If the step fails, no state changes.
oar_error *oar_executor_step(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                             oar_fetch *fetches, size_t fetch_count);

// Runs a training step with only the optimizers and `update` ops that are named in `updates`. The
// list may be empty.
oar_error *oar_executor_step_with(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                                  oar_fetch *fetches, size_t fetch_count,
                                  const char *const *updates, size_t update_count);

// Runs one step in inference mode, which changes no weights.
oar_error *oar_executor_infer(oar_executor *executor, const oar_feed *feeds, size_t feed_count,
                              oar_fetch *fetches, size_t fetch_count);

// Gives a table of the last step's kernels, with their mean times so far. The executor must have
// been created with `profile`. Free `*text` with oar_free().
oar_error *oar_executor_profile(const oar_executor *executor, char **text);

// Writes the same profile as a Chrome trace, which Perfetto opens.
oar_error *oar_executor_save_trace(const oar_executor *executor, const char *path);

// An executor's *state* is the named tensors that last from step to step: parameters, random
// generators, and each optimizer's moments, step count and learning rate.
//
// This function gives the name, type and shape of state tensor `index`, without its data. It
// returns false past the last.
bool oar_executor_state_at(const oar_executor *executor, size_t index, oar_feed *state);

// Reads the state tensor that the fetch names.
oar_error *oar_executor_read_state(oar_executor *executor, oar_fetch *state);

// Overwrites the state tensor that the feed names.
oar_error *oar_executor_write_state(oar_executor *executor, const oar_feed *state);

// The state of a random generator. docs/randomness.md says how its numbers are used.
typedef struct oar_generator {
  uint64_t seed, offset, inference_offset;
} oar_generator;

// These read and write a generator of one replica. `replica` is an index among the replicas in this
// process. `name` is the `generator` attribute of a random op, or NULL for the default generator.
oar_error *oar_executor_get_generator(oar_executor *executor, int replica, const char *name,
                                      oar_generator *generator);
oar_error *oar_executor_set_generator(oar_executor *executor, int replica, const char *name,
                                      const oar_generator *generator);

// Writes all state to a checkpoint, which is a safetensors file. In a job of several processes, all
// of them call this and the first one writes.
oar_error *oar_executor_save(oar_executor *executor, const char *path);

// Reads all state back from a checkpoint or a run's folder. After an error, no state has changed.
oar_error *oar_executor_load(oar_executor *executor, const char *path);

// Reads only the parameters, by name, converting between floating types. `path` is a run's folder,
// any safetensors file, or the index of a sharded one. Unless `partial` is true, it is an error if
// the file lacks a parameter, has one in another shape, or has a weight that the model lacks.
//
// If `report` is not NULL, it receives a line for each tensor that says whether it was loaded. Free
// `*report` with oar_free().
oar_error *oar_executor_load_weights(oar_executor *executor, const char *path, bool partial,
                                     char **report);

// Copies from `source` its preprocessing state (such as class names and column scaling) and its
// record of which rows were held out, as loading its checkpoint would. Call this on an executor to
// which you have given the weights of `source`.
oar_error *oar_executor_copy_data_record(oar_executor *executor, const oar_executor *source);

// These give a host's own output files the protection that the library's have. The first returns an
// error for a path that the executor's own calls would refuse to write. The second makes that check
// and then writes the file, whole or not at all.
oar_error *oar_executor_check_output(const oar_executor *executor, const char *path);
oar_error *oar_executor_write_file(const oar_executor *executor, const char *path,
                                   const void *bytes, size_t size);

// ---- Training on a data set ---------------------------------------------------------------------

// What to do with a table's row in which a value is missing.
typedef enum oar_missing {
  OAR_MISSING_ERROR = 0,
  OAR_MISSING_DROP_ROW = 1,
  OAR_MISSING_FILL_MEAN = 2,
} oar_missing;

// A file that holds an input's samples. The Data message in program.proto describes the fields. All
// of them except `input` and `file` may be 0.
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

// A model file's `training` section, without its optimizers. The Training message in program.proto
// describes the fields. 0 and NULL mean "not set".
typedef struct oar_training {
  size_t size;
  const char *loss;  // The default is the first optimizer's loss.
  const char *const *metrics;
  size_t metric_count;
  int64_t batch_size, epochs, steps, eval_every;
  // The library does not apply this seed itself. The host passes it on in oar_executor_options, as
  // the `oarlock` command does.
  uint64_t seed;
  const oar_data_file *train_files;
  size_t train_file_count;
  const oar_data_file *eval_files;
  size_t eval_file_count;
  // OAR_BFLOAT16 or OAR_FLOAT16 for mixed precision. An executor takes this setting from its
  // program.
  oar_dtype precision;
  int64_t checkpoint_every;
  const char *best_by;  // "loss", or "min:" or "max:" followed by a metric's name.
  int64_t patience;
  // The fraction of the training data to hold out, if there is no evaluation data.
  double eval_fraction;
} oar_training;
#define OAR_TRAINING_INIT                                                                         \
  {                                                                                               \
    sizeof(oar_training), NULL, NULL, 0, 0, 0, 0, 0, 0, NULL, 0, NULL, 0, OAR_ANY_DTYPE, 0, NULL, \
        0, 0                                                                                      \
  }

// Fills a struct that was initialised with OAR_TRAINING_INIT. The program owns the strings and
// arrays that it then points to.
oar_error *oar_program_get_training(const oar_program *program, oar_training *training);

// Replaces the program's training settings by a copy of `training`.
oar_error *oar_program_set_training(oar_program *program, const oar_training *training);

// The progress of a run, as a callback receives it. The report, and all that it points to, is valid
// only during the callback.
typedef struct oar_report {
  const char *split;         // "train" or "eval".
  int64_t step, steps;       // The steps done so far, and the steps planned.
  int64_t epoch, epochs;     // The current epoch, counting from 1, and the epochs planned.
  int64_t samples;           // The samples since this split's last line of metrics.
  double seconds;            // The time since training began.
  size_t count;              // The length of `names` and `values`.
  const char *const *names;  // "loss", then the metrics.
  const double *values;      // The loss and the metrics, each taken over all the `samples`.
  int64_t first_step;        // The step that the run was resumed from, or 0.
  // These two estimates are NaN until enough steps have been timed.
  double samples_per_second, seconds_left;
} oar_report;

// Returns true to go on. Returning false stops training early in every process, and is not an
// error.
typedef bool oar_report_callback(const oar_report *report, void *user);

// How a run ended.
typedef struct oar_fit_result {
  size_t size;
  // The step that the run was resumed from, the steps done, and the steps planned.
  int64_t first_step, step, steps;
  int64_t best_step;  // The step of the best line of metrics according to `best_by`, or 0.
  double best_value;
  bool ran_out_of_patience;
} oar_fit_result;
#define OAR_FIT_RESULT_INIT \
  { sizeof(oar_fit_result), 0, 0, 0, 0, 0, false }

typedef struct oar_fit_options {
  size_t size;
  const oar_training *training;  // NULL means the program's own settings.
  const char *data_dir;          // The base of relative data paths. NULL means ".".
  // Data in memory, with a row for each sample. A feed takes the place of its input's data file.
  const oar_feed *train_data;
  size_t train_data_count;
  const oar_feed *eval_data;
  size_t eval_data_count;
  // If set, the run's folder, which receives the model, metrics, curves and checkpoints. A folder
  // that already holds a run is refused, unless `overwrite` or `resume` is true.
  const char *out_dir;
  bool overwrite;
  bool shuffle;
  oar_report_callback *on_progress;  // Called between steps, about ten times a second.
  oar_report_callback *on_metrics;   // Called with each line of metrics.
  void *user;                        // Passed to the callbacks.
  bool resume;                       // Continue from the checkpoint in `out_dir`, if it has one.
  oar_fit_result *result;            // If set, this is filled when training succeeds.
  // Called before the first step, once for each fact about the data that a user should know.
  void (*on_note)(const char *note, void *user);
} oar_fit_options;
#define OAR_FIT_OPTIONS_INIT                                                                    \
  {                                                                                             \
    sizeof(oar_fit_options), NULL, NULL, NULL, 0, NULL, 0, NULL, false, true, NULL, NULL, NULL, \
        false, NULL, NULL                                                                       \
  }

// Trains on a data set in batches, and evaluates. The executor's seed decides the shuffling.
// `options` may be NULL. In a job of several processes, each process needs all the data, and only
// the first one's `out_dir` is used.
oar_error *oar_executor_fit(oar_executor *executor, const oar_fit_options *options);

// Evaluates once, on the data that oar_executor_fit() would evaluate on, and passes the result to
// `on_metrics`. Tables and text are encoded with the preprocessing state from training, which is
// part of a checkpoint.
oar_error *oar_executor_evaluate(oar_executor *executor, const oar_fit_options *options);

typedef struct oar_predict_options {
  size_t size;
  // A table that supplies each input that the output needs and `files` lacks. It may be NULL.
  const char *table;
  const oar_data_file *files;
  size_t file_count;
  const char *output;  // The value to write. NULL means the program's first output.
  // The format is .npy or TSV if the name ends in ".npy" or ".tsv", and otherwise CSV. "-" means
  // standard output.
  const char *out_file;
  bool probabilities;
  const char *const *keep;  // Columns to copy from the table to the output.
  size_t keep_count;
} oar_predict_options;
#define OAR_PREDICT_OPTIONS_INIT \
  { sizeof(oar_predict_options), NULL, NULL, 0, NULL, NULL, false, NULL, 0 }

// Runs inference on every sample, and writes a file with a row for each. If `notes` is not NULL, it
// receives a line for each fact about the data that a user should know. Free `*notes` with
// oar_free().
oar_error *oar_executor_predict(oar_executor *executor, const oar_predict_options *options,
                                char **notes);

// Describes, as JSON, how oar_executor_predict() would compute `output` from a table's columns. A
// NULL `output` means the program's first. docs/data.md gives the format. Free `*json` with
// oar_free().
oar_error *oar_executor_describe_prediction(oar_executor *executor, const char *output,
                                            char **json);

// The kind of model that oar_draft_model() generates. With OAR_TASK_ANY, the targets decide.
typedef enum oar_draft_task {
  OAR_TASK_ANY = 0,
  OAR_TASK_CLASSIFY = 1,
  OAR_TASK_REGRESS = 2
} oar_draft_task;

typedef struct oar_draft_options {
  size_t size;
  const char *table;
  const char *const *targets;  // The columns to predict.
  size_t target_count;
  const char *const *ignored;  // The columns to leave out.
  size_t ignored_count;
  const char *const *categorical;  // The columns to treat as categories.
  size_t categorical_count;
  oar_draft_task task;
  const char *out_file;
  bool overwrite;
  // Words such as "NA" that mark a missing value in a target column, and so are not class names.
  const char *const *missing_words;
  size_t missing_word_count;
  const char *decimal_mark;  // "." or ",", as in oar_data_file.
} oar_draft_options;
#define OAR_DRAFT_OPTIONS_INIT                                                                   \
  {                                                                                              \
    sizeof(oar_draft_options), NULL, NULL, 0, NULL, 0, NULL, 0, OAR_TASK_ANY, NULL, false, NULL, \
        0, NULL                                                                                  \
  }

// Generates a model file that learns to predict a table's target columns from its other columns, as
// `oarlock init` does. If `notes` is not NULL, it receives a line for each decision that was made.
// Free `*notes` with oar_free().
oar_error *oar_draft_model(const oar_draft_options *options, char **notes);

#ifdef __cplusplus
}
#endif

#endif  // OARLOCK_H_
