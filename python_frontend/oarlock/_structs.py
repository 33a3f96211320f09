"""The structs and constants of oarlock.h for ctypes, under their C names.

oarlock.h documents them, and tests/python_frontend/binding_test.py checks that the two agree.
"""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any

OAR_MAX_RANK = 8
OAR_FORMAT_TEXT, OAR_FORMAT_BINARY = 1, 2
OAR_OPS_JSON = 3
OAR_SGD, OAR_ADAM, OAR_ADAMW, OAR_RMSPROP = 1, 2, 3, 4
OAR_SCHEDULE_CONSTANT, OAR_SCHEDULE_STEP, OAR_SCHEDULE_LINEAR, OAR_SCHEDULE_COSINE = 0, 1, 2, 3
OAR_INHERIT = -1
OAR_MISSING_ERROR, OAR_MISSING_DROP_ROW, OAR_MISSING_FILL_MEAN = 0, 1, 2
OAR_TASK_ANY, OAR_TASK_CLASSIFY, OAR_TASK_REGRESS = 0, 1, 2

OAR_LIST_INPUTS = 1
OAR_LIST_PARAMETERS = 2
OAR_LIST_TRAINABLE_PARAMETERS = 3
OAR_LIST_OUTPUTS = 4
OAR_LIST_VALUES = 5
OAR_LIST_OP_TYPES = 6
OAR_LIST_OPTIMIZERS = 7

OAR_ATTRIBUTE_INT = 1
OAR_ATTRIBUTE_FLOAT = 2
OAR_ATTRIBUTE_BOOL = 3
OAR_ATTRIBUTE_STRING = 4
OAR_ATTRIBUTE_INTS = 5
OAR_ATTRIBUTE_FLOATS = 6
OAR_ATTRIBUTE_TENSOR = 7
OAR_ATTRIBUTE_BLOCK = 8


