// The pass pipeline. The table below is the one place that gives the order of the passes, and is
// the overview of the graph compiler. `oarlock inspect MODEL --stage passes` shows it at work.
#include "passes/pipeline.h"

#include "framework/ir/op_def.h"
#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "passes/graph/effects.h"
#include "passes/graph/passes.h"
#include "passes/graph/verify.h"
#include "passes/loops/passes.h"
#include "passes/parallel/exchange_rows.h"
#include "passes/parallel/partition.h"
#include "passes/parallel/strip_mine.h"
#include "passes/print/changes.h"
#include "passes/sparse/background.h"
#include "passes/sparse/passes.h"
#include "passes/sparse/sparse_term.h"

// Says whether a pass runs. `graph` is the result of the passes before it.
typedef bool pass_condition(const oar_graph *graph, const oar_pass_context *context);

static pass_condition always, if_inference, if_finding_nans, if_control_flow, if_loops,
    if_optimizing_loops, if_moving_averages, if_mixed_precision, if_sharded, if_lazy, if_optimizing,
    if_optimizing_windows, if_scattering_in_place, if_optimizing_scatters, if_sharding_scatters,
    if_scattering_in_loops, if_optimizing_unslices, if_looking_up, if_sparse_matmul_kernels,
    if_optimizing_sparse_terms, if_device_kernels, if_device_window_kernels;

typedef struct {
  const char *name;
  oar_pass *run;
  pass_condition *condition;
} pipeline_entry;

