// Gathers the rows of cases/ into one table, and defines the macros that they use.
#include "tests/ops/cases.h"

#include "framework/ir/builder.h"

#define UNARY(type, dtypes) \
  { #type "(T<m, n>)", dtypes, ANY_RANK }
#define BINARY(type, dtypes) \
  {#type "(T<m, n>, T<m, n>)", dtypes, ANY_RANK}, { #type "(T<m, 1>, T<n>)", dtypes }
#define REDUCTION(type, dtypes)                                                                    \
  {#type "(T<m, n>)", dtypes, ANY_RANK}, {#type "(T<m, n>, axis=0)", dtypes},                      \
      {#type "(T<m, n>, axis=-1, keepdims=true)", dtypes}, {#type "(T<2, m, n>, axis=1)", dtypes}, \
  {                                                                                                \
#type "(T<m, 2, n>, axis=[2, 0])", dtypes                                                      \
  }
#define CAST(type, flags) \
  { "cast(T<m, n>, dtype=" #type ")", OAR_ANY, ANY_RANK | (flags) }

const op_case op_cases[] = {
#include "tests/ops/all_cases.inc"
};

const size_t op_case_count = OAR_COUNT(op_cases);

sketch *case_sketch(oar_dtype dtype, case_sizes sizes) {
  sketch *s = sketch_of("");
  s->dtype = dtype;
  SKETCH_SIZE(s, 'm') = sizes.m;
  SKETCH_SIZE(s, 'n') = sizes.n;
  SKETCH_SIZE(s, 'k') = sizes.k;
  SKETCH_SIZE(s, 'c') = oar_max(sizes.n, 1);
  return s;
}

const oar_op *add_call(sketch *s, const char *call) {
  sketch_add(s, "%s", call);
  const oar_graph *graph = s->b->graph;
  return graph->ops.items[graph->ops.count - 1];
}

bool calls_type(const char *call, const char *type) {
  return strncmp(call, type, strlen(type)) == 0 && call[strlen(type)] == '(';
}
