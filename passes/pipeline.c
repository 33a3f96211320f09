#include "passes/pipeline.h"

#include "framework/ir/generator.h"
#include "framework/optimizers/frozen.h"
#include "framework/optimizers/optimizer.h"
#include "passes/graph/rewrite.h"
#include "passes/print/changes.h"

oar_error *oar_program_snapshot(const oar_program *program, oar_program **snapshot) {
  return oar_rewrite_program(program, &(oar_rewriter){.mark_roots = oar_keep_all}, 1, snapshot);
}

oar_error *oar_program_for_inference(const oar_program *program, oar_program **result) {
  oar_program *derived;
  OAR_TRY(oar_program_derive(program, &derived));
  oar_graph *graph;
  oar_error *error = oar_inference_graph(program->graph, &derived->persistent, &graph);
  if (!error) error = oar_program_set_graph(derived, graph);
  derived->training.precision = derived->graph->precision = OAR_ANY_DTYPE;
  if (error) oar_program_free(derived);
  *result = error ? NULL : derived;
  return error;
}

static void declare_generator(oar_builder *b, const char *name) {
  static const oar_source_info source_info = {"generator", "@generator"};
  oar_state *state = OAR_NEW(b->graph->persistent, oar_state, 1);
  const char *full_name =
      oar_arena_string(b->graph->persistent, oar_generator_state_name(name).text);
  if (!state || !full_name) return;
  *state = (oar_state){full_name, {OAR_INT64, 1, {OAR_GENERATOR_WORDS}}, OAR_STATE_GENERATOR};
  b->scope.source_info = &source_info;
  oar_value *value = oar_emit_state(b, state);
  if (value) oar_graph_name(b->graph, full_name, value);
}

static void complete(oar_builder *b, void *context) {
  const oar_program *program = context;
  OAR_EACH (minimization, program->optimizers) oar_append_optimizer(b, minimization);
  oar_find_frozen(b, program);
  declare_generator(b, NULL);
  OAR_EACH (name, b->graph->generators) declare_generator(b, *name);
}

oar_error *oar_complete_graph(const oar_program *program, oar_arena *persistent,
                              oar_graph **graph) {
  const oar_rewriter rewriter = {
      .mark_roots = oar_keep_all, .finish = complete, .context = (void *)program};
  return oar_rewrite_copy(program->graph, &rewriter, persistent, graph);
}

typedef enum {
  ALWAYS,
  IF_LOOPING,
  IF_FINDING_NANS,
  IF_INFERRING,
  IF_MIXED,
  IF_FUSING,
  IF_OPTIMIZING,
  IF_SHARING
} occasion;

typedef bool op_test(const oar_op *op);

static bool is_window(const oar_op *op) { return op->def->kind == OAR_KIND_WINDOW; }

static const struct {
  const char *name;
  oar_pass *run;
  occasion when;
  op_test *is_for;  // If set, a graph with no such op skips the pass.
} passes[] = {
    {"select", oar_extract_call_pass, ALWAYS},
    {"bind", oar_bind_shapes_pass, ALWAYS},
    {"delete_dropout", oar_delete_dropout_pass, IF_INFERRING},
    {"find_nans", oar_find_nans_pass, IF_FINDING_NANS},
    {"unroll", oar_unroll_pass, IF_LOOPING},
    {"decompose", oar_decompose_pass, ALWAYS},
    {"form", oar_specialize_mode_pass, ALWAYS},
    {"average", oar_moving_averages_pass, ALWAYS, oar_is_moving_average},
    {"precision", oar_mixed_precision_pass, IF_MIXED},
    {"advance", oar_advance_generators_pass, ALWAYS},
    {"simplify", oar_simplify_pass, IF_OPTIMIZING},
    {"merge", oar_cse_pass, IF_SHARING},
    {"prune", oar_dce_pass, IF_SHARING},
    {"partition", oar_partition_pass, IF_SHARING},
    {"layout", oar_layout_pass, IF_OPTIMIZING, is_window},
    {"simplify", oar_simplify_pass, IF_OPTIMIZING, is_window},
    {"merge", oar_cse_pass, IF_OPTIMIZING, is_window},
    {"prune", oar_dce_pass, IF_OPTIMIZING, is_window},
    {"window", oar_lower_windows_pass, IF_FUSING, is_window},
    {"lower", oar_legalize_pass, IF_FUSING},
    {"simplify", oar_simplify_pass, IF_OPTIMIZING},
    {"merge", oar_cse_pass, IF_OPTIMIZING},
    {"prune", oar_dce_pass, ALWAYS},
};

