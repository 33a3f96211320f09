#include "executor/gpu/codegen/launch_list.h"

#include <stdlib.h>

#include "executor/gpu/codegen/emitter.h"
#include "passes/print/kernel_listing.h"

oar_target oar_cuda_target(bool optimize) {
  return (oar_target){
      .architecture = "ptx",
      .simd_width = 32,
      .optimize = optimize,
      .fusion = {.max_reduced_row = 16384},  // One block reduces a row.
      .has_half_matmul = true,
      .overlaps_all_reduce = true,
      .max_weight_gradient_parts = 256,
  };
}

// ---- Sites --------------------------------------------------------------------------------------

static void add_site(oar_gpu_emitter *w, const oar_op *op) {
  if (oar_gpu_fault_index(w, op) < w->script->sites.count) return;
  (void)OAR_PUSH(&w->script->arena, w->script->sites, op);
}

static int by_index(const void *a, const void *b) {
  size_t first = (*(const oar_op *const *)a)->index, second = (*(const oar_op *const *)b)->index;
  return (first > second) - (first < second);
}

static void number_sites(oar_gpu_emitter *w, const oar_wave *wave) {
  oar_gpu_launch_list *script = w->script;
  w->first_site = script->sites.count;
  for (const oar_kernel *kernel = wave->kernels; kernel < wave->kernels + wave->count; kernel++) {
    const oar_fused_body *body = oar_kernel_body(kernel);
    if (!body) {
      if (kernel->kind == OAR_KERNEL_ALL_REDUCE || kernel->op->def->explain)
        add_site(w, kernel->op);
      continue;
    }
    OAR_EACH (in, body->code) {
      if (in->opcode == OAR_DO_CHECK) add_site(w, in->op);
    }
  }
  size_t count = script->sites.count - w->first_site;
  if (count)
    qsort((void *)(script->sites.items + w->first_site), count, sizeof(oar_op *), by_index);
  if (script->sites.count >> OAR_FAULT_INDEX_BITS) oar_gpu_refuse_kernel(w, "too many checks");
}

// ---- All-reduces --------------------------------------------------------------------------------

static void begin_one_thread(oar_gpu_emitter *w) {
  oar_gpu_begin_subkernel(w, (oar_gpu_subkernel){.blocks = 1, .buffer_count = 1, .lanes = 1});
  oar_gpu_emit_line(w, "if (threadIdx.x) return;");
}

static void end_one_thread(oar_gpu_emitter *w) {
  oar_gpu_end_subkernel(w);
  oar_gpu_finish_kernels(w);
}

// Ends the open kernel, launches a collective, and opens a kernel to follow it.
static void interpose(oar_gpu_emitter *w, oar_gpu_launch_kind collective) {
  end_one_thread(w);
  oar_gpu_add_launch(w, (oar_gpu_launch){.kind = collective});
  begin_one_thread(w);
}

static const char *failure_flag(oar_gpu_emitter *w, const oar_buffer *bucket) {
  oar_dtype dtype = bucket->value->type.dtype;
  return oar_gpu_format(w, "%s[%zu]", oar_gpu_output_pointer(w, bucket, dtype),
                        bucket->bytes / oar_dtype_size(dtype) - 1);
}

static void write_vote(oar_gpu_emitter *w, size_t site) {
  for (int round = 0; round < OAR_VOTE_ROUNDS; round++) {
    oar_gpu_emit_line(w, "cast_vote(&ledger->vote);");
    interpose(w, OAR_LAUNCH_VOTE);
    oar_gpu_emit_line(w, "count_votes(&ledger->vote);");
  }
  oar_gpu_emit_line(w, "heed_peers(ledger, %zu, *ledger->vote.abandoned);", site);
}

static void write_all_reduce(oar_gpu_emitter *w, const oar_kernel *kernel) {
  size_t site = oar_gpu_fault_index(w, kernel->op);
  w->is_aside = true;
  begin_one_thread(w);
  oar_gpu_emit_line(w, "%s = has_failed_before(ledger, %zu);",
                    failure_flag(w, kernel->all_reduce.bucket), site);
  interpose(w, OAR_LAUNCH_ALL_REDUCE);
  oar_gpu_emit_line(w, "heed_peers(ledger, %zu, %s != 0);", site,
                    failure_flag(w, kernel->all_reduce.bucket));
  if (kernel == oar_last_all_reduce(&w->script->plan->schedule)) write_vote(w, site);
  end_one_thread(w);
  w->is_aside = false;
  (void)OAR_PUSH(&w->scraps, w->buckets, kernel->all_reduce.bucket);
}

static bool lies_in(const oar_buffer *buffer, const oar_buffer *bucket) {
  return buffer && buffer->bucket == bucket;
}

// Whether a kernel needs the sums, or to know that no replica has failed.
static bool depends_on(const oar_kernel *kernel, const oar_buffer *bucket) {
  if (oar_kernel_commits(kernel) || kernel->kind == OAR_KERNEL_HOST_CALL) return true;
  OAR_EACH (input, kernel->inputs) {
    if (lies_in(*input, bucket)) return true;
  }
  return false;
}