static const pipeline_entry pipeline[] = {
    // ---- Specialize the model for the call, while its ops are still the user's layers ----

    // Copy only what the call's fetches and updates need, so that no pass works on the rest.
    {"extract_call", oar_extract_call_pass, always},
    // Give the dynamic sizes the feeds' numbers. A loop needs them for its length.
    {"bind_shapes", oar_bind_shapes_pass, always},
    // Remove the dropouts, while each is still one op.
    {"delete_dropout", oar_delete_dropout_pass, if_inference},
    // Check each op's results for NaNs. This comes before decomposition, because a composite may
    // make a NaN internally and then discard it.
    {"find_nans", oar_find_nans_pass, if_finding_nans},

    // ---- Lower it to primitives ----

    // Turn branches and loops into the `loop` primitive, and differentiate them. This comes before
    // decomposition, so that the composites in a body get the gradients of their own VJPs.
    {"lower_control_flow", oar_lower_control_flow_pass, if_control_flow},
    // Replace composites by primitives.
    {"decompose", oar_decompose_pass, always},
    // Make `is_training` a constant, and turn random draws into Philox arithmetic. Most of those
    // ops come from the decompositions of layers.
    {"specialize_mode", oar_specialize_mode_pass, always},
    // Turn the updates that have a momentum into plain ones, once the mode has decided which
    // remain. The next pass handles only plain updates.
    {"moving_averages", oar_moving_averages_pass, if_moving_averages},
    // Find the rows that lazy optimizers update, from the structure of the gradients. This comes
    // before any optimization, so that none can change those rows.
    {"count_reads", oar_count_reads_pass, if_lazy},
    // Round the operands of the matmuls, which decomposition has exposed, to a half type. Make
    // every update so far conditional on finite gradients.
    {"mixed_precision", oar_mixed_precision_pass, if_mixed_precision},
    // Add the updates of the random generators. They come after mixed_precision so that a step that
    // skips its other updates still moves on to new random numbers.
    {"advance_generators", oar_advance_generators_pass, always},
    // Require a feed for each remaining input. That waits until here because an input that only the
    // other mode reads has just been removed. From here on, every shape is static.
    {"check_feeds", oar_check_feeds_pass, always},
    // Fold constants and remove no-ops, of which decompositions leave many.
    {"simplify", oar_simplify_pass, if_optimizing},

    // ---- Optimize the loops ----

    // Merge each loop with the copy that its gradient reads, and keep the residuals that are read.
    {"cse", oar_cse_pass, if_optimizing_loops},
    {"dce", oar_dce_pass, if_loops},
    // Inline the loops that are too short to pay for their overhead, and remove the empty ones.
    {"unroll_loops", oar_unroll_loops_pass, if_loops},
    // Stop carrying, scanning and stacking what is at hand anyway, so that the next passes see it.
    {"canonicalize_loops", oar_canonicalize_loops_pass, if_optimizing_loops},
    // Move a branch's scatters into a state out of it, where they need no copy of the state.
    {"lift_scatters", oar_lift_scatters_pass, if_scattering_in_place},
    // Do the same for a loop that only writes a state.
    {"sink_writes", oar_sink_writes_pass, if_scattering_in_loops},
    // Compute what is the same in every iteration once.
    {"hoist_invariants", oar_hoist_invariants_pass, if_optimizing_loops},
    // Take sums over the iterations, such as a weight's gradient, after the loop. This comes first
    // of the three, because the stacks that it asks for can then be sunk or hoisted in turn.
    {"sink_accumulations", oar_sink_accumulations_pass, if_optimizing_loops},
    // Do the work that no carried value needs after the loop, and the work that needs no carried
    // value before it, for all iterations at once.
    {"sink_results", oar_sink_results_pass, if_optimizing_loops},
    {"hoist_rows", oar_hoist_rows_pass, if_optimizing_loops},
    // Carry the sums that have stayed in a loop through its branches and inner loops too.
    {"chain_accumulators", oar_chain_accumulators_pass, if_optimizing_loops},
    // Stop stacking the residuals that are cheaper to compute again. This comes last, when the
    // reverse loops have lost the work that read some of them.
    {"recompute_residuals", oar_recompute_residuals_pass, if_optimizing_loops},

    // Compute a weight's gradient in the weight's own layout. Those of loops have been sunk by now,
    // and sharding would put an all-reduce between the matmul and the transpose.
    {"transpose_matmuls", oar_transpose_matmuls_pass, if_optimizing},

    // ---- Keep gradients sparse ----

    // Look rows up in a table itself, and not in a cast of it. Scatter their gradients likewise.
    {"direct_lookups", oar_direct_lookups_pass, if_looking_up},
    // Merge equal indices, so that their rows are listed once.
    {"cse", oar_cse_pass, if_optimizing_scatters},
    // Update only the touched rows of a table. The scatters that can leave their loops have done
    // so, and sharding will then find the rows in place of the table.
    {"row_updates", oar_row_updates_pass, if_optimizing_scatters},

    // ---- Shard the batch ----

    // Remove duplicate and dead ops first, or the replicas would exchange their results too.
    {"cse", oar_cse_pass, if_sharded},
    {"dce", oar_dce_pass, if_sharded},
    // Gather the rows of a gradient that is needed whole, if they are less to send than its table.
    {"exchange_rows", oar_exchange_rows_pass, if_sharding_scatters},
    // Keep one replica's shard of the batch, in micro-batches, and add the all-reduces. This comes
    // before the lowerings below, which must fit their kernels to the shard's shapes.
    {"partition", oar_partition_pass, if_sharded},
    // Run a softmax over many classes, and the matmuls around it, on strips of the shard's rows.
    // The loss and its gradient must first share their ops.
    {"cse", oar_cse_pass, oar_may_strip_mine},
    {"dce", oar_dce_pass, oar_may_strip_mine},
    {"strip_mine", oar_strip_mine_pass, oar_may_strip_mine},
    // Add the gradients of gathers and slices into one buffer. This comes after sharding, which
    // could not follow the batch through joined indices, and which makes sums of its own.
    {"accumulate", oar_accumulate_pass, if_optimizing_sparse_terms},
    // Concatenate the gradients of the larger slices, if they make up a whole tensor.
    {"join_slices", oar_join_slices_pass, if_optimizing_unslices},

    // ---- Lower convolutions and pooling ----

    // Sink transposes until they cancel, which keeps images channels-last from layer to layer.
    {"layout", oar_layout_pass, if_optimizing_windows},
    // Clean up, because lower_windows fuses only ops that are adjacent and have no other readers.
    {"simplify", oar_simplify_pass, if_optimizing_windows},
    {"cse", oar_cse_pass, if_optimizing_windows},
    {"dce", oar_dce_pass, if_optimizing_windows},
    // Turn the window primitives into kernel ops, and fuse max pooling into convolutions.
    {"lower_windows", oar_lower_windows_pass, if_device_window_kernels},

    // ---- Prepare for the scheduler ----

    // Let a scatter work in place although a `where` may discard its result. This comes after
    // partition, which could not shard the gathers that it adds.
    {"select_rows", oar_select_rows_pass, if_scattering_in_place},
    // Fuse the gathers and scatters of message passing, which no earlier pass would then
    // understand.
    {"sparse_matmuls", oar_sparse_matmuls_pass, if_sparse_matmul_kernels},
    // Leave only the element types and reductions that devices implement. This is the last lowering
    // because those above create casts and reductions too.
    {"legalize", oar_legalize_pass, if_device_kernels},
    // Clean up for the last time. CSE also merges the forward computations that gradients repeat,
    // such as a loop's body. The scheduler runs every op that it is given, so DCE always runs.
    {"simplify", oar_simplify_pass, if_optimizing},
    {"cse", oar_cse_pass, if_optimizing},
    // Cast and pack the weights that a loop reads once, now that lowering has added those ops.
    {"pack_weights", oar_pack_weights_pass, if_optimizing_loops},
    {"dce", oar_dce_pass, always},
};

// ---- The conditions ----

