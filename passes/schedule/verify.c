// Walks a schedule wave by wave, as a device would, and keeps track of what each buffer holds. A
// loop's body is walked once. Each check returns the problem, or NULL.
#include "passes/schedule/verify.h"

#include "ops/primitive/indexing.h"
#include "ops/primitive/loop.h"
#include "passes/schedule/verify_arena.h"
#include "passes/schedule/verify_kernel.h"

// What has happened to a buffer so far.
typedef struct {
  const oar_kernel *writer;
  size_t written_in;              // The writer's wave.
  const oar_op *strictest_check;  // The op that has checked it against the smallest size.
  bool is_moving;  // A loop that has started lists the buffer among those that it moves.

  // These are kept for a canonical buffer, and concern all the aliases that lie over it.
  const oar_buffer *holder;  // The one that was written last.
  const oar_kernel *latest_reader;
  size_t read_in;         // The latest reader's wave.
  bool has_other_reader;  // Another kernel read the memory in that wave too.
} buffer_history;

typedef struct {
  const oar_schedule *schedule;
  buffer_history *histories;  // By buffer id.
  size_t wave;                // The index of the current wave.
  int depth;                  // How many loops it is in.
  bool has_committed;         // A kernel of this wave, or of an earlier one, writes state.
  bool may_have_failed;       // A kernel since the last all-reduce can fail.
  size_t early_writes;        // How many of the schedule's have run.
} verifier;

static bool is_listed(const verifier *v, const oar_buffer *buffer) {
  const oar_buffer_list *listed = &v->schedule->buffers;
  return buffer->id < listed->count && listed->items[buffer->id] == buffer;
}

// ---- Faults -------------------------------------------------------------------------------------

// Whether the indices of a gather or a scatter are constants in range, or an earlier kernel has
// checked them against a size that is no larger.
static bool has_checked_indices(const verifier *v, const oar_kernel *kernel) {
  const oar_buffer *indices = kernel->inputs.items[OAR_INDICES];
  if (!is_listed(v, indices)) return false;
  const oar_op *check = v->histories[indices->id].strictest_check;
  if (check && oar_indexed_extents(check).size <= oar_indexed_extents(kernel->op).size) return true;
  return oar_has_valid_indices(kernel->op);
}

// Notes the check that a gather or a scatter makes of its indices. Its buffers must be listed.
static void record_index_check(verifier *v, const oar_kernel *kernel) {
  if (!kernel->op || !oar_takes_indices(kernel->op) || has_checked_indices(v, kernel)) return;
  v->histories[kernel->inputs.items[OAR_INDICES]->id].strictest_check = kernel->op;
}

// Whether a kernel can fail a step that has not failed already. The scatter that is a gather's
// gradient cannot, and so may run after updates. The kernels in a loop answer for themselves.
static bool can_fail(const verifier *v, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body) {
    OAR_EACH (instruction, body->code) {
      if (instruction->opcode == OAR_DO_CHECK) return true;
    }
    return false;
  }
  if (oar_takes_indices(kernel->op)) return !has_checked_indices(v, kernel);
  return kernel->kind == OAR_KERNEL_ALL_REDUCE || kernel->op->def->explain;
}

static const char *check_faults(verifier *v, const oar_kernel *kernel) {
  if (v->depth && oar_kernel_commits(kernel)) return "it writes state within a loop";
  if (kernel->kind == OAR_KERNEL_LOOP && kernel->loop.communicates && v->may_have_failed) {
    return "it communicates, but a replica that has just failed would skip it";
  }
  if (!can_fail(v, kernel)) return NULL;
  bool is_indexing = kernel->kind == OAR_KERNEL_GATHER || oar_kernel_scatters(kernel);
  if (!v->has_committed && is_indexing && kernel->indexing.has_checked_indices) {
    return "it relies on a check of its indices that no earlier kernel makes";
  }
  v->may_have_failed = kernel->kind != OAR_KERNEL_ALL_REDUCE;
  return v->has_committed ? "it can fail after state has been written" : NULL;
}

// ---- Reads and writes ---------------------------------------------------------------------------

static const char *check_live(const verifier *v, const oar_buffer *buffer) {
  if (!buffer) return NULL;
  if (!is_listed(v, buffer)) return "a buffer is not in the schedule's list";
  if (v->wave < buffer->first_wave || v->wave > buffer->last_wave) {
    return "a buffer is used outside its live range";
  }
  const char *problem = check_live(v, buffer->storage);
  if (!problem) problem = check_live(v, buffer->odd_storage);
  if (problem || !buffer->storage) return problem;
  bool must_move = buffer->alias != OAR_ALIAS_FIXED || v->histories[buffer->storage->id].is_moving;
  return must_move == v->histories[buffer->id].is_moving ? NULL
                                                         : "no loop moves a buffer that must move";
}

static buffer_history *memory_of(const verifier *v, const oar_buffer *buffer) {
  return &v->histories[oar_canonical_buffer(buffer)->id];
}