static bool must_rejoin(const oar_gpu_emitter *w, const oar_wave *wave) {
  OAR_EACH (bucket, w->buckets) {
    if ((*bucket)->last_wave < w->wave) return true;  // Its memory may be used again.
    for (size_t i = 0; i < wave->count; i++) {
      if (depends_on(&wave->kernels[i], *bucket)) return true;
    }
  }
  return false;
}

static void rejoin(oar_gpu_emitter *w) {
  w->rejoins |= w->buckets.count > 0;
  w->buckets.count = 0;
}

// ---- Waves --------------------------------------------------------------------------------------

static void write_host_call(oar_gpu_emitter *w, const oar_kernel *kernel) {
  oar_gpu_finish_kernels(w);
  oar_gpu_add_launch(w, (oar_gpu_launch){.kind = OAR_LAUNCH_HOST_CALL,
                                         .site = oar_gpu_fault_index(w, kernel->op)});
  w->script->calls_host = true;
}

static void write_kernel(oar_gpu_emitter *w, const oar_kernel *kernel) {
  w->kernel = kernel;
  switch (kernel->kind) {
    case OAR_KERNEL_FUSED: oar_gpu_emit_fused_body(w, &kernel->fused, OAR_GPU_FIRST_PHASE); break;
    case OAR_KERNEL_MATMUL: oar_gpu_emit_matmul(w, &kernel->matmul); break;
    case OAR_KERNEL_CONVOLUTION:
    case OAR_KERNEL_CONVOLUTION_WEIGHT_GRADIENT:
      oar_gpu_emit_convolution(w, &kernel->window);
      break;
    case OAR_KERNEL_POOLING: oar_gpu_emit_pooling(w, &kernel->window); break;
    case OAR_KERNEL_ATTENTION: oar_gpu_emit_attention(w, &kernel->attention); break;
    case OAR_KERNEL_ATTENTION_GRADIENT:
      oar_gpu_emit_attention_gradient(w, &kernel->attention);
      break;
    case OAR_KERNEL_GATHER: oar_gpu_emit_gather(w, kernel); break;
    case OAR_KERNEL_SCATTER_ADD: oar_gpu_emit_scatter_add(w, kernel); break;
    case OAR_KERNEL_CUMULATIVE: oar_gpu_emit_cumulative(w, &kernel->cumulative); break;
    case OAR_KERNEL_ALL_REDUCE: write_all_reduce(w, kernel); break;
    case OAR_KERNEL_CONCAT: oar_gpu_emit_concat(w, kernel); break;
    case OAR_KERNEL_UNSLICE: oar_gpu_emit_unslice(w, kernel); break;
    case OAR_KERNEL_HOST_CALL: write_host_call(w, kernel); break;
    case OAR_KERNEL_REFERENCE: oar_gpu_refuse_kernel(w, "only a reference kernel"); break;
  }
  w->kernel = NULL;
}

static bool has_scalar_results(const oar_schedule *schedule) {
  OAR_EACH (result, schedule->results) {
    if (oar_element_count(&(*result)->value->type) != 1) return false;
  }
  return schedule->results.count && schedule->results.count <= OAR_GPU_MAX_KERNEL_BUFFERS;
}

// The tally joins the last kernel, unless that can still fail the step or compute a result.
static void write_tally(oar_gpu_emitter *w) {
  const oar_schedule *schedule = &w->script->plan->schedule;
  bool must_wait = w->first_site < w->script->sites.count || w->buckets.count;
  OAR_EACH (result, schedule->results) must_wait |= (*result)->first_wave == w->wave;
  if (must_wait) oar_gpu_finish_kernels(w);
  rejoin(w);

  oar_gpu_begin_flat_subkernel(
      w, (oar_gpu_subkernel){.buffer_count = schedule->results.count, .lanes = 1}, 0, 1);
  oar_gpu_emit_line(w, "if (threadIdx.x || !count_step(ledger)) return;");
  for (size_t i = 0; i < schedule->results.count; i++) {
    const oar_buffer *result = schedule->results.items[i];
    oar_dtype dtype = result->value->type.dtype;
    const char *value = oar_gpu_format(w, "%s[0]", oar_gpu_input_pointer(w, result, dtype));
    oar_gpu_emit_line(w, "add_up(ledger, %zu, %s);", i,
                      oar_gpu_cast_expression(w, value, dtype, OAR_FLOAT64));
  }
  oar_gpu_end_subkernel(w);
}

static void write_waves(oar_gpu_emitter *w) {
  const oar_plan *plan = w->script->plan;
  for (size_t index = 0; index < plan->schedule.waves.count; index++) {
    const oar_wave *wave = &plan->schedule.waves.items[index];
    oar_gpu_finish_kernels(w);
    w->wave = index;
    w->next_offset =
        (size_t)oar_round_up((int64_t)plan->schedule.arena_bytes, OAR_BUFFER_ALIGNMENT);
    number_sites(w, wave);
    if (must_rejoin(w, wave)) rejoin(w);
    for (size_t i = 0; i < wave->count; i++) write_kernel(w, &wave->kernels[i]);
  }
  if (w->script->adds_up) write_tally(w);
  oar_gpu_finish_kernels(w);
}

