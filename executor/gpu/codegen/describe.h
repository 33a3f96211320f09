// Describes a plan's launch list for `oarlock inspect --stage plan`, as text or as JSON.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_DESCRIBE_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_DESCRIBE_H_

#include "base/json.h"
#include "base/text.h"
#include "executor/gpu/codegen/vendor.h"
#include "executor/plan.h"

// Appends a numbered listing of the plan's launches, for a person to read.
oar_error *oar_gpu_describe(const oar_plan *plan, const oar_gpu_vendor *vendor, oar_text *out);

// Adds the launches to a plan's JSON object, and raises its `arena_bytes` to include their scratch
// buffers.
oar_error *oar_gpu_describe_json(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                 json_t **object);

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_DESCRIBE_H_
