// Checks that the simulator catches mistakes. Each scenario must pass as it stands, and fail once
// its mistake is planted. Each run is a process of its own, since many of the mistakes poison the
// context or crash.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/base/process.h"
#include "tests/executor/gpu/cuda/gpu.h"

#define WRONG_ANSWER "is not within 0 of"

enum { COUNT = 64, BYTES = COUNT * sizeof(float) };

static int planted;
static CUdeviceptr x;  // COUNT floats, which start as 0, 1, 2 and so on.

static void expect(double scale, double shift) {
  const float *values = gpu_download(x, BYTES);
  for (int i = 0; i < COUNT; i++) assert_near(values[i], i * scale + shift, 0);
}

static void affine(CUstream stream, CUdeviceptr at, int count, float scale, float shift) {
  gpu_launch(stream, "affine", 2, COUNT, &at, &count, &scale, &shift);
}

// ---- In kernels ---------------------------------------------------------------------------------

static void broadcast_from(int writer) {
  for (int run = 0; run < 2; run++) {
    gpu_launch(gpu.stream, "broadcast", 1, COUNT, &x, &writer, &planted);
    expect(0, writer);
  }
}

static void missing_barrier_after_the_first_thread(void) { broadcast_from(0); }
static void missing_barrier_after_the_last_thread(void) { broadcast_from(COUNT - 1); }

static void run_identity(const char *kernel, unsigned blocks) {
  gpu_launch(gpu.stream, kernel, blocks, COUNT, &x, &planted);
  expect(1, 0);
}

static void missing_barrier_before_reuse(void) { run_identity("rotate_twice", 1); }
static void shared_memory_left_by_another_block(void) { run_identity("accumulate_shared", 2); }
static void shared_memory_overrun(void) { run_identity("shared_index", 1); }
static void divergent_shuffle(void) { run_identity("half_shuffle", 1); }
static void shuffle_from_a_returned_lane(void) { run_identity("shuffle_after_return", 1); }
static void divergent_barrier(void) { run_identity("split_barrier", 1); }
static void misaligned_load(void) { run_identity("vector_load", 1); }
static void misaligned_store(void) { run_identity("vector_store", 1); }

// ---- In memory ----------------------------------------------------------------------------------

static void overrun(void) { affine(gpu.stream, x, COUNT + planted, 1, 0); }
static void overrun_into_padding(void) { affine(gpu.stream, gpu_arange(5), 5 + planted, 1, 0); }
static void underrun(void) { affine(gpu.stream, x - sizeof(float) * planted, COUNT, 1, 0); }

static void fresh_memory_taken_for_zero(void) {
  x = gpu_allocate(BYTES);
  if (!planted) assert_cuda(cuda->cuMemsetD8Async(x, 0, BYTES, gpu.stream));
  expect(0, 0);
}

static void host_dereference(void) {
  affine(gpu.stream, x, COUNT, 1, 0);
  const float *copy = gpu_download(x, BYTES);
  signal(SIGSEGV, SIG_DFL);
  assert_near((planted ? (const float *)gpu_pointer(x) : copy)[1], 1, 0);
}

static void another_devices_memory(void) {
  CUcontext other;
  CUdeviceptr foreign;
  assert_cuda(cuda->cuDevicePrimaryCtxRetain(&other, 1));
  assert_cuda(cuda->cuCtxSetCurrent(other));
  assert_cuda(cuda->cuMemAlloc(&foreign, BYTES));
  assert_cuda(cuda->cuCtxSetCurrent(gpu.context));
  CUdeviceptr table = gpu_upload(planted ? &foreign : &x, sizeof x);
  gpu_launch(gpu.stream, "through_table", 1, 1, &table);
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
  assert_cuda(cuda->cuMemFree(foreign));
  assert_cuda(cuda->cuDevicePrimaryCtxRelease(1));
}

static void pageable_copy(void) {
  static float pageable[COUNT];
  void *target = planted ? pageable : gpu_pinned(BYTES);
  assert_cuda(cuda->cuMemcpyDtoHAsync(target, x, BYTES, gpu.stream));
}

static void leak(void) {
  CUdeviceptr address;
  assert_cuda(cuda->cuMemAlloc(&address, 4));
  if (!planted) cuda->cuMemFree(address);
}

