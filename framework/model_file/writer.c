// The model writer's allocation of messages, and its conversion of tensors.
#include "framework/model_file/writer.h"

#include <float.h>
#include <string.h>

enum {
  // One number may stand for fewer elements than this. reader.c has the matching limit.
  MAX_FILLED_ELEMENTS = 1 << 28,
  // Shortening decimals is slow, and nobody reads a tensor that is larger than this.
  MAX_SHORTENED_ELEMENTS = 4096,
};

void *oar_new_message(oar_model_writer *w, const ProtobufCMessageDescriptor *descriptor) {
  void *message = oar_arena_allocate(&w->arena, 1, descriptor->sizeof_message);
  if (!message) message = &w->spare;
  descriptor->message_init(message);
  return message;
}

// Returns the shortest decimal that reads back as the same float32, so that 0.1f is written as 0.1.
static double shortened(double number) {
  for (int digits = FLT_DIG; digits < FLT_DECIMAL_DIG; digits++) {
    double shorter = oar_parse_number(oar_phrasef("%.*g", digits, number).text, NULL);
    if ((float)shorter == (float)number) return shorter;
  }
  return number;
}

// Returns how many elements must be written: 1 if they are all equal, and otherwise all of them.
static size_t count_to_write(const oar_feed *tensor) {
  size_t count = (size_t)oar_product(tensor->shape, tensor->rank);
  if (count <= 1 || count >= MAX_FILLED_ELEMENTS) return count;
  // The elements are all equal exactly if the array equals itself shifted by one element.
  size_t size = oar_dtype_size(tensor->dtype);
  const char *bytes = tensor->data;
  return memcmp(bytes, bytes + size, (count - 1) * size) == 0 ? 1 : count;
}

Oarlock__Tensor *oar_write_tensor(oar_model_writer *w, const oar_feed *tensor) {
  size_t count = count_to_write(tensor);
  void *numbers = oar_arena_allocate(&w->arena, count, sizeof(double));
  Oarlock__Tensor *message = OAR_NEW_MESSAGE(w, tensor);
  if (!numbers) return message;
  OAR_SET_FIELD(message, dtype, (Oarlock__DType)tensor->dtype);
  message->shape = oar_borrowed(tensor->shape);
  message->n_shape = (size_t)tensor->rank;

  if (!oar_is_floating(tensor->dtype)) {
    oar_cast_elements(tensor->dtype, tensor->data, OAR_INT64, numbers, (int64_t)count);
    message->ints = numbers;
    message->n_ints = count;
    return message;
  }
  oar_cast_elements(tensor->dtype, tensor->data, OAR_FLOAT64, numbers, (int64_t)count);
  message->floats = numbers;
  message->n_floats = count;
  if (tensor->dtype == OAR_FLOAT32 && count <= MAX_SHORTENED_ELEMENTS) {
    for (size_t i = 0; i < count; i++) message->floats[i] = shortened(message->floats[i]);
  }
  return message;
}