oar_error *oar_gpu_launch_list_create(const oar_plan *plan, oar_gpu_launch_list *script) {
  *script = (oar_gpu_launch_list){.plan = plan,
                                  .arena_bytes = plan->schedule.arena_bytes,
                                  .adds_up = has_scalar_results(&plan->schedule)};
  OAR_EACH (buffer, plan->schedule.buffers)
    (void)OAR_PUSH(&script->arena, script->buffers, *buffer);
  oar_gpu_emitter w = {script};
  write_waves(&w);
  bool failed = w.scraps.failed || script->arena.failed || script->source.failed;
  oar_arena_free(&w.scraps);
  return w.error || !failed ? w.error : oar_out_of_memory();
}

void oar_gpu_launch_list_free(oar_gpu_launch_list *script) {
  oar_text_free(&script->source);
  oar_arena_free(&script->arena);
}

// ---- Describing ---------------------------------------------------------------------------------

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void describe_bucket(const oar_kernel *kernel, oar_text *out) {
  oar_text lines = {0};
  oar_print_kernel(kernel, &lines);
  out->failed |= lines.failed;
  for (char *rest = lines.data, *line; (line = strsep(&rest, "\n"));) {
    oar_text_printf(out, "\n%*s%s", *line ? 6 : 0, "", line);
  }
  oar_text_free(&lines);
}

static void describe_launch(const oar_gpu_launch *launch, oar_text *out) {
  const oar_gpu_gemm *p = &launch->product;
  if (launch->kind == OAR_LAUNCH_KERNEL) {
    oar_text_printf(out, "%s, %" PRId64 " block%s", launch->name, launch->blocks,
                    plural(launch->blocks));
  } else if (launch->kind == OAR_LAUNCH_MATMUL) {
    oar_text_printf(out, "cuBLAS, [%" PRId64 ", %" PRId64 "] x [%" PRId64 ", %" PRId64 "]", p->m,
                    p->k, p->k, p->n);
    if (p->batch > 1) oar_text_printf(out, ", %" PRId64 " times", p->batch);
  } else if (launch->kind == OAR_LAUNCH_VOTE) {
    oar_text_printf(out, "NCCL, a round of the replicas' vote");
  } else {
    oar_text_printf(out, launch->kind == OAR_LAUNCH_HOST_CALL ? "host callback" : "NCCL");
  }
  if (launch->is_aside) oar_text_printf(out, ", on the side stream");
  if (launch->rejoins) oar_text_printf(out, ", after the side stream");
  if (launch->kind == OAR_LAUNCH_ALL_REDUCE) {
    describe_bucket(launch->kernels.items[0], out);
    return;
  }
  OAR_EACH (kernel, launch->kernels) {
    if (launch->kind == OAR_LAUNCH_VOTE) break;
    oar_text_printf(out, "\n        %s",
                    !*kernel                                   ? "running totals"
                    : (*kernel)->kind == OAR_KERNEL_ALL_REDUCE ? "failure flag"
                                                               : oar_kernel_title(*kernel).text);
  }
  oar_text_printf(out, "\n");
}

oar_error *oar_cuda_describe(const oar_plan *plan, oar_text *out) {
  oar_gpu_launch_list script;
  oar_error *error = oar_gpu_launch_list_create(plan, &script);
  int64_t count = 0, products = 0;
  for (size_t i = 0; i < script.launches.count && !error; i++) {
    products += script.launches.items[i].kind == OAR_LAUNCH_MATMUL;
    oar_text_printf(out, "%4" PRId64 "  ", ++count);
    describe_launch(&script.launches.items[i], out);
  }
  oar_text_printf(out, "%" PRId64 " launch%s, with %" PRId64 " cuBLAS call%s, %s\n", count,
                  count == 1 ? "" : "es", products, plural(products),
                  script.calls_host ? "issued one by one" : "in one CUDA graph");
  oar_gpu_launch_list_free(&script);
  return error;
}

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
  oar_json_put(&object, "on_side_stream", json_boolean(launch->is_aside));
  oar_json_put(&object, "waits_for_side_stream", json_boolean(launch->rejoins));
  return object;
}

oar_error *oar_cuda_describe_json(const oar_plan *plan, json_t **object) {
  oar_gpu_launch_list script;
  oar_error *error = oar_gpu_launch_list_create(plan, &script);
  if (!error) {
    json_t *launches = json_array();
    OAR_EACH (launch, script.launches) oar_json_append(&launches, launch_json(launch));
    oar_json_put(object, "arena_bytes", json_integer((json_int_t)script.arena_bytes));
    oar_json_put(object, "launches", json_integer((json_int_t)script.launches.count));
    oar_json_put(object, "one_graph", json_boolean(!script.calls_host));
    oar_json_put(object, "launch_list", launches);
  }
  oar_gpu_launch_list_free(&script);
  return error;
}