static bool has_op(const oar_graph *graph, bool (*matches)(const oar_op *op)) {
  OAR_EACH (op, graph->ops) {
    if (oar_is_or_holds(*op, matches)) return true;
  }
  return false;
}

static bool holds_blocks(const oar_op *op) { return op->holds_blocks; }

static bool finds_rows_read(const oar_op *op) { return op->def->kind == OAR_KIND_ROWS_READ; }

static bool is_scatter_add(const oar_op *op) { return op->def->kind == OAR_KIND_SCATTER_ADD; }

static bool is_unslice(const oar_op *op) { return op->def->kind == OAR_KIND_UNSLICE; }

static bool is_window_op(const oar_op *op) { return op->def->kind == OAR_KIND_WINDOW; }

static bool always(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph, (void)context;
  return true;
}

static bool if_inference(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return !context->call->training;
}

static bool if_finding_nans(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return context->call->finds_nans;
}

static bool if_control_flow(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return has_op(context->complete, holds_blocks);
}

static bool if_loops(const oar_graph *graph, const oar_pass_context *context) {
  (void)context;
  return has_op(graph, oar_is_loop);
}

static bool if_optimizing_loops(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && if_loops(graph, context);
}

static bool if_moving_averages(const oar_graph *graph, const oar_pass_context *context) {
  (void)context;
  return has_op(graph, oar_is_moving_average);
}

static bool if_mixed_precision(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return context->call->training && context->complete->precision != OAR_ANY_DTYPE;
}

static bool if_sharded(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return context->call->shard.replicas > 0;
}

static bool if_optimizing(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return context->target->optimize;
}

static bool if_lazy(const oar_graph *graph, const oar_pass_context *context) {
  (void)context;
  return has_op(graph, finds_rows_read);
}

static bool if_optimizing_scatters(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, oar_scatters_rows);
}

static bool if_looking_up(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, oar_takes_indices);
}

static bool if_sparse_matmul_kernels(const oar_graph *graph, const oar_pass_context *context) {
  return context->target->has_sparse_matmuls && if_looking_up(graph, context);
}

static bool if_sharding_scatters(const oar_graph *graph, const oar_pass_context *context) {
  return if_sharded(graph, context) && has_op(graph, is_scatter_add);
}

static bool if_optimizing_sparse_terms(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, oar_writes_few_rows);
}

static bool if_optimizing_unslices(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, is_unslice);
}

static bool if_optimizing_windows(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, is_window_op);
}

static bool if_scattering_in_place(const oar_graph *graph, const oar_pass_context *context) {
  return if_optimizing(graph, context) && has_op(graph, oar_is_scatter);
}

static bool if_scattering_in_loops(const oar_graph *graph, const oar_pass_context *context) {
  return if_loops(graph, context) && if_scattering_in_place(graph, context);
}

// Reference kernels take every primitive as it is, so only a device's own kernels need lowering.
static bool if_device_kernels(const oar_graph *graph, const oar_pass_context *context) {
  (void)graph;
  return !context->target->runs_reference_kernels;
}

static bool if_device_window_kernels(const oar_graph *graph, const oar_pass_context *context) {
  return if_device_kernels(graph, context) && has_op(graph, is_window_op);
}

// ---- Running the passes ----

// `report` may be NULL.
static oar_error *run_pipeline(const oar_pass_context *context, bool verify, oar_text *report,
                               oar_graph **result) {
  oar_graph *graph = NULL;
  oar_op_counts op_counts = {0};
  oar_error *error = NULL;
  for (size_t i = 0; i < OAR_COUNT(pipeline) && !error; i++) {
    const pipeline_entry *pass = &pipeline[i];
    if (!pass->condition(graph, context)) continue;
    error = pass->run(&graph, context);
    if (error) break;
    if (report) oar_print_changes(pass->name, graph, context->persistent, &op_counts, report);
    if (verify) error = oar_error_prefix(oar_verify_graph(graph), "after the %s pass", pass->name);
  }
  if (error) oar_graph_free(graph);
  *result = error ? NULL : graph;
  return error;
}

oar_error *oar_compile(const oar_graph *complete, const oar_call *call, const oar_target *target,
                       bool verify, oar_arena *persistent, oar_graph **graph) {
  const oar_pass_context context = {
      .complete = complete, .call = call, .persistent = persistent, .target = target};
  return run_pipeline(&context, verify, NULL, graph);
}

oar_error *oar_report_passes(const oar_graph *complete, const oar_call *call,
                             const oar_target *target, oar_text *report) {
  oar_arena persistent = {0};
  const oar_pass_context context = {
      .complete = complete, .call = call, .persistent = &persistent, .target = target};
  oar_graph *graph;
  oar_error *error = run_pipeline(&context, true, report, &graph);
  oar_graph_free(graph);
  oar_arena_free(&persistent);
  return error;
}
