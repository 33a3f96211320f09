// Op types as JSON, from which bindings make their functions. oarlock.h gives the fields.
#ifndef OARLOCK_API_OPS_JSON_H_
#define OARLOCK_API_OPS_JSON_H_

#include "framework/ir/op_def.h"

// Appends to `out` a JSON array with one object for each definition.
void oar_ops_write_json(const oar_op_def *const *defs, size_t count, oar_text *out);

#endif  // OARLOCK_API_OPS_JSON_H_