class _Options(Structure):
    """A struct whose first field is its own size, which the library checks."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=sizeof(self), **fields)


class oar_feed(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class oar_fetch(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("data", c_void_p),
        ("capacity", c_size_t),
        ("rank", c_int),
        ("shape", c_int64 * OAR_MAX_RANK),
        ("result", c_void_p),
    )


class oar_named_size(Structure):
    _fields_ = (("name", c_char_p), ("size", c_int64))


class oar_inspect_options(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("stage", c_char_p),
        ("devices", c_char_p),
        ("batch_size", c_int64),
        ("micro_batches", c_int64),
        ("inference", c_bool),
        ("dot", c_bool),
        ("sizes", POINTER(oar_named_size)),
        ("size_count", c_size_t),
        ("json", c_bool),
    )


class oar_initializer(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("type", c_int),
        ("value", c_double),
        ("low", c_double),
        ("high", c_double),
        ("mean", c_double),
        ("std", c_double),
    )


oar_block_builder = CFUNCTYPE(None, c_void_p, POINTER(c_void_p), c_size_t, c_void_p)


class oar_block(Structure):
    _fields_ = (("build", oar_block_builder), ("user", c_void_p))


class _AttributeValue(Union):
    _fields_ = (
        ("i", c_int64),
        ("f", c_double),
        ("b", c_bool),
        ("s", c_char_p),
        ("ints", POINTER(c_int64)),
        ("floats", POINTER(c_double)),
        ("tensor", POINTER(oar_feed)),
        ("block", POINTER(oar_block)),
    )


class oar_attribute(Structure):
    _anonymous_ = ("_value",)
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("_value", _AttributeValue),
        ("count", c_size_t),
    )


class oar_op_spec(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("type", c_char_p),
        ("inputs", POINTER(c_void_p)),
        ("input_count", c_size_t),
        ("attributes", POINTER(oar_attribute)),
        ("attribute_count", c_size_t),
        ("name", c_char_p),
        ("reuse", c_bool),
    )


class oar_rate_schedule(Structure):
    _fields_ = (
        ("type", c_int),
        ("warmup_steps", c_int64),
        ("steps", c_int64),
        ("step_size", c_int64),
        ("final_factor", c_double),
        ("gamma", c_double),
    )


class oar_parameter_group(Structure):
    _fields_ = (
        ("match", c_char_p),
        ("learning_rate_factor", c_double),
        ("weight_decay", c_double),
        ("frozen", c_int),
    )


class oar_optimizer(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("type", c_int),
        ("name", c_char_p),
        ("parameters", POINTER(c_void_p)),
        ("parameter_count", c_size_t),
        ("learning_rate", c_double),
        ("momentum", c_double),
        ("betas", c_double * 2),
        ("eps", c_double),
        ("weight_decay", c_double),
        ("alpha", c_double),
        ("clip_norm", c_double),
        ("nesterov", c_bool),
        ("schedule", oar_rate_schedule),
        ("groups", POINTER(oar_parameter_group)),
        ("group_count", c_size_t),
    )


class oar_executor_options(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("devices", c_char_p),
        ("seed", c_uint64),
        ("threads", c_int),
        ("optimize", c_bool),
        ("profile", c_bool),
        ("tf32", c_bool),
        ("micro_batches", c_int),
        ("timeout", c_double),
        ("rank", c_int),
        ("world_size", c_int),
        ("nccl_id", c_void_p),
        ("mpi_communicator", c_void_p),
        ("local_rows", c_bool),
        ("debug_nans", c_bool),
    )


class oar_generator(Structure):
    _fields_ = (("seed", c_uint64), ("offset", c_uint64), ("inference_offset", c_uint64))


class oar_data_file(Structure):
    _fields_ = (
        ("input", c_char_p),
        ("file", c_char_p),
        ("window", c_int64),
        ("shift", c_int64),
        ("columns", POINTER(c_char_p)),
        ("column_count", c_size_t),
        ("categorical", POINTER(c_char_p)),
        ("categorical_count", c_size_t),
        ("classes", POINTER(c_char_p)),
        ("class_count", c_size_t),
        ("standardize", c_bool),
        ("missing", c_int),
        ("decimal_mark", c_char_p),
    )


class oar_training(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("loss", c_char_p),
        ("metrics", POINTER(c_char_p)),
        ("metric_count", c_size_t),
        ("batch_size", c_int64),
        ("epochs", c_int64),
        ("steps", c_int64),
        ("eval_every", c_int64),
        ("seed", c_uint64),
        ("train_files", POINTER(oar_data_file)),
        ("train_file_count", c_size_t),
        ("eval_files", POINTER(oar_data_file)),
        ("eval_file_count", c_size_t),
        ("precision", c_int),
        ("checkpoint_every", c_int64),
        ("best_by", c_char_p),
        ("patience", c_int64),
        ("eval_fraction", c_double),
    )


class oar_report(Structure):
    _fields_ = (
        ("split", c_char_p),
        ("step", c_int64),
        ("steps", c_int64),
        ("epoch", c_int64),
        ("epochs", c_int64),
        ("samples", c_int64),
        ("seconds", c_double),
        ("count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("values", POINTER(c_double)),
        ("first_step", c_int64),
        ("samples_per_second", c_double),
        ("seconds_left", c_double),
    )


# These omit the last C argument, `user`. The calling convention lets a callee ignore it.
oar_report_callback = CFUNCTYPE(c_bool, POINTER(oar_report))
oar_note_callback = CFUNCTYPE(None, c_char_p)


class oar_fit_options(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("training", POINTER(oar_training)),
        ("data_dir", c_char_p),
        ("train_data", POINTER(oar_feed)),
        ("train_data_count", c_size_t),
        ("eval_data", POINTER(oar_feed)),
        ("eval_data_count", c_size_t),
        ("out_dir", c_char_p),
        ("overwrite", c_bool),
        ("shuffle", c_bool),
        ("on_progress", oar_report_callback),
        ("on_metrics", oar_report_callback),
        ("user", c_void_p),
        ("resume", c_bool),
        ("result", c_void_p),
        ("on_note", oar_note_callback),
    )


class oar_predict_options(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("table", c_char_p),
        ("files", POINTER(oar_data_file)),
        ("file_count", c_size_t),
        ("output", c_char_p),
        ("out_file", c_char_p),
        ("probabilities", c_bool),
        ("keep", POINTER(c_char_p)),
        ("keep_count", c_size_t),
    )


class oar_draft_options(_Options):
    _fields_ = (
        ("size", c_size_t),
        ("table", c_char_p),
        ("targets", POINTER(c_char_p)),
        ("target_count", c_size_t),
        ("ignored", POINTER(c_char_p)),
        ("ignored_count", c_size_t),
        ("categorical", POINTER(c_char_p)),
        ("categorical_count", c_size_t),
        ("task", c_int),
        ("out_file", c_char_p),
        ("overwrite", c_bool),
        ("missing_words", POINTER(c_char_p)),
        ("missing_word_count", c_size_t),
        ("decimal_mark", c_char_p),
    )
