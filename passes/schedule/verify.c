// Walks a schedule wave by wave, as a device would, and keeps track of which buffers have been
// written and which parts of the arena are live. Each check returns the problem, or NULL.
#include "passes/schedule/verify.h"

#include <search.h>

#include "ops/primitive/schema.h"

enum { INDICES = 1 };  // The position of that input in a gather or a scatter.

// What has happened to a buffer so far.
typedef struct {
  const oar_kernel *writer;
  size_t written_in;                // The writer's wave.
  const oar_kernel *latest_reader;  // The last kernel to read a state.
  size_t read_in;                   // The latest reader's wave.
  bool has_other_reader;            // Another kernel read the state in that wave too.
  const oar_op *strictest_gather;   // The gather that has checked it against the smallest size.
} buffer_history;

typedef struct {
  const oar_schedule *schedule;
  buffer_history *histories;  // By buffer id.
  size_t wave;
  bool has_committed;  // A kernel of this wave, or of an earlier one, writes state.
} verifier;

static bool is_listed(const verifier *v, const oar_buffer *buffer) {
  const oar_buffer_list *listed = &v->schedule->buffers;
  return buffer->id < listed->count && listed->items[buffer->id] == buffer;
}

// ---- Bodies -------------------------------------------------------------------------------------

static bool lies_in_buffer(const oar_operand *operand) {
  if (!operand->buffer) return false;
  const oar_view *view = &operand->view;
  int64_t lowest = view->offset, highest = view->offset;
  for (int axis = 0; axis < view->rank; axis++) {
    int64_t reach = (view->shape[axis] - 1) * view->strides[axis];
    lowest += oar_min(reach, 0);
    highest += oar_max(reach, 0);
  }
  size_t element_count = operand->buffer->bytes / oar_dtype_size(oar_buffer_dtype(operand->buffer));
  return lowest >= 0 && (size_t)highest < element_count;
}

static const char *check_operand(const oar_instruction *instruction) {
  if (!lies_in_buffer(&instruction->operand)) return "an instruction reaches outside its buffer";
  if (oar_buffer_dtype(instruction->operand.buffer) != instruction->dtype) {
    return "an instruction and its buffer differ in element type";
  }
  return NULL;
}

static const char *check_arguments(const oar_fused_body *body, const oar_instruction *instruction) {
  bool changes_extent =
      instruction->opcode == OAR_DO_REDUCE_ROW || instruction->opcode == OAR_DO_BROADCAST_ROW;
  for (int i = 0; i < instruction->argument_count; i++) {
    int index = instruction->arguments[i];
    if (index < 0 || index >= instruction - body->code.items) {
      return "an argument is not an earlier instruction";
    }
    const oar_instruction *argument = &body->code.items[index];
    if (!oar_opcode_has_value(argument->opcode)) return "an argument has no value";
    if ((argument->per_row != instruction->per_row) != changes_extent) {
      return "an instruction mixes per-row and per-element values";
    }
  }
  return NULL;
}

static const char *check_instruction(const oar_kernel *kernel, const oar_instruction *instruction) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (instruction->per_row && body->reduces != OAR_REDUCES_ROWS) {
    return "a per-row instruction is in a body that reduces no rows";
  }
  switch (instruction->opcode) {
    case OAR_DO_LOAD:
    case OAR_DO_STORE: return check_operand(instruction);
    case OAR_DO_REDUCE_COLUMN:
      if (body->reduces != OAR_REDUCES_COLUMNS) return "the body does not reduce columns";
      return check_operand(instruction);
    case OAR_DO_MATMUL:
      return kernel->kind == OAR_KERNEL_MATMUL ? NULL : "the body is no matmul's epilogue";
    case OAR_DO_MAP:
    case OAR_DO_REDUCE_ROW:
      return oar_is_half(instruction->dtype) ? "an instruction computes in a half type" : NULL;
    case OAR_DO_ARANGE:
    case OAR_DO_RANDOM_BITS:
    case OAR_DO_CAST:
    case OAR_DO_BROADCAST_ROW:
    case OAR_DO_CHECK: break;
  }
  return NULL;
}

