// Writes a launch list out as text and as JSON. The text has a heading for each launch, with the
// schedule's kernels that it runs beneath it. A loop's body is indented.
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

static void print_loop(const oar_loop_kernel *loop, oar_text *out) {
  bool is_driven = loop->count || loop->stops_early;
  oar_text_printf(out, "loop of %s%" PRId64 " iteration%s%s%s", is_driven ? "up to " : "",
                  loop->length, plural(loop->length), loop->reverse ? ", in reverse" : "",
                  is_driven ? ", driven by the host" : "");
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
    case OAR_LAUNCH_LOOP: print_loop(oar_gpu_loop_of(launch), out); break;
  }
  if (launch->on_side_stream) oar_text_printf(out, ", on the side stream");
  if (launch->waits_for_side_stream) oar_text_printf(out, ", after the side stream");
  oar_text_printf(out, "\n");
}

// Prints an all-reduce kernel as the schedule's own listing does, but indented.
static void print_bucket(const oar_kernel *kernel, int indent, oar_text *out) {
  oar_text lines = {0};
  oar_print_kernel(kernel, &lines);
  out->failed |= lines.failed;
  char *rest = lines.data;
  while (rest && *rest) {
    const char *line = strsep(&rest, "\n");
    oar_text_printf(out, "%*s      %s\n", indent, "", line);
  }
  oar_text_free(&lines);
}

static oar_phrase title_of(const oar_kernel *kernel) {
  if (!kernel) return oar_phrasef("running totals");
  // All that a generated kernel does for an all-reduce is to set or test its failure flag.
  if (oar_kernel_communicates(kernel)) return oar_phrasef("failure flag");
  return oar_kernel_title(kernel);
}

static void print_contents(const oar_gpu_launch *launch, int indent, oar_text *out) {
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL:
    case OAR_LAUNCH_MATMUL:
    case OAR_LAUNCH_HOST_CALL:
      OAR_EACH (kernel, launch->kernels) {
        oar_text_printf(out, "%*s        %s\n", indent, "", title_of(*kernel).text);
      }
      break;
    case OAR_LAUNCH_ALL_REDUCE: print_bucket(launch->kernels.items[0], indent, out); break;
    case OAR_LAUNCH_VOTE:
    case OAR_LAUNCH_LOOP: break;
  }
}

static void print_launches(const oar_gpu_launch_list *list, oar_gpu_launch_range range,
                           const oar_gpu_vendor *vendor, int indent, oar_text *out) {
  OAR_EACH_LAUNCH (launch, range) {
    oar_text_printf(out, "%4td  %*s", launch - list->launches.items + 1, indent, "");
    print_heading(launch, vendor, out);
    print_contents(launch, indent, out);
    print_launches(list, oar_gpu_body_of(launch), vendor, indent + 4, out);
  }
}

static int64_t count_launches(const oar_gpu_launch_list *list, oar_gpu_launch_kind kind) {
  int64_t count = 0;
  OAR_EACH (launch, list->launches) count += launch->kind == kind;
  return count;
}

static void print_list(const oar_gpu_launch_list *list, const oar_gpu_vendor *vendor,
                       oar_text *out) {
  bool is_one_graph = oar_gpu_is_one_graph(list);
  OAR_EACH (segment, list->segments) {
    if (!segment->graph_nodes) {
      oar_text_printf(out, "issued one by one:\n");
    } else if (!is_one_graph) {
      oar_text_printf(out, "in a %s:\n", vendor->graph_name);
    }
    print_launches(list, segment->launches, vendor, 0, out);
  }
  size_t count = list->launches.count;
  int64_t matmuls = count_launches(list, OAR_LAUNCH_MATMUL);
  oar_text_printf(out, "%zu launch%s, with %" PRId64 " %s call%s", count, count == 1 ? "" : "es",
                  matmuls, vendor->blas_name, plural(matmuls));
  if (is_one_graph) oar_text_printf(out, ", in one %s", vendor->graph_name);
  oar_text_printf(out, "\n");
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
    case OAR_LAUNCH_LOOP: return "loop";
  }
  return NULL;
}

static json_t *launch_json(const oar_gpu_launch *launch, bool is_in_graph) {
  json_t *object = json_object();
  oar_json_put(&object, "kind", json_string(launch_kind_name(launch->kind)));
  oar_json_put(&object, "wave", json_integer((json_int_t)launch->wave));
  oar_json_put(&object, "on_side_stream", json_boolean(launch->on_side_stream));
  oar_json_put(&object, "waits_for_side_stream", json_boolean(launch->waits_for_side_stream));
  oar_json_put(&object, "in_graph", json_boolean(is_in_graph));
  if (launch->kind != OAR_LAUNCH_LOOP) return object;

  json_t *body = json_array();
  OAR_EACH_LAUNCH (inner, oar_gpu_body_of(launch)) {
    oar_json_append(&body, launch_json(inner, is_in_graph));
  }
  oar_json_put(&object, "length", json_integer(oar_gpu_loop_of(launch)->length));
  oar_json_put(&object, "body", body);
  return object;
}

oar_error *oar_gpu_describe_json(const oar_plan *plan, const oar_gpu_vendor *vendor,
                                 json_t **object) {
  oar_gpu_launch_list list;
  oar_error *error = oar_gpu_launch_list_create(plan, vendor, &list);
  if (!error) {
    json_t *launches = json_array();
    OAR_EACH (segment, list.segments) {
      OAR_EACH_LAUNCH (launch, segment->launches) {
        oar_json_append(&launches, launch_json(launch, segment->graph_nodes > 0));
      }
    }
    oar_json_put(object, "arena_bytes", json_integer((json_int_t)list.arena_bytes));
    oar_json_put(object, "launches", json_integer((json_int_t)list.launches.count));
    oar_json_put(object, "one_graph", json_boolean(oar_gpu_is_one_graph(&list)));
    oar_json_put(object, "launch_list", launches);
  }
  oar_gpu_launch_list_free(&list);
  return error;
}