static void ignored_use_after_destroy(void) {
  CUevent event;
  assert_cuda(cuda->cuEventCreate(&event, CU_EVENT_DEFAULT));
  for (int i = 0; i <= planted; i++) cuda->cuEventDestroy(event);
}

// ---- Between streams ----------------------------------------------------------------------------

static void default_stream(void) { affine(planted ? NULL : gpu.stream, x, COUNT, 1, 0); }

static void missing_event_wait(void) {
  affine(gpu.side, x, COUNT, 2, 0);
  if (!planted) gpu_order(gpu.side, gpu.stream);
  expect(2, 0);
}

static void missing_host_wait(void) {
  float *values = gpu_pinned(BYTES);
  assert_cuda(cuda->cuMemcpyDtoHAsync(values, x, BYTES, gpu.stream));
  if (!planted) assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
  assert_near(values[1], 1, 0);
}

static void staging_refilled_too_soon(void) {
  void *staging = memset(gpu_pinned(BYTES), 0, BYTES);
  assert_cuda(cuda->cuMemcpyHtoDAsync(x, staging, BYTES, gpu.stream));
  assert_cuda(cuda->cuEventRecord(gpu.event, gpu.stream));
  if (!planted) assert_cuda(cuda->cuEventSynchronize(gpu.event));
  memset(staging, 1, BYTES);
  expect(0, 0);
}

// The branch is forked and joined, but does not wait for the kernel that feeds it.
static void missing_edge_in_a_graph(void) {
  affine(gpu.stream, x, COUNT, 1, 0);
  gpu_begin_capture();
  gpu_order(gpu.stream, gpu.side);
  affine(gpu.stream, x, COUNT, 0, 1);
  if (!planted) gpu_order(gpu.stream, gpu.side);
  affine(gpu.side, x, COUNT, 2, 0);
  gpu_order(gpu.side, gpu.stream);
  CUgraphExec graph = gpu_end_capture();
  for (int run = 0; run < 2; run++) {
    assert_cuda(cuda->cuGraphLaunch(graph, gpu.stream));
    expect(0, 2);
  }
  assert_cuda(cuda->cuGraphExecDestroy(graph));
}

// ---- In capture and cuBLAS ----------------------------------------------------------------------

static void allocation_during_capture(void) {
  if (!planted) gpu_allocate(4);
  gpu_begin_capture();
  if (planted) gpu_allocate(4);
  assert_cuda(cuda->cuGraphExecDestroy(gpu_end_capture()));
}

static void graph_outlives_its_memory(void) {
  CUdeviceptr address;
  assert_cuda(cuda->cuMemAlloc(&address, 4));
  gpu_begin_capture();
  assert_cuda(cuda->cuMemsetD8Async(address, 0, 4, gpu.stream));
  CUgraphExec graph = gpu_end_capture();
  if (planted) assert_cuda(cuda->cuMemFree(address));
  assert_cuda(cuda->cuGraphLaunch(graph, gpu.stream));
  if (!planted) assert_cuda(cuda->cuMemFree(address));
  assert_cuda(cuda->cuGraphExecDestroy(graph));
}

static void capture_matmul(int warm_size, bool stream_last) {
  cublasHandle_t handle;
  CUdeviceptr result = gpu_allocate(BYTES);
  assert_cuda(cublas->cublasCreate(&handle));
  assert_cuda(cublas->cublasSetStream(handle, gpu.stream));
  assert_cuda(cublas->cublasSetWorkspace(handle, gpu_pointer(gpu_allocate(4096)), 4096));
  if (stream_last) assert_cuda(cublas->cublasSetStream(handle, gpu.stream));
  assert_cuda(gpu_matmul(handle, warm_size, x, x, result));
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
  gpu_begin_capture();
  assert_cuda(gpu_matmul(handle, 8, x, x, result));
  assert_cuda(cuda->cuGraphExecDestroy(gpu_end_capture()));
  assert_cuda(cublas->cublasDestroy(handle));
}

static void first_matmul_in_capture(void) { capture_matmul(8 - planted, false); }
static void workspace_set_before_the_stream(void) { capture_matmul(8, planted); }
static void matmul_overrun(void) { capture_matmul(8 + planted, false); }

