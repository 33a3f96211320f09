// Each check returns the problem, or NULL.
#include "passes/schedule/verify_kernel.h"

#include "ops/primitive/loop.h"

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
  if (instruction->per_row && !body->reduces_rows) {
    return "a per-row instruction is in a body that reduces no rows";
  }
  switch (instruction->opcode) {
    case OAR_DO_LOAD:
    case OAR_DO_STORE: return check_operand(instruction);
    case OAR_DO_REDUCE_COLUMN:
      if (body->slab_rows < 1) return "the body does not reduce columns";
      if (instruction->operand.view.shape[0] !=
          oar_ceil_div(body->rows, body->slab_rows) * body->columns) {
        return "a column reduction does not write a row for each slab";
      }
      return check_operand(instruction);
    case OAR_DO_MATMUL:
      return kernel->kind != OAR_KERNEL_FUSED ? NULL : "the body is no matmul's epilogue";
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

// A kernel may store over what it loads only if it has loaded each element by the time that it
// stores that same element.
static const char *check_store_in_place(const oar_kernel *kernel, const oar_instruction *store) {
  const oar_buffer *memory = oar_canonical_buffer(store->operand.buffer);
  if (kernel->kind == OAR_KERNEL_MATMUL) {
    bool is_operand = oar_canonical_buffer(kernel->matmul.left.buffer) == memory ||
                      oar_canonical_buffer(kernel->matmul.right.buffer) == memory;
    if (is_operand) return "it stores over an operand of its matmul";
  }
  OAR_EACH (load, oar_kernel_body(kernel)->code) {
    if (load->opcode != OAR_DO_LOAD || oar_canonical_buffer(load->operand.buffer) != memory)
      continue;
    if (load > store || !oar_view_is_dense(&load->operand.view, store->operand.view.shape[0])) {
      return "it stores over elements that it has yet to load";
    }
  }
  return NULL;
}

static const char *check_body(const oar_target *target, const oar_kernel *kernel) {
  const oar_fused_body *body = oar_kernel_body(kernel);
  if (body->rows < 1 || body->columns < 1) return "its domain is empty";
  if (body->reduces_rows && body->columns > target->fusion.max_reduced_row) {
    return "it reduces longer rows than the target can";
  }
  OAR_EACH (instruction, body->code) {
    const char *problem = check_arguments(body, instruction);
    if (!problem) problem = check_instruction(kernel, instruction);
    if (problem) return problem;
  }
  OAR_EACH (instruction, body->code) {
    if (instruction->opcode != OAR_DO_STORE && instruction->opcode != OAR_DO_REDUCE_COLUMN)
      continue;
    const char *problem = check_store_in_place(kernel, instruction);
    if (problem) return problem;
  }
  return NULL;
}

// ---- Kernels ------------------------------------------------------------------------------------

static const char *check_matmul(const oar_target *target, const oar_matmul_kernel *matmul) {
  if (!lies_in_buffer(&matmul->left) || !lies_in_buffer(&matmul->right)) {
    return "an operand reaches outside its buffer";
  }
  const oar_view *left = &matmul->left.view, *right = &matmul->right.view;
  bool shapes_match = oar_matmul_k(matmul) == right->shape[right->rank - 2] &&
                      matmul->epilogue.rows == oar_product(left->shape, left->rank - 1) &&
                      matmul->epilogue.columns == right->shape[right->rank - 1];
  if (!shapes_match) return "its operands and its epilogue differ in shape";
  if (!oar_matmul_only_stores(matmul) && !target->fusion.matmul_epilogues) {
    return "it has an epilogue, which the target cannot run";
  }
  return NULL;
}

static const char *check_bucket(const oar_kernel *kernel) {
  const oar_buffer *bucket = kernel->all_reduce.bucket;
  if (!bucket) return "it has no bucket";
  size_t next_free = 0;
  for (size_t i = 0; i < kernel->outputs.count; i++) {
    const oar_buffer *input = kernel->inputs.items[i];
    while (input->storage && input->storage != bucket) input = input->storage;
    const oar_buffer *sum = kernel->outputs.items[i];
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

static const char *check_gather(const oar_indexing_kernel *gather) {
  if (!gather->result || !gather->result->bytes || !gather->extents.size) return NULL;
  oar_operand x = {.buffer = gather->x, .view = gather->matrices};
  x.view.shape[x.view.rank] = gather->extents.size;
  x.view.strides[x.view.rank++] = gather->row_stride;
  for (int axis = 0; axis < gather->row.rank; axis++) {
    x.view.shape[x.view.rank] = gather->row.shape[axis];
    x.view.strides[x.view.rank++] = gather->row.strides[axis];
  }
  return lies_in_buffer(&x) ? NULL : "an operand reaches outside its buffer";
}

static const char *check_attention(const oar_attention_kernel *attention) {
  for (size_t i = 0; i < OAR_ATTENTION_INPUT_COUNT; i++) {
    const oar_operand *input = &attention->inputs[i];
    if (!input->buffer) continue;
    if (!lies_in_buffer(input)) return "an operand reaches outside its buffer";
    if (oar_is_attention_matrix(i) && !oar_attention_can_read(&input->view)) {
      return "the rows of an operand are not contiguous";
    }
  }
  for (size_t i = 0; i < OAR_ATTENTION_RESULT_COUNT; i++) {
    const oar_operand *result = &attention->results[i];
    if (result->buffer && !lies_in_buffer(result)) return "a result reaches outside its buffer";
  }
  return NULL;
}

static const char *check_scatter(const oar_indexing_kernel *scatter) {
  const oar_buffer *memory = oar_canonical_buffer(scatter->result);
  if (oar_canonical_buffer(scatter->x) != memory) return "its result does not lie over its input";
  bool reads_result = oar_canonical_buffer(scatter->indices) == memory ||
                      oar_canonical_buffer(scatter->updates) == memory;
  return reads_result ? "it writes over its own indices or updates" : NULL;
}

// ---- Loops --------------------------------------------------------------------------------------

static bool alternates(const oar_buffer *buffer, const oar_buffer *even, const oar_buffer *odd,
                       const oar_loop_kernel *loop) {
  const oar_buffer *root = oar_canonical_buffer(buffer);
  return root->alias == OAR_ALIAS_ALTERNATING && root->loop == loop && root->storage == even &&
         root->odd_storage == odd && root->bytes == even->bytes && root->bytes == odd->bytes;
}

static const char *check_carry(const oar_kernel *kernel, size_t index) {
  const oar_carry *carry = &kernel->loop.carries.items[index];
  const oar_buffer *memory = oar_canonical_buffer(carry->last);
  const oar_buffer *initial = kernel->inputs.items[OAR_LOOP_OPERANDS + index];
  if (carry->last != kernel->outputs.items[index] || oar_canonical_buffer(initial) != memory) {
    return "a carried output does not lie over its initial value";
  }
  bool is_handed_on = carry->spare
                          ? alternates(carry->current, carry->last, carry->spare, &kernel->loop) &&
                                alternates(carry->next, carry->spare, carry->last, &kernel->loop)
                          : oar_canonical_buffer(carry->current) == memory &&
                                oar_canonical_buffer(carry->next) == memory;
  return is_handed_on ? NULL : "a carry's next value is not where the next iteration reads it";
}

static const char *check_rows(const oar_loop_kernel *loop, const oar_buffer_list *rows,
                              bool are_written) {
  OAR_EACH (item, *rows) {
    const oar_buffer *row = oar_canonical_buffer(*item);
    if (row->alias != OAR_ALIAS_ROW || row->loop != loop)
      return "a row does not move with its loop";
    int64_t first = oar_offset_in(row, (oar_iteration){.position = 0});
    int64_t last = oar_offset_in(row, (oar_iteration){.position = loop->length - 1});
    bool fits = oar_min(first, last) >= 0 &&
                (size_t)oar_max(first, last) + row->bytes <= row->storage->bytes;
    if (!fits) return "a row reaches outside its buffer";
    if (are_written && row->row_stride != (int64_t)row->bytes)
      return "its stacked rows are not dense";
  }
  return NULL;
}

static const char *check_loop(const oar_kernel *kernel) {
  const oar_loop_kernel *loop = &kernel->loop;
  if (loop->length < 1) return "its length is less than 1";
  if (loop->carries.count + loop->stacked.count != kernel->outputs.count) {
    return "an output is neither carried nor stacked";
  }
  bool communicates = false;
  OAR_EACH (wave, loop->waves) communicates |= oar_kernel_communicates(wave->kernels);
  if (communicates != loop->communicates) return "it is wrong about whether it communicates";

  const char *problem = check_rows(loop, &loop->scanned, /*are_written=*/false);
  if (!problem) problem = check_rows(loop, &loop->stacked, /*are_written=*/true);
  for (size_t i = 0; i < loop->carries.count && !problem; i++) problem = check_carry(kernel, i);
  return problem;
}

const char *oar_check_kernel(const oar_target *target, const oar_kernel *kernel) {
  if (kernel->kind == OAR_KERNEL_LOOP) return check_loop(kernel);
  if (kernel->kind == OAR_KERNEL_ALL_REDUCE) return check_bucket(kernel);
  if (kernel->kind == OAR_KERNEL_GATHER) return check_gather(&kernel->indexing);
  if (kernel->kind == OAR_KERNEL_ATTENTION || kernel->kind == OAR_KERNEL_ATTENTION_GRADIENT) {
    return check_attention(&kernel->attention);
  }
  if (oar_kernel_scatters(kernel)) return check_scatter(&kernel->indexing);
  const char *problem =
      kernel->kind == OAR_KERNEL_MATMUL ? check_matmul(target, &kernel->matmul) : NULL;
  return !problem && oar_kernel_body(kernel) ? check_body(target, kernel) : problem;
}
