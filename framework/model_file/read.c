// Reads a model file: its inputs, parameters, initializers and outputs here, and the rest through
// read_ops.c and read_training.c. The reader makes the same calls on the builder as a user would.
#include <math.h>
#include <string.h>

#include "framework/ir/initializer.h"
#include "framework/ir/op_table.h"
#include "framework/ir/parameter.h"
#include "framework/model_file/model_file.h"
#include "framework/model_file/read_ops.h"
#include "framework/model_file/read_training.h"
#include "framework/model_file/upgrade.h"

// From here on, a double cannot hold every integer.
#define EXACT_INTEGER_LIMIT 0x1p53

static void read_input(oar_model_reader *reader, const Oarlock__Input *input) {
  oar_model_reader_set_location(reader, input, "input", input->name);
  if (input->n_dim_name && input->n_dim_name != input->n_shape) {
    oar_fail(reader->b, "shape has %zu sizes, but dim_name has %zu names", input->n_shape,
             input->n_dim_name);
  }
  oar_input(reader->b, input->name, (oar_dtype)input->dtype, oar_rank_of(input->n_shape),
            input->shape, input->n_dim_name ? (const char *const *)input->dim_name : NULL);
}

static oar_initializer read_initializer(oar_model_reader *reader,
                                        const Oarlock__Initializer *message) {
  const oar_initializer_type type = (oar_initializer_type)message->type;
  if (!message->has_type) oar_fail(reader->b, "the initializer has no type");
  if ((message->has_value && type != OAR_INIT_CONSTANT) ||
      ((message->has_low || message->has_high) && type != OAR_INIT_UNIFORM) ||
      ((message->has_mean || message->has_std) && type != OAR_INIT_NORMAL)) {
    oar_fail(reader->b, "value is for CONSTANT, low and high for UNIFORM, mean and std for NORMAL");
  }
  return (oar_initializer){
      .size = sizeof(oar_initializer),
      .type = type,
      .value = message->value,
      .low = message->low,
      .high = message->high,
      .mean = message->mean,
      .std = message->std,
  };
}

// Reads a parameter's explicit value. The element type and the shape may each be given in the
// parameter, in its value, or in both if they agree.
static void read_parameter_value(oar_model_reader *reader, const Oarlock__Parameter *parameter,
                                 oar_feed *tensor) {
  Oarlock__Tensor value = *parameter->value;
  if (!value.has_dtype) value.dtype = parameter->dtype;
  if (!value.n_shape) {
    value.shape = parameter->shape;
    value.n_shape = parameter->n_shape;
  }
  bool dtype_differs = parameter->has_dtype && value.dtype != parameter->dtype;
  bool shape_differs = parameter->n_shape && (value.n_shape != parameter->n_shape ||
                                              memcmp(value.shape, parameter->shape,
                                                     value.n_shape * sizeof *value.shape) != 0);
  if (dtype_differs || shape_differs) {
    oar_fail(reader->b, "the value's type or shape differs from the parameter's");
  }
  if (parameter->initializer) {
    oar_fail(reader->b, "the parameter has both a value and an initializer");
  }
  oar_model_reader_tensor(reader, &value, tensor);
}

static void read_parameter(oar_model_reader *reader, const Oarlock__Parameter *parameter) {
  oar_model_reader_set_location(reader, parameter, "parameter", parameter->name);
  oar_feed tensor = {
      .dtype = (oar_dtype)parameter->dtype,
      .rank = oar_rank_of(parameter->n_shape),
      .shape = parameter->shape,
  };
  if (parameter->value) read_parameter_value(reader, parameter, &tensor);
  tensor.name = parameter->name;

  oar_initializer initializer = OAR_INITIALIZER_INIT;
  if (parameter->initializer) initializer = read_initializer(reader, parameter->initializer);
  // An initializer's value is a double, so parsing may have rounded a large integer that a person
  // wrote. In a stored program, the number was a double before it was written, and nothing is lost.
  bool is_hand_written = !reader->document.program->has_format_version;
  bool may_be_rounded = tensor.dtype == OAR_INT64 && fabs(initializer.value) >= EXACT_INTEGER_LIMIT;
  if (is_hand_written && may_be_rounded) {
    oar_fail(reader->b,
             "an initializer holds a double, which would round so large an integer: "
             "write value { ints: NUMBER } instead");
  }

  oar_value *value = oar_parameter(reader->b, &tensor, &initializer, parameter->trainable);
  if (parameter->has_zero_row) oar_zero_initialize_row(reader->b, value, parameter->zero_row);
}

static void read_initializer_pattern(oar_model_reader *reader,
                                     const Oarlock__Initializer *message) {
  oar_model_reader_set_location(reader, message, "initializer", message->match);
  oar_initializer initializer = read_initializer(reader, message);
  oar_initialize(reader->b, message->match, &initializer);
}

static void read_model(oar_model_reader *reader, const Oarlock__Program *model) {
  oar_builder *b = reader->b;
  oar_model_reader_set_location(reader, NULL, NULL, NULL);
  oar_read_op_versions(reader);
  for (size_t i = 0; i < model->n_input; i++) read_input(reader, model->input[i]);
  for (size_t i = 0; i < model->n_parameter; i++) read_parameter(reader, model->parameter[i]);
  for (size_t i = 0; i < model->n_initializer; i++) {
    read_initializer_pattern(reader, model->initializer[i]);
  }
  oar_model_reader_build_ops(reader);
  for (size_t i = 0; i < model->n_output; i++) {
    oar_model_reader_set_location(reader, NULL, "output", NULL);
    oar_output(b, oar_model_reader_value(reader, model->output[i]));
  }
  for (size_t i = 0; i < model->n_pretrained; i++) {
    oar_model_reader_set_location(reader, NULL, "pretrained", model->pretrained[i]);
    oar_set_pretrained(b, oar_model_reader_value(reader, model->pretrained[i]), true);
  }
  if (model->training) oar_read_training(reader, model->training);
  oar_warn_of_unused_initializers(b->program);
  oar_op_table_reserve_names(b->program);
}

oar_error *oar_model_read(const void *data, size_t size, oar_format format, const char *source,
                          const oar_op_registry *registry, oar_program **result) {
  oar_model_reader reader = {.scratch = &reader.document.arena};
  oar_program *program = NULL;
  oar_error *error = oar_document_parse(data, size, format, source, &reader.document);
  if (!error) error = oar_program_new(reader.document.program->name, registry, &program);
  if (!error) {
    reader.b = &program->builder;
    oar_builder_set_location(reader.b, source, 0);
    read_model(&reader, reader.document.program);
    error = oar_builder_take_error(reader.b);
    if (reader.document.arena.failed) {
      // Running out of memory can cause misleading errors, such as an empty name.
      oar_error_free(error);
      error = oar_out_of_memory();
    }
    // These point into the document, which is about to be freed.
    program->location = (oar_source_info){0};
    reader.b->scope = (oar_scope){0};
  }
  oar_document_free(&reader.document);
  if (error) {
    oar_program_free(program);
    return error;
  }
  *result = program;
  return NULL;
}
