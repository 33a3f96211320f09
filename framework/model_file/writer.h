// What the parts of the model writer share: allocating messages, and filling in their fields.
//
// The messages live in the writer's arena and borrow their strings from the program. If the arena
// runs out of memory, the helpers here keep working harmlessly, and write.c checks once at the end.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_WRITER_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_WRITER_H_

#include "framework/ir/program.h"
#include "proto/document.h"

typedef struct {
  const oar_program *program;
  oar_arena arena;
  Oarlock__Program model;
  bool omits_weights;  // Whether to leave out the initial values of trainable parameters.

  const bool *needed;  // By value id: whether the value has a name, or a written op reads it.
  char **names;        // By value id: the name in the file, once one has been chosen.
  bool is_in_block;    // While this is true, `names` is indexed by the block's own ids.
  size_t next_suffix;  // The N of the next made-up name, NAME#N.
  oar_hash_table function_names;

  // Stands in for a message that could not be allocated. It is written to, but never serialized.
  union {
    Oarlock__Attribute attribute;
    Oarlock__Op op;
    Oarlock__Function function;
    Oarlock__Optimizer optimizer;
    Oarlock__Training training;
    Oarlock__Initializer initializer;
  } spare;
} oar_model_writer;

// Returns a message with its fields at their defaults. Never returns NULL.
void *oar_new_message(oar_model_writer *w, const ProtobufCMessageDescriptor *descriptor);

// Works as oar_new_message() does, given the message's name in lower case, such as `op_version`.
#define OAR_NEW_MESSAGE(w, kind) oar_new_message(w, &oarlock__##kind##__descriptor)

// Appends a message or a string to a repeated field. protobuf-c stores no capacity, so an array
// counts as full whenever its length is 0 or a power of two.
#define OAR_APPEND_FIELD(w, message, field, item)                                           \
  do {                                                                                      \
    void *item_ = (item);                                                                   \
    if ((w)->arena.failed) break;                                                           \
    size_t count_ = (message)->n_##field;                                                   \
    bool is_full_ = (count_ & (count_ - 1)) == 0;                                           \
    size_t capacity_ = is_full_ ? count_ : count_ + 1;                                      \
    if (oar_arena_grow(&(w)->arena, &(message)->field, count_, &capacity_, sizeof item_)) { \
      (message)->field[(message)->n_##field++] = item_;                                     \
    }                                                                                       \
  } while (0)

// Sets an optional field, and marks it as present only if the value differs from what the field
// held, which in a new message is its default.
#define OAR_SET_FIELD(message, field, value)              \
  do {                                                    \
    (message)->has_##field = (message)->field != (value); \
    (message)->field = (value);                           \
  } while (0)

// Casts `const` away. protobuf-c's fields are not const, but the writer never changes what they
// point to.
static inline void *oar_borrowed(const void *data) { return (void *)data; }

// Converts a tensor. If all its elements are equal, the message holds just one.
Oarlock__Tensor *oar_write_tensor(oar_model_writer *w, const oar_feed *tensor);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_WRITER_H_
