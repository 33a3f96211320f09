// Collects subkernels into generated kernels, and generated kernels into a launch list's modules.
// Kernels whose code is equal are compiled once, so a network's repeated layers share theirs.
#include "executor/gpu/codegen/emitter.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "executor/gpu/kernels/library.h"
#include "executor/gpu/kernels/status_block.h"
#include "executor/gpu/kernels/tiling.h"
#include "passes/print/kernel_listing.h"

enum { MAX_BLOCKS = INT32_MAX };  // The most blocks that one launch may have.

// ---- Text ---------------------------------------------------------------------------------------

const char *oar_gpu_type_name(oar_dtype dtype) {
  switch (dtype) {
    case OAR_FLOAT32: return "float";
    case OAR_FLOAT64: return "double";
    case OAR_FLOAT16:
    case OAR_BFLOAT16: return "uint16_t";
    case OAR_INT32: return "int32_t";
    case OAR_INT64: return "int64_t";
    case OAR_UINT8:
    case OAR_BOOL: return "uint8_t";
    case OAR_ANY_DTYPE: break;
  }
  return "";
}

const char *oar_gpu_format(oar_gpu_emitter *e, const char *format, ...) {
  oar_text text = {0};
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(&text, format, arguments);
  va_end(arguments);
  e->arena.failed |= text.failed;
  const char *code = oar_arena_string(&e->arena, text.data);
  oar_text_free(&text);
  return code ? code : "";
}

void oar_gpu_emit_line(oar_gpu_emitter *e, const char *format, ...) {
  oar_text *code = &e->current->code;
  if (format[0] == '}') e->indentation--;
  oar_text_printf(code, "%*s", 2 * (e->indentation + 1), "");
  va_list arguments;
  va_start(arguments, format);
  oar_text_vprintf(code, format, arguments);
  va_end(arguments);
  oar_text_printf(code, "\n");
  if (format[strlen(format) - 1] == '{') e->indentation++;
}

// ---- Launches -----------------------------------------------------------------------------------

static oar_phrase subject_of_error(const oar_gpu_emitter *e) {
  return e->kernel ? oar_kernel_title(e->kernel) : oar_phrasef("the step");
}

void oar_gpu_exceed_limit(oar_gpu_emitter *e, const char *problem, int64_t limit) {
  if (e->error) return;
  e->error = oar_errorf(OAR_ERROR_PROGRAM, "%s has %s for a GPU; the limit is %" PRId64,
                        subject_of_error(e).text, problem, limit);
}

void oar_gpu_refuse_kernel(oar_gpu_emitter *e, const char *content) {
  if (e->error) return;
  e->error = oar_errorf(OAR_ERROR_PROGRAM, "%s needs %s, which a GPU cannot run",
                        subject_of_error(e).text, content);
}

// Records that `launch` does work of the kernel that is being emitted.
static void attribute_to_kernel(oar_gpu_emitter *e, oar_gpu_launch *launch) {
  size_t count = launch->kernels.count;
  if (count && launch->kernels.items[count - 1] == e->kernel) return;
  (void)OAR_PUSH(&e->list->arena, launch->kernels, e->kernel);
}

void oar_gpu_add_launch(oar_gpu_emitter *e, oar_gpu_launch launch) {
  launch.wave = e->wave;
  launch.on_side_stream = e->on_side_stream;
  launch.waits_for_side_stream = e->waits_for_side_stream;
  e->waits_for_side_stream = false;
  if (!launch.kernels.count) attribute_to_kernel(e, &launch);
  (void)OAR_PUSH(&e->list->arena, e->list->launches, launch);
}

static const oar_buffer *outermost_storage(const oar_buffer *buffer) {
  while (buffer->storage) buffer = buffer->storage;
  return buffer;
}

// Whether the kernel may write the memory of one of its arguments, through that or another one.
static bool may_write(const oar_gpu_pending_kernel *pending, size_t index) {
  const oar_buffer *const *arguments = pending->launch.arguments.items;
  const oar_buffer *storage = outermost_storage(arguments[index]);
  for (size_t i = 0; i < pending->launch.arguments.count; i++) {
    if (pending->parameters[i].is_written && outermost_storage(arguments[i]) == storage)
      return true;
  }
  return false;
}