// ---- The scenarios ------------------------------------------------------------------------------

typedef struct {
  const char *name;
  void (*run)(void);
  const char *symptom;  // What stderr must contain, or NULL for a crash.
} scenario;

#define SCENARIO(name, symptom) \
  { #name, name, symptom }

static const scenario scenarios[] = {
    SCENARIO(missing_barrier_after_the_first_thread, WRONG_ANSWER),
    SCENARIO(missing_barrier_after_the_last_thread, WRONG_ANSWER),
    SCENARIO(missing_barrier_before_reuse, WRONG_ANSWER),
    SCENARIO(shared_memory_left_by_another_block, "nan " WRONG_ANSWER),
    SCENARIO(shared_memory_overrun, "index outside a shared or local array"),
    SCENARIO(divergent_shuffle, "divergent shuffle: lanes in its mask wait elsewhere"),
    SCENARIO(shuffle_from_a_returned_lane, "takes no part"),
    SCENARIO(divergent_barrier, "divergent barrier"),
    SCENARIO(misaligned_load, "misaligned access"),
    SCENARIO(misaligned_store, "misaligned access"),
    SCENARIO(overrun, "kernel affine, block (1,0,0), thread (0,0,0): address"),
    SCENARIO(overrun_into_padding,
             "kernel affine: wrote past the end of an allocation of 20 bytes"),
    SCENARIO(underrun, "wrote before the start"),
    SCENARIO(fresh_memory_taken_for_zero, "nan " WRONG_ANSWER),
    SCENARIO(host_dereference, NULL),
    SCENARIO(another_devices_memory, "is another device's"),
    SCENARIO(pageable_copy, "is neither device memory nor pinned memory"),
    SCENARIO(leak, "leaked device memory"),
    SCENARIO(ignored_use_after_destroy, "cuEventDestroy_v2: event used after it was destroyed"),
    SCENARIO(default_stream, "use a created stream"),
    SCENARIO(missing_event_wait, WRONG_ANSWER),
    SCENARIO(missing_host_wait, WRONG_ANSWER),
    SCENARIO(staging_refilled_too_soon, WRONG_ANSWER),
    SCENARIO(missing_edge_in_a_graph, WRONG_ANSWER),
    SCENARIO(allocation_during_capture, "cuMemAlloc_v2: not allowed during capture"),
    SCENARIO(graph_outlives_its_memory, "was freed"),
    SCENARIO(first_matmul_in_capture, "run this matmul once"),
    SCENARIO(workspace_set_before_the_stream, "capture needs a workspace"),
    SCENARIO(matmul_overrun, "runs past the end of an allocation"),
};

static void run_scenario(void **state) {
  gpu_open(NULL);
  x = gpu_arange(COUNT);
  ((const scenario *)*state)->run();
  gpu_close(NULL);
}

static void run_with_and_without_mistake(void **state) {
  const scenario *s = *state;
  testing_outcome outcome = testing_run(ARGUMENTS("/proc/self/exe", s->name, "right"));
  if (outcome.status || strstr(outcome.err, "cuda-sim"))
    fail_msg("the scenario fails without its mistake: %s", outcome.err);
  outcome = testing_run(ARGUMENTS("/proc/self/exe", s->name, "planted"));
  if (s->symptom) {
    assert_true(outcome.status > 0);
    assert_contains(outcome.err, s->symptom);
  } else {
    assert_int_equal(outcome.status, -SIGSEGV);
  }
}

int main(int count, char **words) {
  struct CMUnitTest tests[OAR_COUNT(scenarios)];
  for (size_t i = 0; i < OAR_COUNT(scenarios); i++) {
    tests[i] = (struct CMUnitTest){scenarios[i].name, run_with_and_without_mistake,
                                   .initial_state = (void *)&scenarios[i]};
    if (count != 3 || strcmp(words[1], scenarios[i].name) != 0) continue;
    planted = !strcmp(words[2], "planted");
    const struct CMUnitTest one[] = {
        cmocka_unit_test_prestate(run_scenario, (void *)&scenarios[i])};
    return cmocka_run_group_tests(one, NULL, NULL);
  }
  return cmocka_run_group_tests(tests, NULL, NULL);
}