// Checks that a buffer holds its value by the end of the current wave.
static const char *check_intact(const verifier *v, const oar_buffer *buffer) {
  const char *problem = check_live(v, buffer);
  if (problem) return problem;
  const oar_buffer *holder = memory_of(v, buffer)->holder;
  if (buffer->role != OAR_BUFFER_TEMPORARY)
    return holder ? "a state is read after its update" : NULL;
  if (!buffer->bytes) return NULL;
  if (!v->histories[buffer->id].writer) return "a temporary is read before it is written";
  return holder == buffer ? NULL : "a temporary is read after another has been written over it";
}

// `kernel` is NULL for the caller, who reads the results after the last wave.
static const char *check_read(verifier *v, const oar_kernel *kernel, const oar_buffer *buffer) {
  if (!buffer) return NULL;
  const char *problem = check_intact(v, buffer);
  if (problem || !buffer->bytes) return problem;
  const buffer_history *history = &v->histories[buffer->id];
  if (history->writer && history->written_in == v->wave)
    return "a temporary is read before it is written";

  buffer_history *memory = memory_of(v, buffer);
  if (memory->latest_reader != kernel) {
    memory->has_other_reader = memory->latest_reader && memory->read_in == v->wave;
    memory->latest_reader = kernel;
    memory->read_in = v->wave;
  }
  return NULL;
}

static void record_write(verifier *v, const oar_kernel *kernel, const oar_buffer *buffer) {
  v->histories[buffer->id].writer = kernel;
  v->histories[buffer->id].written_in = v->wave;
  memory_of(v, buffer)->holder = buffer;
}

// A scatter may write state before the step is sure to succeed, if it can be undone.
static const char *check_early_write(verifier *v, const oar_kernel *kernel) {
  const oar_indexing_kernel *scatter = &kernel->indexing;
  size_t number = v->early_writes++;
  if (v->depth || number >= v->schedule->early_writes.count ||
      v->schedule->early_writes.items[number] != kernel) {
    return "it writes state early, but is not in its place in the list of such writes";
  }
  if (!scatter->has_checked_indices) return "it writes state early, and can fail half-way";
  const char *problem = check_intact(v, scatter->old_rows);
  if (problem || !scatter->old_rows->bytes) return problem;
  const oar_kernel *saver = v->histories[scatter->old_rows->id].writer;
  bool is_saved = saver->kind == OAR_KERNEL_GATHER && saver->op == kernel->op &&
                  saver->indexing.x == scatter->x && saver->indexing.indices == scatter->indices;
  return is_saved ? NULL : "it writes state early, but no gather has saved the old rows";
}

static const char *check_write(verifier *v, const oar_kernel *kernel, const oar_buffer *buffer) {
  const char *problem = check_live(v, buffer);
  if (problem) return problem;
  if (v->histories[buffer->id].writer) return "a buffer is written twice";
  record_write(v, kernel, buffer);

  oar_buffer_role role = oar_canonical_buffer(buffer)->role;
  if (role == OAR_BUFFER_FEED || role == OAR_BUFFER_CONSTANT)
    return "a feed or a constant is written";
  if (role == OAR_BUFFER_STATE && !oar_kernel_commits(kernel)) {
    bool is_early = oar_kernel_scatters(kernel) && kernel->indexing.old_rows;
    problem =
        is_early ? check_early_write(v, kernel) : "it writes state, but is not marked as doing so";
    if (problem) return problem;
  }
  const buffer_history *memory = memory_of(v, buffer);
  bool is_read_now = memory->latest_reader && memory->read_in == v->wave;
  if (is_read_now && (memory->latest_reader != kernel || memory->has_other_reader)) {
    return "a buffer is updated while another kernel reads it";
  }
  return NULL;
}

static const char *check_accesses(verifier *v, const oar_kernel *kernel) {
  const char *problem = NULL;
  for (size_t i = 0; i < kernel->inputs.count && !problem; i++) {
    problem = check_read(v, kernel, kernel->inputs.items[i]);
  }
  for (size_t i = 0; i < kernel->outputs.count && !problem; i++) {
    problem = check_write(v, kernel, kernel->outputs.items[i]);
  }
  if (!problem) record_index_check(v, kernel);
  return problem;
}

// ---- Loops --------------------------------------------------------------------------------------

// Gives the body its arguments. The loop's own outputs count as written already, so that an
// invariant over which a carried value lies is no longer intact.
static const char *enter_loop(verifier *v, const oar_kernel *kernel) {
  const oar_loop_kernel *loop = &kernel->loop;
  OAR_EACH (buffer, loop->moving) {
    if (!is_listed(v, *buffer)) return "a buffer is not in the schedule's list";
    v->histories[(*buffer)->id].is_moving = true;
  }
  const char *problem = NULL;
  OAR_EACH (carry, loop->carries) {
    if (!problem) problem = check_write(v, kernel, carry->current);
  }
  OAR_EACH (row, loop->scanned) {
    if (!problem) problem = check_write(v, kernel, *row);
  }
  return problem;
}