static const char *check_body(const verifier *v, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body->rows < 1 || body->columns < 1) return "its domain is empty";
  if (body->reduces == OAR_REDUCES_ROWS &&
      body->columns > v->schedule->target.fusion.max_reduced_row) {
    return "it reduces longer rows than the target can";
  }
  OAR_EACH (instruction, body->code) {
    const char *problem = check_arguments(body, instruction);
    if (!problem) problem = check_instruction(kernel, instruction);
    if (problem) return problem;
  }
  return NULL;
}

// ---- Kernels ------------------------------------------------------------------------------------

static const char *check_matmul(const verifier *v, const oar_matmul_kernel *matmul) {
  if (!lies_in_buffer(&matmul->left) || !lies_in_buffer(&matmul->right)) {
    return "an operand reaches outside its buffer";
  }
  const oar_view *left = &matmul->left.view, *right = &matmul->right.view;
  bool shapes_match = oar_matmul_k(matmul) == right->shape[right->rank - 2] &&
                      matmul->epilogue.rows == oar_product(left->shape, left->rank - 1) &&
                      matmul->epilogue.columns == right->shape[right->rank - 1];
  if (!shapes_match) return "its operands and its epilogue differ in shape";
  if (!oar_matmul_only_stores(matmul) && !v->schedule->target.fusion.matmul_epilogues) {
    return "it has an epilogue, which the target cannot run";
  }
  return NULL;
}

static const char *check_bucket(const oar_kernel *kernel) {
  const oar_buffer *bucket = kernel->all_reduce.bucket;
  size_t next_free = 0;
  for (size_t i = 0; i < kernel->outputs.count; i++) {
    const oar_buffer *input = kernel->inputs.items[i], *sum = kernel->outputs.items[i];
    if (input->storage != bucket || sum->storage != bucket ||
        input->offset_in_storage != sum->offset_in_storage) {
      return "an input and its sum are not one slice of its bucket";
    }
    if (sum->offset_in_storage < next_free) return "the slices of its bucket overlap";
    next_free = sum->offset_in_storage + sum->bytes;
  }
  size_t fault_flag = bucket->bytes - oar_dtype_size(oar_buffer_dtype(bucket));
  return next_free > fault_flag ? "its bucket has no room for its slices and its fault flag" : NULL;
}

// The size of the axis that a gather or a scatter indexes.
static int64_t indexed_size(const oar_op *op) {
  return oar_extents_around(&op->inputs[0]->type, oar_int_attribute(op, "axis")).size;
}

// Whether an earlier gather has checked the indices of a gather or a scatter, against a size that
// is no larger than its own.
static bool has_checked_indices(const verifier *v, const oar_kernel *kernel) {
  const oar_buffer *indices = kernel->inputs.items[INDICES];
  if (!is_listed(v, indices)) return false;
  const oar_op *gather = v->histories[indices->id].strictest_gather;
  return gather && indexed_size(gather) <= indexed_size(kernel->op);
}

// Notes the check that a gather makes of its indices. Its buffers must be listed.
static void record_index_check(verifier *v, const oar_kernel *kernel) {
  bool is_gather = kernel->op && kernel->op->def->kind == OAR_KIND_GATHER;
  if (!is_gather || has_checked_indices(v, kernel)) return;
  v->histories[kernel->inputs.items[INDICES]->id].strictest_gather = kernel->op;
}

// Whether a kernel can fail a step that has not failed already. The scatter that is a gather's
// gradient cannot, and so may run after updates.
static bool can_fail(const verifier *v, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body) {
    OAR_EACH (instruction, body->code) {
      if (instruction->opcode == OAR_DO_CHECK) return true;
    }
    return false;
  }
  if (kernel->op->def->kind == OAR_KIND_SCATTER_ADD) return !has_checked_indices(v, kernel);
  return kernel->kind == OAR_KERNEL_ALL_REDUCE || kernel->op->def->explain;
}