// Returns a kernel's parameter list and body. The parameters are named by position and not after
// their buffers, so that equal layers get equal code.
static const char *definition_of(oar_gpu_emitter *e, const oar_gpu_pending_kernel *pending) {
  oar_text parameters = {0};
  oar_text_printf(&parameters, "oar_status_block *status, uint64_t site");
  for (size_t i = 0; i < pending->launch.arguments.count; i++) {
    const char *type = oar_gpu_type_name(pending->parameters[i].dtype);
    oar_text_printf(&parameters, ",\n    %s%s *%sp%zu",
                    pending->parameters[i].is_written ? "" : "const ", type,
                    may_write(pending, i) ? "" : "__restrict__ ", i);
  }
  e->arena.failed |= parameters.failed || pending->code.failed;
  const char *definition = "";
  if (!e->arena.failed) {
    definition = oar_gpu_format(e, "(%s) {\n%s}\n", parameters.data, pending->code.data);
  }
  oar_text_free(&parameters);
  return definition;
}

// Returns the name of the kernel with this definition, and adds it to the source if it is new.
static const char *entry_point_for(oar_gpu_emitter *e, const char *definition) {
  oar_gpu_launch_list *list = e->list;
  const char *name = oar_hash_table_get(&e->module.entry_points, definition);
  if (name) return name;
  name = oar_arena_printf(&list->arena, "kernel_%zu", e->module.entry_points.count + 1);
  if (list->arena.failed) return NULL;
  oar_text *source = &list->modules.items[e->module.index];
  if (!source->size) {
    oar_text_printf(source, "\nconstexpr uint32_t WARP_SIZE = %d;\n\n%s",
                    list->plan->schedule.target.simd_width, oar_gpu_kernel_library);
  }
  oar_text_printf(source, "\nKERNEL %s%s", name, definition);
  oar_hash_table_put(&e->arena, &e->module.entry_points, definition, name);
  return name;
}

static void finish_kernel(oar_gpu_emitter *e, oar_gpu_pending_kernel *pending) {
  if (!pending->launch.blocks) return;
  pending->launch.kind = OAR_LAUNCH_KERNEL;
  pending->launch.module = e->module.index;
  pending->launch.fault_index = e->first_fault_index;
  pending->launch.entry_point = entry_point_for(e, definition_of(e, pending));
  oar_gpu_add_launch(e, pending->launch);
  oar_text_free(&pending->code);
  pending->launch = (oar_gpu_launch){0};
}

void oar_gpu_finish_kernels(oar_gpu_emitter *e) {
  finish_kernel(e, &e->pending[OAR_GPU_FIRST_PHASE]);
  finish_kernel(e, &e->pending[OAR_GPU_SECOND_PHASE]);
}

oar_buffer *oar_gpu_add_scratch(oar_gpu_emitter *e, int64_t count, oar_dtype dtype) {
  oar_gpu_launch_list *list = e->list;
  oar_buffer *buffer = OAR_NEW(&list->arena, oar_buffer, 1);
  if (!buffer || !OAR_PUSH(&list->arena, list->buffers, buffer)) return NULL;
  *buffer = (oar_buffer){.role = OAR_BUFFER_TEMPORARY,
                         .bytes = (size_t)count * oar_dtype_size(dtype),
                         .id = list->buffers.count - 1,
                         .offset = e->next_scratch_offset};
  e->next_scratch_offset += (size_t)oar_round_up((int64_t)buffer->bytes, OAR_BUFFER_ALIGNMENT);
  if (e->next_scratch_offset > list->arena_bytes) list->arena_bytes = e->next_scratch_offset;
  return buffer;
}

const char *oar_gpu_fault_site(oar_gpu_emitter *e, const oar_op *op) {
  size_t index = e->first_fault_index;
  while (index < e->list->fallible_ops.count && e->list->fallible_ops.items[index] != op) index++;
  return oar_gpu_format(e, "site + %zu", index - e->first_fault_index);
}

