// Sees each buffer that a body writes as equal shares, one for each sample. The samples are
// independent if each kernel's domain divides among them too, and touches only their own shares.
#include "executor/cpu/loop_slicing.h"

#include "executor/cpu/kernels/matmul.h"
#include "executor/cpu/kernels/matmul_tiling.h"
#include "ops/primitive/shape_inference.h"

enum {
  // With fewer rows than this, a matmul would wait for its weights even in the L2 cache.
  MIN_SLICE_ROWS = 4,
  // Each slice reads all the weights, where the tasks of a wave would share them. So they must
  // about
  // fit the L2 cache, and if they take most of it, a slice needs the rows to hide some misses.
  MAX_WEIGHT_BYTES = 1280 << 10,
  MIN_ROWS_FOR_LARGE_WEIGHTS = 8,
  // An iteration with more work than this can use more threads than a few slices would.
  MAX_SERIAL_ELEMENTS = 1 << 16,
  MAX_BLOCK_ELEMENTS = 1 << 15,    // A slice's values should stay in the L2 cache.
  MIN_SLICE_ELEMENTS = 64,         // Smaller slices would share too many cache lines.
  MULTIPLY_ADDS_PER_ELEMENT = 32,  // A matmul does this many in the time of a body's element.
  MIN_LOOP_ELEMENTS = 1 << 15,     // A loop with less work is not worth waking the other threads.
};

typedef struct {
  const oar_wave *wave;
  const oar_microkernels *microkernels;
  int64_t samples;
  // What the body has been found to do in one iteration.
  int64_t elements, largest_domain;
  size_t weight_bytes;
} analysis;

// ---- Buffers ------------------------------------------------------------------------------------

bool oar_is_local_to_loop(const oar_wave *wave, const oar_buffer *buffer) {
  const oar_buffer *root = oar_canonical_buffer(buffer);
  return root->role == OAR_BUFFER_TEMPORARY && !root->storage && root->first_wave > wave->index;
}

static bool is_listed(const oar_buffer_list *list, const oar_buffer *buffer) {
  OAR_EACH (item, *list) {
    if (*item && oar_canonical_buffer(*item) == oar_canonical_buffer(buffer)) return true;
  }
  return false;
}

static bool is_written(const analysis *a, const oar_buffer *buffer) {
  OAR_EACH (wave, a->wave->kernels->loop.waves) {
    for (size_t i = 0; i < wave->count; i++) {
      if (is_listed(&wave->kernels[i].outputs, buffer)) return true;
    }
  }
  return false;
}

static bool is_carried(const analysis *a, const oar_buffer *buffer) {
  const oar_buffer *root = oar_canonical_buffer(buffer);
  OAR_EACH (carry, a->wave->kernels->loop.carries) {
    if (root == oar_canonical_buffer(carry->current) || root == oar_canonical_buffer(carry->next)) {
      return true;
    }
  }
  return false;
}

static bool is_read_only(const analysis *a, const oar_buffer *buffer) {
  const oar_kernel *kernel = a->wave->kernels;
  if (is_carried(a, buffer) || is_written(a, buffer)) return false;
  return buffer->role == OAR_BUFFER_CONSTANT || is_listed(&kernel->inputs, buffer) ||
         is_listed(&kernel->loop.scanned, buffer);
}

// The elements of a buffer's share, or 0 if it has none. A part of another buffer has none.
static int64_t share_of(const analysis *a, const oar_buffer *buffer) {
  int64_t elements = (int64_t)(buffer->bytes / oar_dtype_size(oar_buffer_dtype(buffer)));
  bool is_whole = oar_is_local_to_loop(a->wave, buffer) || is_carried(a, buffer) ||
                  is_listed(&a->wave->kernels->loop.stacked, buffer);
  return is_whole && elements % a->samples == 0 ? elements / a->samples : 0;
}

// Whether each sample's part of a view, along its first axis, lies in that sample's share.
static bool keeps_samples_apart(const analysis *a, const oar_operand *operand) {
  if (is_read_only(a, operand->buffer)) return true;
  const oar_view *view = &operand->view;
  if (view->rank == 0 || view->shape[0] % a->samples) return false;
  int64_t rows = view->shape[0] / a->samples, lowest = view->offset, highest = view->offset;
  for (int axis = 0; axis < view->rank; axis++) {
    int64_t reach = ((axis ? view->shape[axis] : rows) - 1) * view->strides[axis];
    *(reach < 0 ? &lowest : &highest) += reach;
  }
  int64_t share = share_of(a, operand->buffer);
  return rows * view->strides[0] == share && lowest >= 0 && highest < share;
}

// ---- Kernels ------------------------------------------------------------------------------------

static oar_extent domain_of(const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body) return (oar_extent){.rows = body->rows, .columns = body->columns};
  const oar_op *concat = kernel->op;
  const oar_axis_extents whole =
      oar_extents_around(&concat->outputs[0]->type, concat->attributes[0].i);
  return (oar_extent){.rows = whole.outer, .columns = whole.size * whole.inner};
}