static const char *check_kernel(const verifier *v, const oar_kernel *kernel) {
  const oar_target *target = &v->schedule->target;
  bool is_matmul = kernel->kind == OAR_KERNEL_MATMUL;
  bool can_share_wave =
      kernel->kind == OAR_KERNEL_FUSED || (is_matmul && target->fusion.matmul_epilogues);
  if (!can_share_wave && v->schedule->waves.items[v->wave].count > 1) {
    return "it needs a wave to itself";
  }
  if (kernel->predicate && !target->skips_kernels) return "the target cannot skip it";
  if (v->has_committed && can_fail(v, kernel)) return "it can fail after state has been written";
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) return check_bucket(kernel);
  const char *problem = is_matmul ? check_matmul(v, &kernel->matmul) : NULL;
  return !problem && oar_kernel_body(kernel) ? check_body(v, kernel) : problem;
}

// ---- Reads and writes ---------------------------------------------------------------------------

static const char *check_live(const verifier *v, const oar_buffer *buffer) {
  for (; buffer; buffer = buffer->storage) {
    if (!is_listed(v, buffer)) return "a buffer is not in the schedule's list";
    if (v->wave < buffer->first_wave || v->wave > buffer->last_wave) {
      return "a buffer is used outside its live range";
    }
  }
  return NULL;
}

// `kernel` is NULL for the caller, who reads the results after the last wave.
static const char *check_read(verifier *v, const oar_kernel *kernel, const oar_buffer *buffer) {
  if (!buffer) return NULL;
  const char *problem = check_live(v, buffer);
  if (problem) return problem;

  buffer_history *history = &v->histories[buffer->id];
  if (buffer->role == OAR_BUFFER_TEMPORARY) {
    bool is_written = history->writer && history->written_in < v->wave;
    return is_written || !buffer->bytes ? NULL : "a temporary is read before it is written";
  }
  if (history->writer) return "a state is read after its update";
  if (history->latest_reader != kernel) {
    history->has_other_reader = history->latest_reader && history->read_in == v->wave;
    history->latest_reader = kernel;
    history->read_in = v->wave;
  }
  return NULL;
}

static const char *check_write(verifier *v, const oar_kernel *kernel, const oar_buffer *buffer) {
  const char *problem = check_live(v, buffer);
  if (problem) return problem;

  buffer_history *history = &v->histories[buffer->id];
  if (history->writer) return "a buffer is written twice";
  history->writer = kernel;
  history->written_in = v->wave;
  if (buffer->role == OAR_BUFFER_TEMPORARY) return NULL;
  if (buffer->role != OAR_BUFFER_STATE) return "a feed or a constant is written";
  if (!oar_kernel_commits(kernel)) return "it writes state, but is not marked as doing so";

  bool is_read_now = history->latest_reader && history->read_in == v->wave;
  if (is_read_now && (history->latest_reader != kernel || history->has_other_reader)) {
    return "a state is updated while another kernel reads it";
  }
  return NULL;
}

static const char *check_accesses(verifier *v, const oar_kernel *kernel) {
  const char *problem = NULL;
  for (const oar_predicate *each = kernel->predicate; each && !problem; each = each->next) {
    problem = check_read(v, kernel, each->buffer);
  }
  for (size_t i = 0; i < kernel->inputs.count && !problem; i++) {
    problem = check_read(v, kernel, kernel->inputs.items[i]);
  }
  for (size_t i = 0; i < kernel->outputs.count && !problem; i++) {
    problem = check_write(v, kernel, kernel->outputs.items[i]);
  }
  if (!problem) record_index_check(v, kernel);
  return problem;
}

