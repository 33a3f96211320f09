// Writes a launch list out as text and as JSON. The text has a heading for each launch, with the
// schedule's kernels that it runs beneath it.
#include "executor/gpu/codegen/describe.h"

#include <inttypes.h>
#include <string.h>

#include "executor/gpu/codegen/launch_list.h"
#include "passes/print/kernel_listing.h"

// ---- Text ---------------------------------------------------------------------------------------

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void print_gemm(const oar_gpu_gemm *gemm, const oar_gpu_vendor *vendor, oar_text *out) {
  oar_text_printf(out, "%s, [%" PRId64 ", %" PRId64 "] x [%" PRId64 ", %" PRId64 "]",
                  vendor->blas_name, gemm->m, gemm->k, gemm->k, gemm->n);
  if (gemm->batch > 1) oar_text_printf(out, ", %" PRId64 " times", gemm->batch);
}

static void print_heading(const oar_gpu_launch *launch, const oar_gpu_vendor *vendor,
                          oar_text *out) {
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL:
      oar_text_printf(out, "%s, %" PRId64 " block%s", launch->entry_point, launch->blocks,
                      plural(launch->blocks));
      break;
    case OAR_LAUNCH_MATMUL: print_gemm(&launch->gemm, vendor, out); break;
    case OAR_LAUNCH_HOST_CALL: oar_text_printf(out, "host callback"); break;
    case OAR_LAUNCH_ALL_REDUCE: oar_text_printf(out, "%s", vendor->collectives_name); break;
    case OAR_LAUNCH_VOTE:
      oar_text_printf(out, "%s, a round of the replicas' vote", vendor->collectives_name);
      break;
  }
  if (launch->on_side_stream) oar_text_printf(out, ", on the side stream");
  if (launch->waits_for_side_stream) oar_text_printf(out, ", after the side stream");
  oar_text_printf(out, "\n");
}

// Prints an all-reduce kernel as the schedule's own listing does, but indented.
static void print_bucket(const oar_kernel *kernel, oar_text *out) {
  oar_text lines = {0};
  oar_print_kernel(kernel, &lines);
  out->failed |= lines.failed;
  char *rest = lines.data;
  while (rest && *rest) {
    const char *line = strsep(&rest, "\n");
    oar_text_printf(out, "      %s\n", line);
  }
  oar_text_free(&lines);
}

static oar_phrase title_of(const oar_kernel *kernel) {
  if (!kernel) return oar_phrasef("running totals");
  // All that a generated kernel does for an all-reduce is to set or test its failure flag.
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) return oar_phrasef("failure flag");
  return oar_kernel_title(kernel);
}

static void print_contents(const oar_gpu_launch *launch, oar_text *out) {
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL:
    case OAR_LAUNCH_MATMUL:
    case OAR_LAUNCH_HOST_CALL:
      OAR_EACH (kernel, launch->kernels) {
        oar_text_printf(out, "        %s\n", title_of(*kernel).text);
      }
      break;
    case OAR_LAUNCH_ALL_REDUCE: print_bucket(launch->kernels.items[0], out); break;
    case OAR_LAUNCH_VOTE: break;
  }
}

static void print_list(const oar_gpu_launch_list *list, const oar_gpu_vendor *vendor,
                       oar_text *out) {
  size_t count = list->launches.count;
  int64_t matmuls = 0;
  for (size_t i = 0; i < count; i++) {
    const oar_gpu_launch *launch = &list->launches.items[i];
    if (launch->kind == OAR_LAUNCH_MATMUL) matmuls++;
    oar_text_printf(out, "%4zu  ", i + 1);
    print_heading(launch, vendor, out);
    print_contents(launch, out);
  }
  oar_text_printf(out, "%zu launch%s, with %" PRId64 " %s call%s, ", count, count == 1 ? "" : "es",
                  matmuls, vendor->blas_name, plural(matmuls));
  if (list->calls_host) {
    oar_text_printf(out, "issued one by one\n");
  } else {
    oar_text_printf(out, "in one %s\n", vendor->graph_name);
  }
}

oar_error *oar_gpu_describe(const oar_plan *plan, const oar_gpu_vendor *vendor, oar_text *out) {
  oar_gpu_launch_list list;
  oar_error *error = oar_gpu_launch_list_create(plan, vendor, &list);
  if (!error) print_list(&list, vendor, out);
  oar_gpu_launch_list_free(&list);
  return error;
}

// ---- JSON ---------------------------------------------------------------------------------------

static const char *launch_kind_name(oar_gpu_launch_kind kind) {
  switch (kind) {
    case OAR_LAUNCH_KERNEL: return "kernel";
    case OAR_LAUNCH_MATMUL: return "matmul";
    case OAR_LAUNCH_HOST_CALL: return "host_call";
    case OAR_LAUNCH_ALL_REDUCE: return "all_reduce";
    case OAR_LAUNCH_VOTE: return "vote";
  }
  return NULL;
}

static json_t *launch_json(const oar_gpu_launch *launch) {
  json_t *object = json_object();
  oar_json_put(&object, "kind", json_string(launch_kind_name(launch->kind)));
  oar_json_put(&object, "wave", json_integer((json_int_t)launch->wave));
  oar_json_put(&object, "on_side_stream", json_boolean(launch->on_side_stream));
  oar_json_put(&object, "waits_for_side_stream", json_boolean(launch->waits_for_side_stream));
  return object;
}

oar_error *oar_gpu_describe_json(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                 json_t **object) {
  oar_gpu_launch_list list;
  oar_error *error = oar_gpu_launch_list_create(plan, vendor, &list);
  if (!error) {
    json_t *launches = json_array();
    OAR_EACH (launch, list.launches) oar_json_append(&launches, launch_json(launch));
    oar_json_put(object, "arena_bytes", json_integer((json_int_t)list.arena_bytes));
    oar_json_put(object, "launches", json_integer((json_int_t)list.launches.count));
    oar_json_put(object, "one_graph", json_boolean(!list.calls_host));
    oar_json_put(object, "launch_list", launches);
  }
  oar_gpu_launch_list_free(&list);
  return error;
}
