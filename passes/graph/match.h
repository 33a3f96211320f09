// Rewrites that are stated as patterns, such as "where(_, x, x)" or "multiply(x, 1)":
//
//   TYPE(A, B...)   a result of the built-in op of this type, whose first inputs match A, B...
//   x, y            any value, but the same one wherever the letter recurs
//   x=A             such a value that matches A
//   _               anything, even an input that is left out
//   2, 0x1p-24      a value whose elements are all this constant
//
// `reshape` stands for every op that keeps the elements in their order, such as identity.
#ifndef OARLOCK_PASSES_GRAPH_MATCH_H_
#define OARLOCK_PASSES_GRAPH_MATCH_H_

#include "passes/graph/rewrite.h"

typedef struct {
  const oar_op *op;  // The outermost one.
  oar_value *x, *y;
  oar_value **outputs;  // What stands in for the op's. Only a rule for several needs this.
} oar_match;

typedef struct {
  const char *pattern;
  // Returns what stands in for the first output, or NULL to leave the op alone. Without this
  // function that is x, broadcast if need be.
  oar_value *(*replace)(oar_builder *b, const oar_match *match);
} oar_pattern_rule;

// For an oar_interceptor: applies the first rule that matches `op` and replaces it, if any does.
bool oar_apply_rules(oar_builder *b, const oar_pattern_rule *rules, size_t count, const oar_op *op,
                     oar_value **outputs);

#endif  // OARLOCK_PASSES_GRAPH_MATCH_H_