static bool holds_blocks(const oar_op *op) { return op->holds_blocks; }

static bool has_op(const oar_graph *graph, op_test *matches) {
  OAR_EACH (op, graph->ops) {
    if (matches(*op)) return true;
  }
  return false;
}

static bool is_fed(const oar_call *call, const char *name) {
  for (size_t i = 0; i < call->feed_count; i++) {
    if (strcmp(call->feeds[i].name, name) == 0) return true;
  }
  return false;
}

// Once this holds, every shape is static.
static oar_error *require_feeds(const oar_graph *graph, const oar_call *call) {
  OAR_EACH (op, graph->ops) {
    if ((*op)->def->kind != OAR_KIND_INPUT || is_fed(call, (*op)->name)) continue;
    return oar_errorf(OAR_ERROR_ARGUMENT, "input \"%s\" must be fed", (*op)->name);
  }
  return NULL;
}

// `report` may be NULL.
static oar_error *run_passes(const oar_graph *complete_graph, const oar_call *call,
                             const oar_target *target, bool verify, oar_text *report,
                             oar_arena *persistent, oar_graph **graph) {
  const oar_pass_context context = {complete_graph, call, persistent, target};
  const bool runs[] = {[ALWAYS] = true,
                       [IF_LOOPING] = has_op(complete_graph, holds_blocks),
                       [IF_FINDING_NANS] = call->finds_nans,
                       [IF_INFERRING] = !call->training,
                       [IF_MIXED] = call->training && complete_graph->precision,
                       [IF_FUSING] = !target->runs_reference_kernels,
                       [IF_OPTIMIZING] = target->optimize,
                       [IF_SHARING] = call->shard.replicas > 0};
  oar_graph *current = NULL;
  oar_op_counts census = {0};
  op_test *lacking = NULL;  // What the pass before was skipped for.
  oar_error *error = NULL;
  for (size_t i = 0; i < OAR_COUNT(passes) && !error; i++) {
    if (!runs[passes[i].when]) continue;
    op_test *is_for = current ? passes[i].is_for : NULL;
    lacking = is_for && (is_for == lacking || !has_op(current, is_for)) ? is_for : NULL;
    if (lacking) continue;
    error = passes[i].run(&current, &context);
    if (!error && report) oar_print_changes(passes[i].name, current, persistent, &census, report);
    if (!error && verify) {
      error = oar_error_prefix(oar_verify_graph(current), "after the %s pass", passes[i].name);
    }
    if (!error && passes[i].run == oar_advance_generators_pass)
      error = require_feeds(current, call);
  }
  if (error) oar_graph_free(current);
  *graph = error ? NULL : current;
  return error;
}

oar_error *oar_compile(const oar_graph *complete_graph, const oar_call *call,
                       const oar_target *target, bool verify, oar_arena *persistent,
                       oar_graph **graph) {
  return run_passes(complete_graph, call, target, verify, NULL, persistent, graph);
}

oar_error *oar_report_passes(const oar_graph *complete_graph, const oar_call *call,
                             const oar_target *target, oar_text *report) {
  oar_arena persistent = {0};
  oar_graph *graph;
  oar_error *error = run_passes(complete_graph, call, target, true, report, &persistent, &graph);
  oar_graph_free(graph);
  oar_arena_free(&persistent);
  return error;
}
