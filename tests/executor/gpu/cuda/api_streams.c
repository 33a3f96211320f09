// The API suite: streams, events, capture and graphs.
#include <pthread.h>

#include "tests/executor/gpu/cuda/api_test.h"

static void affine(CUstream stream, CUdeviceptr x, float scale, float shift) {
  gpu_launch(stream, "affine", 1, 32, &x, &(int){1}, &scale, &shift);
}

static void assert_holds(CUdeviceptr x, double expected) {
  assert_near(*(float *)gpu_download(x, 4), expected, 0);
}

static void assert_capture_ends_with(CUresult expected) {
  CUgraph graph;
  CUstreamCaptureStatus status;
  assert_int_equal(cuda->cuStreamEndCapture(gpu.stream, &graph), expected);
  assert_cuda(cuda->cuStreamIsCapturing(gpu.stream, &status));
  assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_NONE);
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
}

TEST(events_order_work_across_streams) {
  CUdeviceptr x = gpu_arange(1);
  for (int round = 0; round < 4; round++) {
    affine(gpu.stream, x, 1, 1);
    gpu_order(gpu.stream, gpu.side);
    affine(gpu.side, x, 2, 0);
    gpu_order(gpu.side, gpu.stream);
  }
  assert_holds(x, 30);
}

TEST(an_event_that_was_never_recorded_is_complete) {
  CUevent event;
  assert_cuda(cuda->cuEventCreate(&event, CU_EVENT_DEFAULT));
  assert_cuda(cuda->cuEventQuery(event));
  assert_cuda(cuda->cuStreamWaitEvent(gpu.stream, event, 0));
  assert_cuda(cuda->cuEventDestroy(event));
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
}

TEST(polling_ends_when_the_work_is_done) {
  CUdeviceptr x = gpu_arange(1);
  float *result = gpu_pinned(4);
  affine(gpu.stream, x, 1, 5);
  assert_cuda(cuda->cuMemcpyDtoHAsync(result, x, 4, gpu.stream));
  CUresult status;
  while ((status = cuda->cuStreamQuery(gpu.stream)) == CUDA_ERROR_NOT_READY) continue;
  assert_cuda(status);
  assert_near(*result, 5, 0);
}

TEST(only_timed_events_measure_time) {
  CUevent start, end;
  float milliseconds;
  CUdeviceptr x = gpu_arange(1);
  assert_cuda(cuda->cuEventCreate(&start, CU_EVENT_DEFAULT));
  assert_cuda(cuda->cuEventCreate(&end, CU_EVENT_DEFAULT));
  assert_cuda(cuda->cuEventRecord(start, gpu.stream));
  assert_cuda(cuda->cuEventRecord(gpu.event, gpu.stream));
  affine(gpu.stream, x, 1, 1);
  assert_cuda(cuda->cuEventRecord(end, gpu.stream));
  assert_cuda(cuda->cuEventSynchronize(end));
  assert_cuda(cuda->cuEventElapsedTime(&milliseconds, start, end));
  assert_true(milliseconds > 0);
  assert_int_equal(cuda->cuEventElapsedTime(&milliseconds, start, gpu.event),
                   CUDA_ERROR_INVALID_HANDLE);
  assert_cuda(cuda->cuEventDestroy(start));
  assert_cuda(cuda->cuEventDestroy(end));
}