// ---- Subkernels ---------------------------------------------------------------------------------

static bool has_room(const oar_gpu_launch *launch, oar_gpu_subkernel subkernel) {
  return launch->arguments.count + subkernel.max_buffers <= OAR_GPU_MAX_KERNEL_BUFFERS &&
         launch->blocks + subkernel.blocks <= MAX_BLOCKS;
}

void oar_gpu_begin_subkernel(oar_gpu_emitter *e, oar_gpu_subkernel subkernel) {
  // Any element's position must fit in a fault.
  const int64_t max_elements = (int64_t)1 << OAR_FAULT_POSITION_BITS;
  if (subkernel.index_bound > max_elements) {
    oar_gpu_exceed_limit(e, "too many elements", max_elements);
  }
  if (subkernel.blocks > MAX_BLOCKS) oar_gpu_exceed_limit(e, "too many thread blocks", MAX_BLOCKS);
  if (e->error) subkernel.blocks = 1;  // Emitting goes on, and its counts must not overflow.
  e->current = &e->pending[subkernel.phase];
  oar_gpu_launch *launch = &e->current->launch;
  if (!has_room(launch, subkernel)) oar_gpu_finish_kernels(e);
  attribute_to_kernel(e, launch);

  // The subtraction wraps around for the blocks of earlier subkernels.
  oar_gpu_emit_line(e, "if (uint32_t block = blockIdx.x - %" PRId64 "; block < %" PRId64 ") {",
                    launch->blocks, subkernel.blocks);
  launch->blocks += subkernel.blocks;
  if (e->kernel && oar_kernel_commits(e->kernel)) {
    oar_gpu_emit_line(e, "if (oar_status_has_fault(status)) return;");
  }
  oar_gpu_emit_line(e, "typedef uint%d_t I;", subkernel.index_bound > INT32_MAX ? 64 : 32);
  oar_gpu_emit_line(e, "constexpr int V = %d;", subkernel.vector_width);
}

void oar_gpu_begin_flat_subkernel(oar_gpu_emitter *e, oar_gpu_subkernel subkernel, int64_t begin,
                                  int64_t end) {
  int64_t vectors = (end - begin) / subkernel.vector_width;
  subkernel.blocks = oar_ceil_div(vectors, OAR_GPU_BLOCK_THREADS);
  oar_gpu_begin_subkernel(e, subkernel);
  oar_gpu_emit_line(e, "const flat_mapping<I, V, %" PRId64 ", %" PRId64 "> mapping(block);", begin,
                    end);
}

void oar_gpu_end_subkernel(oar_gpu_emitter *e) {
  oar_gpu_emit_line(e, "return;");
  oar_gpu_emit_line(e, "}");
}

static const char *pointer_to(oar_gpu_emitter *e, const oar_buffer *buffer,
                              oar_gpu_parameter parameter) {
  oar_gpu_pending_kernel *pending = e->current;
  size_t count = pending->launch.arguments.count;
  size_t index = 0;
  while (index < count && pending->launch.arguments.items[index] != buffer) index++;
  if (index == OAR_GPU_MAX_KERNEL_BUFFERS) {
    oar_gpu_exceed_limit(e, "too many operands", OAR_GPU_MAX_KERNEL_BUFFERS);
    return "";
  }
  if (index == count) {
    (void)OAR_PUSH(&e->list->arena, pending->launch.arguments, buffer);
    pending->parameters[index] = parameter;
  }
  pending->parameters[index].is_written |= parameter.is_written;
  return oar_gpu_format(e, "p%zu", index);
}

const char *oar_gpu_input_pointer(oar_gpu_emitter *e, const oar_buffer *buffer, oar_dtype dtype) {
  return pointer_to(e, buffer, (oar_gpu_parameter){.dtype = dtype, .is_written = false});
}

const char *oar_gpu_output_pointer(oar_gpu_emitter *e, const oar_buffer *buffer, oar_dtype dtype) {
  return pointer_to(e, buffer, (oar_gpu_parameter){.dtype = dtype, .is_written = true});
}