// Checks that the body has left all that the next iteration and the loop's readers need.
static const char *leave_loop(verifier *v, const oar_kernel *kernel) {
  const oar_loop_kernel *loop = &kernel->loop;
  if (loop->last_wave != v->wave) return "it is wrong about its last wave";
  if (loop->communicates && v->may_have_failed) {
    return "it communicates, but a kernel after its last all-reduce can fail";
  }
  const char *problem = NULL;
  for (size_t i = OAR_LOOP_OPERANDS + loop->carries.count; i < kernel->inputs.count; i++) {
    if (!problem) problem = check_intact(v, kernel->inputs.items[i]);
  }
  OAR_EACH (row, loop->scanned) {
    if (!problem) problem = check_intact(v, *row);
  }
  OAR_EACH (row, loop->stacked) {
    if (!problem) problem = check_intact(v, *row);
  }
  OAR_EACH (carry, loop->carries) {
    if (!problem) problem = check_intact(v, carry->next);
    if (!problem) memory_of(v, carry->last)->holder = carry->last;
  }
  return problem;
}

// ---- Waves --------------------------------------------------------------------------------------

static const char *check_kernel(verifier *v, const oar_wave *wave, const oar_kernel *kernel) {
  const oar_target *target = &v->schedule->target;
  bool can_share_wave = kernel->kind == OAR_KERNEL_FUSED ||
                        (oar_kernel_body(kernel) && target->fusion.matmul_epilogues);
  if (!can_share_wave && wave->count > 1) return "it needs a wave to itself";
  const char *problem = check_faults(v, kernel);
  if (!problem) problem = oar_check_kernel(target, kernel);
  return problem ? problem : check_accesses(v, kernel);
}

// A NULL problem gives no error.
static oar_error *report(const char *problem, size_t wave, size_t kernel) {
  if (!problem) return NULL;
  return oar_errorf(OAR_ERROR_PROGRAM, "wave %zu, kernel %zu: %s", wave + 1, kernel + 1, problem);
}

static oar_error *verify_waves(verifier *v, const oar_wave_list *waves);

// Leaves `v->wave` at the last wave in the loop.
static oar_error *verify_loop(verifier *v, const oar_kernel *kernel) {
  size_t own_wave = v->wave;
  OAR_TRY(report(enter_loop(v, kernel), own_wave, 0));
  v->wave++;
  v->depth++;
  OAR_TRY(verify_waves(v, &kernel->loop.waves));
  v->depth--;
  v->wave--;
  return report(leave_loop(v, kernel), own_wave, 0);
}

static oar_error *verify_waves(verifier *v, const oar_wave_list *waves) {
  OAR_EACH (wave, *waves) {
    for (size_t i = 0; i < wave->count; i++) {
      v->has_committed |= oar_kernel_commits(&wave->kernels[i]);
    }
    for (size_t i = 0; i < wave->count; i++) {
      OAR_TRY(report(check_kernel(v, wave, &wave->kernels[i]), v->wave, i));
    }
    if (wave->index != v->wave) return report("its wave has the wrong index", v->wave, 0);
    if (wave->kernels->kind == OAR_KERNEL_LOOP) OAR_TRY(verify_loop(v, wave->kernels));
    v->wave++;
  }
  return NULL;
}

static oar_error *verify_step(verifier *v) {
  const oar_schedule *schedule = v->schedule;
  OAR_TRY(verify_waves(v, &schedule->waves));
  for (size_t i = 0; i < schedule->early_writes.count; i++) {
    const oar_indexing_kernel *write = &schedule->early_writes.items[i]->indexing;
    const char *problem =
        i < v->early_writes ? check_read(v, NULL, write->indices) : "it never runs";
    if (!problem) problem = check_read(v, NULL, write->old_rows);
    if (problem) return oar_errorf(OAR_ERROR_PROGRAM, "undoing write %zu: %s", i + 1, problem);
  }
  for (size_t i = 0; i < schedule->results.count; i++) {
    const oar_buffer *result = schedule->results.items[i];
    const char *problem = check_read(v, NULL, result);
    if (oar_canonical_buffer(result)->role != OAR_BUFFER_TEMPORARY)
      problem = "it is not a temporary";
    if (problem) return oar_errorf(OAR_ERROR_PROGRAM, "result %zu: %s", i + 1, problem);
  }
  return NULL;
}

oar_error *oar_verify_schedule(const oar_schedule *schedule) {
  oar_arena arena = {0};
  verifier v = {.schedule = schedule,
                .histories = OAR_NEW(&arena, buffer_history, schedule->buffers.count)};
  oar_error *error = v.histories ? verify_step(&v) : oar_out_of_memory();
  oar_arena_free(&arena);
  if (!error) error = oar_verify_arena(schedule);
  return oar_error_prefix(error, "a bug in Oarlock made an invalid schedule");
}