oar_extent oar_block_of_slice(const oar_loop_slices *slices, const oar_kernel *kernel) {
  oar_extent block = domain_of(kernel);
  int64_t *divided = block.rows == 1 ? &block.columns : &block.rows;
  *divided = *divided / slices->samples * slices->slice_samples;
  return block;
}

static bool can_slice_body(const analysis *a, const oar_fused_body *body) {
  OAR_EACH (instruction, body->code) {
    oar_opcode opcode = instruction->opcode;
    if (opcode == OAR_DO_CHECK || opcode == OAR_DO_REDUCE_COLUMN) return false;
    if (instruction->operand.buffer && !keeps_samples_apart(a, &instruction->operand)) return false;
  }
  return true;
}

static bool can_slice_matmul(analysis *a, const oar_matmul_kernel *matmul) {
  const oar_operand *right = &matmul->right;
  // OpenBLAS may order a row's sums by the number of rows that it is given.
  if (oar_matmul_uses_blas(matmul, a->microkernels)) return false;
  if (oar_matmul_k_parts(matmul) > 1 || !keeps_samples_apart(a, &matmul->left)) return false;
  int64_t results = matmul->epilogue.rows * matmul->epilogue.columns;
  a->elements += results / MULTIPLY_ADDS_PER_ELEMENT * oar_matmul_k(matmul);
  if (!is_read_only(a, right->buffer)) return right->view.rank > 2 && keeps_samples_apart(a, right);
  int64_t elements = oar_matmul_k(matmul) * matmul->epilogue.columns;
  a->weight_bytes += (size_t)elements * oar_dtype_size(oar_buffer_dtype(right->buffer));
  return true;
}

static bool can_slice_concat(const analysis *a, const oar_kernel *kernel) {
  OAR_EACH (input, kernel->inputs) {
    if (!is_read_only(a, *input) && !share_of(a, *input)) return false;
  }
  return share_of(a, kernel->outputs.items[0]) > 0;
}

static bool can_slice_kernel(analysis *a, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (!body && kernel->kind != OAR_KERNEL_CONCAT) return false;
  const oar_extent domain = domain_of(kernel);
  bool is_flat = kernel->kind == OAR_KERNEL_FUSED && domain.rows == 1 && !oar_body_reduces(body);
  if ((is_flat ? domain.columns : domain.rows) % a->samples) return false;
  a->elements += domain.rows * domain.columns;
  a->largest_domain = oar_max(a->largest_domain, domain.rows * domain.columns);
  if (!body) return can_slice_concat(a, kernel);
  return can_slice_body(a, body) &&
         (kernel->kind == OAR_KERNEL_FUSED || can_slice_matmul(a, &kernel->matmul));
}

// ---- Loops --------------------------------------------------------------------------------------

// Takes the first size of the first carried value, other than 1, for the batch's.
static int64_t guess_samples(const oar_loop_kernel *loop) {
  if (!loop->carries.count || !loop->carries.items[0].last->bytes) return 1;
  const oar_type *type = &loop->carries.items[0].last->value->type;
  for (int axis = 0; axis < type->rank; axis++) {
    if (type->shape[axis] > 1) return type->shape[axis];
  }
  return 1;
}

static bool has_independent_samples(analysis *a) {
  OAR_EACH (wave, a->wave->kernels->loop.waves) {
    for (size_t i = 0; i < wave->count; i++) {
      if (!can_slice_kernel(a, &wave->kernels[i])) return false;
    }
  }
  return true;
}

oar_loop_slices oar_slice_loop(const oar_wave *wave, const oar_microkernels *microkernels,
                               int threads) {
  const oar_loop_kernel *loop = &wave->kernels->loop;
  const oar_loop_slices none = {0};
  analysis a = {.wave = wave, .microkernels = microkernels, .samples = guess_samples(loop)};
  if (threads == 1 || a.samples == 1 || loop->stops_early || loop->length < 2) return none;
  if (!has_independent_samples(&a) || a.elements < MIN_LOOP_ELEMENTS / loop->length + 1)
    return none;

  int64_t sample_elements = a.largest_domain / a.samples;
  int64_t least = oar_ceil_div(MIN_SLICE_ELEMENTS, oar_max(sample_elements, 1));
  if (a.weight_bytes) least = oar_max(least, MIN_SLICE_ROWS);
  int64_t rounds = oar_ceil_div(a.largest_domain, (int64_t)threads * MAX_BLOCK_ELEMENTS);
  int64_t size = oar_max(oar_ceil_div(a.samples, rounds * threads), least);
  int64_t count = oar_ceil_div(a.samples, size);

  size_t most_weight_bytes =
      size < MIN_ROWS_FOR_LARGE_WEIGHTS ? MAX_WEIGHT_BYTES / 2 : MAX_WEIGHT_BYTES;
  bool outgrows_cache =
      a.weight_bytes > most_weight_bytes || size * sample_elements > 2L * MAX_BLOCK_ELEMENTS;
  bool leaves_threads_idle = 2 * count <= threads && a.elements > MAX_SERIAL_ELEMENTS;
  if (count < 2 || outgrows_cache || leaves_threads_idle) return none;
  return (oar_loop_slices){.count = count, .samples = a.samples, .slice_samples = size};
}
