// Sketches: programs and their feeds in a notation short enough for tables of test cases. They are
// built through oarlock.h alone.
//
//   x = [[1, 2], [3, 4]]; w = parameter float32<2>; loss = sum(multiply(x, w), axis=[0, 1])
//   gradients(loss, x, w); sgd(loss, learning_rate=0.1)
//
// A tensor is an input, whose feed the sketch keeps, unless it follows `parameter` or `buffer` (a
// parameter that is not trained). It has up to three parts, each optional:
//
//   int64, T          its element type: by default float32, and for T the sketch's `dtype`
//   <m, 3>            its shape, in which the sketch's `sizes` stand as symbols
//   [1, 2], 7, ~0:n   its elements, one that fills it, or a range to draw them from
//
// Among an op's arguments, a bare number is a constant of the other operands' type, `_` skips an
// input, and KEY=VALUE sets an attribute. `gradients`, `sgd`, `adam` and `adamw` are not ops, but
// the calls of those names. A block has its arguments, any statements, and its results:
//
//   scan(h0, xs, body={h, x -> sum = add(h, x); sum, tanh(sum)})
#ifndef OARLOCK_TESTS_SKETCH_SKETCH_H_
#define OARLOCK_TESTS_SKETCH_SKETCH_H_

#include "framework/ir/tensor.h"
#include "tests/testing.h"

typedef struct {
  // These may be set at any time.
  oar_dtype dtype;
  int64_t sizes['z' - 'a' + 1];  // See SKETCH_SIZE().
  bool fixed_sizes;              // Whether they stand as numbers instead.
  char batch_letter;             // The one whose symbol is "batch", if any.
  uint64_t random;
  double grain;  // If set, drawn elements are multiples of it.
  bool special;  // Whether drawn elements include infinities, NaNs and their type's extremes.

  oar_program *program;
  oar_builder *b;
  oar_arena arena;
  OAR_LIST(oar_feed) feeds;
  oar_text text;  // All that was added, a line each time.
  size_t tensor_count;
  OAR_LIST(struct sketch_argument) arguments;  // Of the blocks that are being built.
} sketch;

#define SKETCH_SIZE(s, letter) ((s)->sizes[(letter) - 'a'])

// Fails the test on an error, as does sketch_add().
sketch *sketch_of(const char *text);
// Returns the last statement's value.
OAR_PRINTF(2) oar_value *sketch_add(sketch *s, const char *format, ...);
oar_error *sketch_try(sketch *s, const char *text);
void sketch_free(sketch *s);

// A tensor alone, in the sketch's arena. If it names no element type, it has `dtype`.
oar_tensor sketch_tensor(sketch *s, oar_dtype dtype, const char *text);
// Replaces an input's feed.
void sketch_feed(sketch *s, const char *name, const char *tensor);
oar_feed *sketch_feed_of(sketch *s, const char *name);

#endif  // OARLOCK_TESTS_SKETCH_SKETCH_H_