TEST(a_destroyed_stream_finishes_its_work) {
  CUdeviceptr x = gpu_arange(1);
  CUstream stream;
  assert_cuda(cuda->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  affine(stream, x, 1, 3);
  assert_cuda(cuda->cuStreamDestroy(stream));
  assert_cuda(cuda->cuCtxSynchronize());
  assert_holds(x, 3);
}

TEST(capture_runs_nothing_and_freezes_arguments) {
  CUdeviceptr x = gpu_arange(1);
  float shift = 2;
  gpu_begin_capture();
  gpu_launch(gpu.stream, "affine", 1, 32, &x, &(int){1}, &(float){1}, &shift);
  CUgraphExec graph = gpu_end_capture();
  assert_holds(x, 0);
  shift = 100;
  for (int i = 0; i < 3; i++) assert_cuda(cuda->cuGraphLaunch(graph, gpu.stream));
  assert_cuda(cuda->cuGraphExecDestroy(graph));
  assert_holds(x, 6);
}

TEST(a_captured_copy_reads_the_host_at_replay) {
  CUdeviceptr x = gpu_allocate(4);
  float *staging = gpu_pinned(4);
  gpu_begin_capture();
  assert_cuda(cuda->cuMemcpyHtoDAsync(x, staging, 4, gpu.stream));
  CUgraphExec graph = gpu_end_capture();
  for (int i = 0; i < 2; i++) {
    *staging = (float)i;
    assert_cuda(cuda->cuGraphLaunch(graph, gpu.stream));
    assert_holds(x, i);
  }
  assert_cuda(cuda->cuGraphExecDestroy(graph));
}

TEST(a_side_stream_joins_a_capture_by_an_event) {
  CUdeviceptr x = gpu_arange(1);
  gpu_begin_capture();
  affine(gpu.stream, x, 1, 1);
  gpu_order(gpu.stream, gpu.side);
  affine(gpu.side, x, 2, 0);
  gpu_order(gpu.side, gpu.stream);
  affine(gpu.stream, x, 1, 3);
  CUgraph graph;
  CUgraphExec executable;
  size_t nodes;
  assert_cuda(cuda->cuStreamEndCapture(gpu.stream, &graph));
  assert_cuda(cuda->cuGraphGetNodes(graph, NULL, &nodes));
  assert_int_equal(nodes, 3);
  assert_cuda(cuda->cuGraphInstantiateWithFlags(&executable, graph, 0));
  assert_cuda(cuda->cuGraphDestroy(graph));
  for (int i = 0; i < 3; i++) assert_cuda(cuda->cuGraphLaunch(executable, gpu.stream));
  assert_holds(x, 35);
  assert_cuda(cuda->cuGraphExecDestroy(executable));
}

TEST(a_side_stream_must_rejoin) {
  CUdeviceptr x = gpu_arange(1);
  gpu_begin_capture();
  gpu_order(gpu.stream, gpu.side);
  affine(gpu.side, x, 1, 1);
  assert_capture_ends_with(CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST(allocating_invalidates_a_capture) {
  CUdeviceptr x = gpu_arange(1), address;
  gpu_begin_capture();
  assert_int_equal(cuda->cuMemAlloc(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  assert_int_equal(cuda->cuMemsetD8Async(x, 0, 4, gpu.stream),
                   CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  assert_capture_ends_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(synchronizing_invalidates_a_capture) {
  gpu_begin_capture();
  assert_int_equal(cuda->cuStreamSynchronize(gpu.stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  assert_capture_ends_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST(a_capture_cannot_wait_for_outside_work) {
  affine(gpu.side, gpu_arange(1), 1, 1);
  assert_cuda(cuda->cuEventRecord(gpu.event, gpu.side));
  gpu_begin_capture();
  assert_int_equal(cuda->cuStreamWaitEvent(gpu.stream, gpu.event, 0),
                   CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  assert_capture_ends_with(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void *allocate_elsewhere(void *address) {
  cuda->cuCtxSetCurrent(gpu.context);
  cuda->cuMemAlloc(address, 4);
  return NULL;
}

TEST(another_thread_may_allocate_during_capture) {
  CUdeviceptr x = gpu_arange(1), address = 0;
  pthread_t thread;
  gpu_begin_capture();
  affine(gpu.stream, x, 1, 1);
  assert_int_equal(pthread_create(&thread, NULL, allocate_elsewhere, &address), 0);
  pthread_join(thread, NULL);
  assert_cuda(cuda->cuGraphExecDestroy(gpu_end_capture()));
  assert_true(address);
  assert_cuda(cuda->cuMemFree(address));
}

int api_test_streams(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(events_order_work_across_streams),
      cmocka_unit_test(an_event_that_was_never_recorded_is_complete),
      cmocka_unit_test(polling_ends_when_the_work_is_done),
      cmocka_unit_test(only_timed_events_measure_time),
      cmocka_unit_test(a_destroyed_stream_finishes_its_work),
      cmocka_unit_test(capture_runs_nothing_and_freezes_arguments),
      cmocka_unit_test(a_captured_copy_reads_the_host_at_replay),
      cmocka_unit_test(a_side_stream_joins_a_capture_by_an_event),
      cmocka_unit_test(another_thread_may_allocate_during_capture),
      cmocka_unit_test(a_side_stream_must_rejoin),
      cmocka_unit_test(allocating_invalidates_a_capture),
      cmocka_unit_test(synchronizing_invalidates_a_capture),
      cmocka_unit_test(a_capture_cannot_wait_for_outside_work),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
