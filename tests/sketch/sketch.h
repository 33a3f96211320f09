// A *sketch* is a test program together with its feeds, written in a notation that is short enough
// for a table of test cases. It is built through oarlock.h alone. trial.h runs sketches.
//
//   x = [[1, 2], [3, 4]]; w = parameter float32<2>; loss = sum(multiply(x, w), axis=[0, 1])
//   gradients(loss, x, w); sgd(loss, learning_rate=0.1)
//
// Statements are separated by semicolons. Each is an expression, with `NAME =` in front to name it.
// An expression is an earlier name, a tensor literal or a call.
//
// A tensor literal declares an input, and the sketch keeps its elements as that input's feed. After
// the word `parameter` it declares a trainable parameter instead, and after `buffer` a parameter
// that is not trained. A literal has three parts. Any may be left out, but it needs a shape or
// elements.
//
//   int64, T          The element type. The default is float32, and T is the sketch's `dtype`.
//   <m, 3>            The shape. A letter is a dynamic size, whose feed has SKETCH_SIZE(s, letter).
//   [1, 2], 7, ~0:n   The elements: all of them, one that fills the shape, or a range to draw from.
//                     If this part is left out, the elements are random.
//
// A call adds the op of that type. Among its arguments, a bare number is a constant with the type
// of the other operands, `_` skips an optional input, and KEY=VALUE sets an attribute. Four calls
// are not ops: `gradients(y, x...)` calls oar_gradients(), and `sgd`, `adam` and `adamw` call
// oar_minimize() with a loss, any parameters, and settings.
//
// A block is written as its arguments, an arrow, any statements, and its results:
//
//   scan(h0, xs, body={h, x -> sum = add(h, x); sum, tanh(sum)})
#ifndef OARLOCK_TESTS_SKETCH_SKETCH_H_
#define OARLOCK_TESTS_SKETCH_SKETCH_H_

#include "framework/ir/tensor.h"
#include "tests/testing.h"

typedef struct {
  // A test may change these settings at any time. They apply to text that is added afterwards.
  oar_dtype dtype;
  int64_t sizes['z' - 'a' + 1];  // The number for each letter. See SKETCH_SIZE().
  bool fixed_sizes;              // If true, letters are fixed sizes instead of dynamic ones.
  char batch_letter;             // The letter, if any, whose dynamic size is named "batch".
  uint64_t random;               // The state of the generator that draws elements.
  // If not 0, drawn floats are rounded to multiples of this, so that sums of them can be exact.
  double grain;
  bool special;  // If true, drawn elements include infinities, NaNs and their type's extremes.

  oar_program *program;
  oar_builder *b;
  oar_arena arena;  // Holds the feeds, and every tensor that a trial returns.
  OAR_LIST(oar_feed) feeds;
  oar_text text;        // All the text that has been added, for failure reports.
  size_t tensor_count;  // A counter for naming the tensors that the text leaves unnamed.
  OAR_LIST(struct sketch_argument) arguments;  // The arguments of the blocks being built.
} sketch;

// The number that a lower-case letter stands for in a shape. It can be assigned to.
#define SKETCH_SIZE(s, letter) ((s)->sizes[(letter) - 'a'])

// Creates a sketch from statements, of which there may be none. An error fails the test.
sketch *sketch_of(const char *text);

// Adds formatted statements, and returns the value of the last. An error fails the test.
OAR_PRINTF(2) oar_value *sketch_add(sketch *s, const char *format, ...);

// Adds statements, and returns the builder's error, if any, to the caller.
oar_error *sketch_try(sketch *s, const char *text);
void sketch_free(sketch *s);

// Parses a tensor literal into the sketch's arena, without adding it to the program. `dtype` is the
// element type if the literal names none.
oar_tensor sketch_tensor(sketch *s, oar_dtype dtype, const char *text);

// Replaces the feed of input `name` by a tensor literal.
void sketch_feed(sketch *s, const char *name, const char *tensor);

// Returns the feed of input `name`, which the test may modify.
oar_feed *sketch_feed_of(sketch *s, const char *name);

#endif  // OARLOCK_TESTS_SKETCH_SKETCH_H_
