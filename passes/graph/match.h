// Peephole rewrites that are written as patterns, such as "where(_, x, x)" or "multiply(x, 1)".
//
// A pattern is made of these terms:
//
//   TYPE(A, B...)   a result of the built-in op of this type, whose first inputs match A, B...
//   x, y            any value; a letter that appears twice must match the same value both times
//   x=A             a value that matches A, and is also bound to the letter
//   _               anything, even an input that is omitted
//   2, 0x1p-24      a value whose elements all equal this constant
//
// The type `reshape` matches every op that keeps the elements in their order, such as `identity`.
#ifndef OARLOCK_PASSES_GRAPH_MATCH_H_
#define OARLOCK_PASSES_GRAPH_MATCH_H_

#include "framework/ir/builder.h"

// Whether an op with outputs has a built-in type. Its name alone cannot tell, since a user's op may
// have the same name and mean something else.
bool oar_is_built_in(const oar_op *op, const char *type);

// What a pattern has matched.
typedef struct {
  const oar_op *op;  // The pattern's outermost op, which is the one to replace.
  oar_value *x, *y;  // The values bound to the letters, or NULL.
  // The replacements for the op's outputs. A rule stores here those after the first.
  oar_value **outputs;
} oar_match;

typedef struct {
  const char *pattern;
  // Returns the replacement for the op's first output, or NULL to leave the op alone. If there is
  // no such function, the replacement is `x`, broadcast to the output's shape.
  oar_value *(*replace)(oar_builder *b, const oar_match *match);
} oar_pattern_rule;

// Tries the rules in order, until one matches `op` and replaces it. Returns whether one did, and
// stores the replacements in `outputs`, as the rule of an oar_rewriter must.
bool oar_apply_rules(oar_builder *b, const oar_pattern_rule *rules, size_t count, const oar_op *op,
                     oar_value **outputs);

#endif  // OARLOCK_PASSES_GRAPH_MATCH_H_
