// How the kernels of a schedule become launches of a script.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_WRITER_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_WRITER_H_

#include <inttypes.h>

#include "base/hash_table.h"
#include "executor/gpu/codegen/launch_list.h"
#include "executor/gpu/kernels/status.h"

// A part of the second stage may read what one of the first has written in the same wave.
typedef enum { OAR_FIRST_STAGE, OAR_SECOND_STAGE, OAR_STAGES } oar_stage;

typedef struct {
  oar_dtype dtype;
  bool written;
} oar_pointer_use;

// A kernel that is taking on parts.
typedef struct {
  oar_launch launch;
  oar_pointer_use uses[OAR_CUDA_MOST_BUFFERS];
  oar_text code;
} oar_generated_model;

// It remembers its first error.
typedef struct {
  oar_cuda_script *script;
  oar_arena scraps;  // Pieces of code.
  oar_error *error;
  oar_hash_table names_by_code;
  size_t wave, first_site, next_offset;
  OAR_LIST(const oar_buffer *) buckets;  // Those of the all-reduces that have not been rejoined.
  bool is_aside, rejoins;                // For the next launch.
  const oar_kernel *kernel;              // The one being written. NULL for the tally.
  oar_generated_model drafts[OAR_STAGES];
  oar_generated_model *draft;  // That of the open part.
  int depth;
} oar_writer;

// ---- Each kind of kernel ------------------------------------------------------------------------

void oar_write_body(oar_writer *w, const oar_fused_body *body, oar_stage stage);
void oar_write_matmul(oar_writer *w, const oar_matmul_kernel *kernel);
// A convolution, or its weight gradient.
void oar_write_convolution(oar_writer *w, const oar_window_kernel *kernel);
void oar_write_pooling(oar_writer *w, const oar_window_kernel *kernel);
void oar_write_attention(oar_writer *w, const oar_attention_kernel *kernel);
void oar_write_attention_gradient(oar_writer *w, const oar_attention_kernel *kernel);
void oar_write_cumulative(oar_writer *w, const oar_cumulative_kernel *kernel);
void oar_write_gather(oar_writer *w, const oar_kernel *kernel);
void oar_write_scatter_add(oar_writer *w, const oar_kernel *kernel);
void oar_write_concat(oar_writer *w, const oar_kernel *kernel);
void oar_write_unslice(oar_writer *w, const oar_kernel *kernel);

// ---- Parts --------------------------------------------------------------------------------------

typedef struct {
  oar_stage stage;
  int64_t blocks;
  size_t buffer_count;  // At most.
  int64_t extent;       // No index, of its elements or in its buffers, reaches this.
  int lanes;            // Elements in a pack.
} oar_part;

// Opens a scope with `block`, the index type I and the lane count V.
void oar_begin_part(oar_writer *w, oar_part part);
void oar_end_part(oar_writer *w);
// The same with a `team` that has a thread for each pack in a range, which sets the blocks.
void oar_begin_flat_part(oar_writer *w, oar_part part, int64_t begin, int64_t end);

// Indents by the braces that lines start and end with.
OAR_PRINTF(2) void oar_line(oar_writer *w, const char *format, ...);
// Code that lasts as long as the writer. Never NULL.
OAR_PRINTF(2) const char *oar_code(oar_writer *w, const char *format, ...);

// The name of the open part's pointer to a buffer.
const char *oar_reading(oar_writer *w, const oar_buffer *buffer, oar_dtype dtype);
const char *oar_writing(oar_writer *w, const oar_buffer *buffer, oar_dtype dtype);

// A half is its 16 bits, and a bool is a byte.
const char *oar_type_code(oar_dtype dtype);
const char *oar_cast_code(oar_writer *w, const char *value, oar_dtype from, oar_dtype to);
const char *oar_map_code(oar_writer *w, oar_map map, oar_dtype dtype);

// ---- Launches -----------------------------------------------------------------------------------

// Ends the kernels that are taking on parts.
void oar_flush_drafts(oar_writer *w);
void oar_add_launch(oar_writer *w, oar_launch launch);

// A temporary that lasts for this wave. NULL if memory ran out.
oar_buffer *oar_add_scratch(oar_writer *w, int64_t count, oar_dtype dtype);
size_t oar_fault_site(const oar_writer *w, const oar_op *op);
// Fails the writer, because the kernel being written goes past a limit.
void oar_refuse_kernel(oar_writer *w, const char *excess);

static inline int64_t oar_power_of_two_above(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_WRITER_H_