static oar_error *verify_waves(verifier *v) {
  const oar_schedule *schedule = v->schedule;
  for (v->wave = 0; v->wave < schedule->waves.count; v->wave++) {
    const oar_wave *wave = &schedule->waves.items[v->wave];
    for (size_t i = 0; i < wave->count; i++) {
      v->has_committed |= oar_kernel_commits(&wave->kernels[i]);
    }
    for (size_t i = 0; i < wave->count; i++) {
      const char *problem = check_kernel(v, &wave->kernels[i]);
      if (!problem) problem = check_accesses(v, &wave->kernels[i]);
      if (!problem) continue;
      return oar_errorf(OAR_ERROR_PROGRAM, "wave %zu, kernel %zu: %s", v->wave + 1, i + 1, problem);
    }
  }
  for (size_t i = 0; i < schedule->results.count; i++) {
    const oar_buffer *result = schedule->results.items[i];
    const char *problem = check_read(v, NULL, result);
    if (result->role != OAR_BUFFER_TEMPORARY) problem = "it is not a temporary";
    if (problem) return oar_errorf(OAR_ERROR_PROGRAM, "result %zu: %s", i + 1, problem);
  }
  return NULL;
}

// ---- The arena ----------------------------------------------------------------------------------

// Orders buffers by their offset in the arena. Two that overlap compare as equal.
static int compare_extents(const void *left, const void *right) {
  const oar_buffer *a = left, *b = right;
  if (a->offset + a->bytes <= b->offset) return -1;
  return b->offset + b->bytes <= a->offset ? 1 : 0;
}

// `occupants` is a search tree of the latest buffer to have held each part of the arena. Adds
// `buffer` to it, in place of the buffers that it overlaps, all of which must be dead by then.
static oar_error *occupy(void **occupants, const oar_buffer *buffer) {
  for (;;) {
    const oar_buffer *const *found = tsearch(buffer, occupants, compare_extents);
    if (!found) return oar_out_of_memory();
    const oar_buffer *occupant = *found;
    if (occupant == buffer) return NULL;
    if (occupant->last_wave >= buffer->first_wave) {
      return oar_errorf(OAR_ERROR_PROGRAM, "buffers %zu and %zu overlap while both are live",
                        occupant->id, buffer->id);
    }
    tdelete(occupant, occupants, compare_extents);
  }
}

// For tdestroy(), since the tree does not own the buffers.
static void keep_buffer(void *buffer) { (void)buffer; }

// Sweeps over the buffers in the order in which they become live.
static oar_error *verify_arena(const oar_schedule *schedule) {
  void *occupants = NULL;
  size_t wave = 0;
  oar_error *error = NULL;
  for (size_t id = 0; id < schedule->buffers.count && !error; id++) {
    const oar_buffer *buffer = schedule->buffers.items[id];
    if (buffer->role != OAR_BUFFER_TEMPORARY || !buffer->bytes) continue;
    if (buffer->first_wave < wave) {
      error = oar_errorf(OAR_ERROR_PROGRAM, "buffer %zu is not listed in order of first use", id);
    } else if (buffer->offset % OAR_BUFFER_ALIGNMENT ||
               buffer->offset + buffer->bytes > schedule->arena_bytes) {
      error = oar_errorf(OAR_ERROR_PROGRAM, "buffer %zu is misaligned or outside the arena", id);
    } else if (!buffer->storage) {
      error = occupy(&occupants, buffer);
    }
    wave = buffer->first_wave;
  }
  tdestroy(occupants, keep_buffer);
  return error;
}

oar_error *oar_verify_schedule(const oar_schedule *schedule) {
  oar_arena arena = {0};
  verifier v = {.schedule = schedule,
                .histories = OAR_NEW(&arena, buffer_history, schedule->buffers.count)};
  oar_error *error = v.histories ? verify_waves(&v) : oar_out_of_memory();
  oar_arena_free(&arena);
  if (!error) error = verify_arena(schedule);
  return oar_error_prefix(error, "a bug in Oarlock made an invalid schedule");
}
