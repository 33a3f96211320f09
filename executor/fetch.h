// Fills in the oar_fetch structs through which the host asks for results and for state.
#ifndef OARLOCK_EXECUTOR_FETCH_H_
#define OARLOCK_EXECUTOR_FETCH_H_

#include "framework/ir/graph.h"

// Stores a tensor's type and shape in `fetch`. It then fails if the fetch asked for another type,
// or came with a buffer that is too small.
oar_error *oar_fetch_describe(oar_fetch *fetch, const oar_type *type);

// Calls oar_fetch_describe() for each result of `graph`, and returns the first error. Every fetch
// is described even after an error, so that the host can correct all its buffers at once.
oar_error *oar_describe_fetches(oar_fetch *fetches, const oar_graph *graph);

#endif  // OARLOCK_EXECUTOR_FETCH_H_
