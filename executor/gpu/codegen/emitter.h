// The emitter: the state of code generation, and the calls with which each kind of kernel adds its
// source and its launches to a launch list.
//
// A launch costs more than a small kernel's work, so the kernels of a wave are fused horizontally.
// Each becomes one or more subkernels of the same generated kernel, and each subkernel has its own
// range of blocks:
//
//     KERNEL kernel_1(oar_status_block *status, uint64_t site, const float *__restrict__ p0, ...) {
//       if (uint32_t block = blockIdx.x - 0; block < 4) { ...; return; }
//       if (uint32_t block = blockIdx.x - 4; block < 98) { ...; return; }
//     }
//
// The emitter remembers its first error, and whether memory ran out, so callers check for neither.
#ifndef OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_
#define OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_

#include "base/hash_table.h"
#include "executor/gpu/codegen/launch_list.h"

// Blocks cannot wait for each other within a launch. So a wave has up to two generated kernels, and
// a subkernel of the second phase may read what one of the first phase has written.
typedef enum { OAR_GPU_FIRST_PHASE, OAR_GPU_SECOND_PHASE, OAR_GPU_PHASE_COUNT } oar_gpu_phase;

// A generated kernel's pointer to a buffer.
typedef struct {
  oar_dtype dtype;
  bool is_written;
} oar_gpu_parameter;

// A module to which kernels can still be added.
typedef struct {
  size_t index;                 // Its place in the list's `modules`.
  oar_hash_table entry_points;  // Maps the code of each kernel so far to its name.
} oar_gpu_pending_module;

// A generated kernel to which subkernels can still be added.
typedef struct {
  oar_gpu_launch launch;
  oar_gpu_parameter parameters[OAR_GPU_MAX_KERNEL_BUFFERS];  // One for each of launch.arguments.
  oar_text code;
} oar_gpu_pending_kernel;

typedef struct {
  oar_gpu_launch_list *list;
  const oar_gpu_vendor *vendor;
  oar_arena arena;  // Owns the fragments of code, and all else that ends with the emitter.
  oar_error *error;
  oar_gpu_pending_module module;  // That of the step, or of the body that is being emitted.

  size_t wave;                 // The index of the wave that is being emitted.
  size_t first_fault_index;    // The first fault index of that wave's ops.
  size_t next_scratch_offset;  // Where in the arena that wave's next scratch buffer goes.
  const oar_kernel *kernel;    // The kernel that is being emitted. NULL for the metric totals.

  // The buckets of the all-reduces for which the main stream has not yet waited.
  OAR_LIST(const oar_buffer *) buckets_in_flight;
  // The next launch takes its fields of the same names from these two.
  bool on_side_stream, waits_for_side_stream;

  oar_gpu_pending_kernel pending[OAR_GPU_PHASE_COUNT];
  oar_gpu_pending_kernel *current;  // The pending kernel that holds the open subkernel.
  int indentation;
} oar_gpu_emitter;

static inline bool oar_gpu_is_in_loop(const oar_gpu_emitter *e) { return e->module.index > 0; }

// ---- Subkernels ---------------------------------------------------------------------------------

typedef struct {
  oar_gpu_phase phase;
  int64_t blocks;
  size_t max_buffers;   // The subkernel uses no more buffers than this.
  int64_t index_bound;  // Every index that it computes is below this. It decides the type I.
  int vector_width;     // The elements that a thread loads or stores at once.
} oar_gpu_subkernel;

// Four float32 elements make one 16-byte access, and four random words make one Philox block.
enum { OAR_GPU_MAX_VECTOR_WIDTH = 4 };

// Returns the vector width for rows of `length` elements. No vector may cross the end of a row.
static inline int oar_gpu_vector_width(int64_t length) {
  return length % OAR_GPU_MAX_VECTOR_WIDTH == 0 ? OAR_GPU_MAX_VECTOR_WIDTH : 1;
}

// Opens a subkernel. Its code can use `status`, `block` (counted from the subkernel's first), the
// index type I and the vector width V. If the kernel that is being emitted writes state, the
// subkernel does nothing once the step has a fault.
void oar_gpu_begin_subkernel(oar_gpu_emitter *e, oar_gpu_subkernel subkernel);

// Opens a subkernel with one thread for each vector of the elements from `begin` to `end`, and so
// ignores `subkernel.blocks`. Its code can also use `mapping`, as in EACH_VECTOR(i, mapping).
void oar_gpu_begin_flat_subkernel(oar_gpu_emitter *e, oar_gpu_subkernel subkernel, int64_t begin,
                                  int64_t end);

void oar_gpu_end_subkernel(oar_gpu_emitter *e);

// Appends a line to the open subkernel. Indentation follows the braces that start and end `format`.
OAR_PRINTF(2) void oar_gpu_emit_line(oar_gpu_emitter *e, const char *format, ...);

// Returns a formatted fragment of code, which lasts as long as the emitter. It is never NULL.
OAR_PRINTF(2) const char *oar_gpu_format(oar_gpu_emitter *e, const char *format, ...);

// Returns the C++ type that holds an element. A half type is its 16 bits, and a bool is a byte.
const char *oar_gpu_type_name(oar_dtype dtype);

// These return the name of the open subkernel's pointer to a buffer, and add the parameter if it is
// new. Parameters are numbered in the order of these calls, so make only one in each expression.
const char *oar_gpu_input_pointer(oar_gpu_emitter *e, const oar_buffer *buffer, oar_dtype dtype);
const char *oar_gpu_output_pointer(oar_gpu_emitter *e, const oar_buffer *buffer, oar_dtype dtype);

// ---- Launches -----------------------------------------------------------------------------------

// Adds the pending kernels to the source and their launches to the list, the first phase first.
void oar_gpu_finish_kernels(oar_gpu_emitter *e);

// Appends a launch to the list, ahead of any pending kernel, and fills in its wave and its stream.
void oar_gpu_add_launch(oar_gpu_emitter *e, oar_gpu_launch launch);

// Returns a new scratch buffer of `count` elements, which lasts until the end of the current wave.
// It is NULL if memory has run out.
oar_buffer *oar_gpu_add_scratch(oar_gpu_emitter *e, int64_t count, oar_dtype dtype);

// Returns an expression for the fault site of an op of the current wave, for report_fault().
const char *oar_gpu_fault_site(oar_gpu_emitter *e, const oar_op *op);

// Fails the emitter with the message "KERNEL has PROBLEM for a GPU; the limit is LIMIT", where
// `problem` is a phrase such as "too many elements".
void oar_gpu_exceed_limit(oar_gpu_emitter *e, const char *problem, int64_t limit);

// Fails the emitter because the kernel holds something that the passes should never give a GPU.
// `content` is a phrase such as "a reference kernel".
void oar_gpu_refuse_kernel(oar_gpu_emitter *e, const char *content);

// Returns the smallest power of two that is at least `least`.
static inline int64_t oar_next_power_of_two(int64_t least) {
  int64_t power = 1;
  while (power < least) power *= 2;
  return power;
}

#endif  // OARLOCK_EXECUTOR_GPU_CODEGEN_EMITTER_H_
