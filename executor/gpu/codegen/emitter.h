// How the kernels of a schedule become launches of a script.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_

#include <inttypes.h>

#include "base/hash_table.h"
#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/kernels/status_block.h"

// A part of the second stage may read what one of the first has written in the same wave.
typedef enum { OAR_GPU_FIRST_PHASE, OAR_GPU_SECOND_PHASE, OAR_GPU_PHASE_COUNT } oar_gpu_phase;

typedef struct {
  oar_dtype dtype;
  bool written;
} oar_gpu_parameter;

// A kernel that is taking on parts.
typedef struct {
  oar_gpu_launch launch;
  oar_gpu_parameter uses[OAR_GPU_MAX_KERNEL_BUFFERS];
  oar_text code;
} oar_generated_model;

// It remembers its first error.
typedef struct {
  oar_gpu_launch_list *script;
  oar_arena scraps;  // Pieces of code.
  oar_error *error;
  oar_hash_table names_by_code;
  size_t wave, first_site, next_offset;
  OAR_LIST(const oar_buffer *) buckets;  // Those of the all-reduces that have not been rejoined.
  bool is_aside, rejoins;                // For the next launch.
  const oar_kernel *kernel;              // The one being written. NULL for the tally.
  oar_generated_model drafts[OAR_GPU_PHASE_COUNT];
  oar_generated_model *draft;  // That of the open part.
  int depth;
} oar_gpu_emitter;

// ---- Each kind of kernel ------------------------------------------------------------------------

void oar_gpu_emit_fused_body(oar_gpu_emitter *w, const oar_fused_body *body, oar_gpu_phase stage);
void oar_gpu_emit_matmul(oar_gpu_emitter *w, const oar_matmul_kernel *kernel);
// A convolution, or its weight gradient.
void oar_gpu_emit_convolution(oar_gpu_emitter *w, const oar_window_kernel *kernel);
void oar_gpu_emit_pooling(oar_gpu_emitter *w, const oar_window_kernel *kernel);
void oar_gpu_emit_attention(oar_gpu_emitter *w, const oar_attention_kernel *kernel);
void oar_gpu_emit_attention_gradient(oar_gpu_emitter *w, const oar_attention_kernel *kernel);
void oar_gpu_emit_cumulative(oar_gpu_emitter *w, const oar_cumulative_kernel *kernel);
void oar_gpu_emit_gather(oar_gpu_emitter *w, const oar_kernel *kernel);
void oar_gpu_emit_scatter_add(oar_gpu_emitter *w, const oar_kernel *kernel);
void oar_gpu_emit_concat(oar_gpu_emitter *w, const oar_kernel *kernel);
void oar_gpu_emit_unslice(oar_gpu_emitter *w, const oar_kernel *kernel);

// ---- Parts --------------------------------------------------------------------------------------

typedef struct {
  oar_gpu_phase stage;
  int64_t blocks;
  size_t buffer_count;  // At most.
  int64_t extent;       // No index, of its elements or in its buffers, reaches this.
  int lanes;            // Elements in a pack.
} oar_gpu_subkernel;

// Opens a scope with `block`, the index type I and the lane count V.
void oar_gpu_begin_subkernel(oar_gpu_emitter *w, oar_gpu_subkernel part);
void oar_gpu_end_subkernel(oar_gpu_emitter *w);
// The same with a `team` that has a thread for each pack in a range, which sets the blocks.
void oar_gpu_begin_flat_subkernel(oar_gpu_emitter *w, oar_gpu_subkernel part, int64_t begin,
                                  int64_t end);

// Indents by the braces that lines start and end with.
OAR_PRINTF(2) void oar_gpu_emit_line(oar_gpu_emitter *w, const char *format, ...);
// Code that lasts as long as the writer. Never NULL.
OAR_PRINTF(2) const char *oar_gpu_format(oar_gpu_emitter *w, const char *format, ...);

// The name of the open part's pointer to a buffer.
const char *oar_gpu_input_pointer(oar_gpu_emitter *w, const oar_buffer *buffer, oar_dtype dtype);
const char *oar_gpu_output_pointer(oar_gpu_emitter *w, const oar_buffer *buffer, oar_dtype dtype);

// A half is its 16 bits, and a bool is a byte.
const char *oar_gpu_type_name(oar_dtype dtype);
const char *oar_gpu_cast_expression(oar_gpu_emitter *w, const char *value, oar_dtype from,
                                    oar_dtype to);
const char *oar_gpu_map_function(oar_gpu_emitter *w, oar_map map, oar_dtype dtype);

// ---- Launches -----------------------------------------------------------------------------------

// Ends the kernels that are taking on parts.
void oar_gpu_finish_kernels(oar_gpu_emitter *w);
void oar_gpu_add_launch(oar_gpu_emitter *w, oar_gpu_launch launch);

// A temporary that lasts for this wave. NULL if memory ran out.
oar_buffer *oar_gpu_add_scratch(oar_gpu_emitter *w, int64_t count, oar_dtype dtype);
size_t oar_gpu_fault_index(const oar_gpu_emitter *w, const oar_op *op);
// Fails the writer, because the kernel being written goes past a limit.
void oar_gpu_refuse_kernel(oar_gpu_emitter *w, const char *excess);

static inline int64_t oar_next_power_of_two(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_
