// Describes a schedule as JSON. Each function returns NULL if memory ran out.
#include "passes/print/plan_json.h"

#include "passes/print/cost.h"
#include "passes/print/kernel_listing.h"

static const char *kind_name(oar_kernel_kind kind) {
  switch (kind) {
    case OAR_KERNEL_FUSED: return "fused";
    case OAR_KERNEL_MATMUL: return "matmul";
    case OAR_KERNEL_CONVOLUTION: return "convolution";
    case OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT: return "convolution_weight_gradient";
    case OAR_KERNEL_POOLING: return "pooling";
    case OAR_KERNEL_ATTENTION: return "attention";
    case OAR_KERNEL_ATTENTION_GRADIENT: return "attention_gradient";
    case OAR_KERNEL_GATHER: return "gather";
    case OAR_KERNEL_SCATTER_ADD: return "scatter_add";
    case OAR_KERNEL_SCATTER: return "scatter";
    case OAR_KERNEL_CUMULATIVE: return "cumulative";
    case OAR_KERNEL_ALL_REDUCE: return "all_reduce";
    case OAR_KERNEL_LOOP: return "loop";
    case OAR_KERNEL_CONCAT: return "concat";
    case OAR_KERNEL_UNSLICE: return "unslice";
    case OAR_KERNEL_LAST_OCCURRENCE: return "last_occurrence";
    case OAR_KERNEL_SPMM: return "spmm";
    case OAR_KERNEL_SDDMM: return "sddmm";
    case OAR_KERNEL_HOST_CALL: return "host_call";
    case OAR_KERNEL_REFERENCE: return "reference";
  }
  return NULL;
}

// Counts are kept as doubles, which do not overflow. JSON gets an integer wherever one fits.
static json_t *count_json(double count) {
  return count < 0x1p63 ? json_integer((json_int_t)count) : json_real(count);
}

// The names of the model's ops that a kernel computes a part of.
static json_t *op_names_json(const oar_kernel *kernel) {
  json_t *names = json_array();
  size_t cursor = 0;
  const char *name = oar_next_kernel_op_name(kernel, &cursor);
  while (name) {
    oar_json_append(&names, json_string(name));
    name = oar_next_kernel_op_name(kernel, &cursor);
  }
  return names;
}

static json_t *waves_json(const oar_wave_list *waves);

static void put_loop_fields(json_t **object, const oar_loop_kernel *loop) {
  size_t double_buffered = 0;
  OAR_EACH (carry, loop->carries) double_buffered += carry->spare != NULL;
  oar_json_put(object, "length", json_integer(loop->length));
  oar_json_put(object, "is_static", json_boolean(!loop->count && !loop->stops_early));
  oar_json_put(object, "reverse", json_boolean(loop->reverse));
  oar_json_put(object, "carried", count_json((double)loop->carries.count));
  oar_json_put(object, "double_buffered", count_json((double)double_buffered));
  oar_json_put(object, "waves", waves_json(&loop->waves));
}

static json_t *kernel_json(const oar_kernel *kernel) {
  const oar_cost cost = oar_kernel_cost(kernel);
  json_t *object = json_object();
  oar_json_put(&object, "kind", json_string(kind_name(kernel->kind)));
  oar_json_put(&object, "ops", op_names_json(kernel));
  oar_json_put(&object, "flops", count_json(cost.flops));
  oar_json_put(&object, "bytes_moved", count_json(cost.bytes));
  if (kernel->kind == OAR_KERNEL_MATMUL) {
    oar_dtype dtype = oar_buffer_dtype(kernel->matmul.left.buffer);
    oar_json_put(&object, "operand_dtype", json_string(oar_dtype_name(dtype)));
  }
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) {
    oar_json_put(&object, "bucket_bytes", count_json((double)kernel->all_reduce.bucket->bytes));
  }
  if (kernel->kind == OAR_KERNEL_LOOP) put_loop_fields(&object, &kernel->loop);
  return object;
}

static json_t *waves_json(const oar_wave_list *waves) {
  json_t *array = json_array();
  OAR_EACH (wave, *waves) {
    json_t *kernels = json_array();
    for (size_t i = 0; i < wave->count; i++)
      oar_json_append(&kernels, kernel_json(&wave->kernels[i]));
    oar_json_append(&array, kernels);
  }
  return array;
}

// A replica holds all of a program's state, whether or not this step uses it.
static double state_bytes(const oar_graph *complete) {
  double bytes = 0;
  OAR_EACH (op, complete->ops) {
    if ((*op)->state) bytes += (double)oar_byte_count(&(*op)->state->type);
  }
  return bytes;
}

json_t *oar_schedule_json(const oar_schedule *schedule, const oar_graph *complete) {
  const oar_cost total = oar_cost_of_waves(&schedule->waves);
  json_t *object = json_object();
  oar_json_put(&object, "architecture", json_string(schedule->target.architecture));
  oar_json_put(&object, "simd_width", json_integer(schedule->target.simd_width));
  oar_json_put(&object, "kernels", count_json((double)oar_count_kernels(&schedule->waves)));
  oar_json_put(&object, "flops", count_json(total.flops));
  oar_json_put(&object, "bytes_moved", count_json(total.bytes));
  oar_json_put(&object, "arena_bytes", count_json((double)schedule->arena_bytes));
  oar_json_put(&object, "live_bytes", count_json((double)schedule->live_bytes));
  oar_json_put(&object, "state_bytes", count_json(state_bytes(complete)));
  oar_json_put(&object, "waves", waves_json(&schedule->waves));
  return object;
}
