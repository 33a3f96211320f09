// The two products of a sparse matrix that graph networks need: SpMM and SDDMM. The matrix is a
// list of edges, each from a source row to a target row. A row has one or more heads, and an edge
// has a number for each head.
//
//     spmm:   result[targets[e], h] += edges[e, h] * from[sources[e], h]      // Starting from
//     `to`. sddmm:  result[e, h] = dot(from[sources[e], h], to[targets[e], h])
//
// `from` and `to` are float32 [rows, heads, width]. The indices are int64 vectors, which an earlier
// op has checked and made non-negative.
#ifndef OARLOCK_OPS_PRIMITIVE_SPARSE_MATMUL_H_
#define OARLOCK_OPS_PRIMITIVE_SPARSE_MATMUL_H_

// The inputs of both ops. Only spmm takes the edges' numbers, which are 1 if they are left out.
enum { OAR_EDGE_FROM, OAR_EDGE_SOURCES, OAR_EDGE_TO, OAR_EDGE_TARGETS, OAR_EDGE_WEIGHTS };

#endif  // OARLOCK_OPS_PRIMITIVE_SPARSE_MATMUL_H_
