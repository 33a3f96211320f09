// The rule of the delete_dropout pass, which exporting a program for inference also applies.
#ifndef OARLOCK_PASSES_GRAPH_DELETE_DROPOUT_H_
#define OARLOCK_PASSES_GRAPH_DELETE_DROPOUT_H_

#include "framework/ir/builder.h"

// Replaces a dropout by what it computes in inference. Leaves any other op alone, and also a
// dropout whose `training` attribute forces it on. The context is not used.
oar_interceptor oar_delete_dropout;

#endif  // OARLOCK_PASSES_GRAPH_DELETE_DROPOUT_H_
