// What Oarlock assumes of the driver, NVRTC and cuBLAS. The suite runs unchanged on the simulator
// and on a real GPU, where a failure means that the simulator misreads the vendor's rules.
#include "tests/executor/gpu/cuda/api_test.h"

#include <pthread.h>
#include <string.h>

TEST(a_device_describes_itself) {
  int count, warp, version;
  CUdevice device;
  assert_cuda(cuda->cuDeviceGetCount(&count));
  assert_int_equal(cuda->cuDeviceGet(&device, count), CUDA_ERROR_INVALID_DEVICE);
  assert_cuda(cuda->cuDeviceGet(&device, 0));
  assert_cuda(cuda->cuDeviceGetAttribute(&warp, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device));
  assert_int_equal(warp, 32);
  assert_cuda(cuda->cuDriverGetVersion(&version));
  assert_true(version >= 12000);
  char name[256];
  assert_cuda(cuda->cuDeviceGetName(name, sizeof name, device));
  print_message("device 0 is \"%s\", sm_%d\n", name, gpu.architecture);
}

static void *allocate_and_free(void *result) {
  CUdeviceptr address;
  CUresult *results = result;
  results[0] = cuda->cuMemAlloc(&address, 8);
  cuda->cuCtxSetCurrent(gpu.context);
  results[1] = cuda->cuMemAlloc(&address, 8);
  results[2] = cuda->cuMemFree(address);
  return NULL;
}

TEST(each_thread_must_make_the_context_current) {
  pthread_t thread;
  CUresult results[3];
  assert_int_equal(pthread_create(&thread, NULL, allocate_and_free, results), 0);
  pthread_join(thread, NULL);
  assert_int_equal(results[0], CUDA_ERROR_INVALID_CONTEXT);
  assert_cuda(results[1]);
  assert_cuda(results[2]);
}

TEST(the_primary_context_is_shared) {
  CUcontext again, current;
  assert_cuda(cuda->cuDevicePrimaryCtxRetain(&again, 0));
  assert_cuda(cuda->cuDevicePrimaryCtxRelease(0));
  assert_cuda(cuda->cuCtxGetCurrent(&current));
  assert_ptr_equal(again, gpu.context);
  assert_ptr_equal(current, gpu.context);
}

TEST(running_out_of_memory_leaves_the_context_usable) {
  size_t available, total;
  CUdeviceptr address;
  assert_cuda(cuda->cuMemGetInfo(&available, &total));
  assert_true(available > 0 && available <= total);
  oar_error *error = oar_cuda_error(cuda, cuda->cuMemAlloc(&address, 2 * total), "allocating");
  assert_int_equal(oar_error_get_code(error), OAR_ERROR_MEMORY);
  assert_fails(error, "allocating: out of memory (CUDA_ERROR_OUT_OF_MEMORY)");
  assert_int_equal(cuda->cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(gpu_allocate(1) % 256, 0);
}

TEST(copies_and_memsets_keep_their_order) {
  CUdeviceptr first = gpu_allocate(12), second = gpu_upload("abcdefghijk", 12);
  assert_cuda(cuda->cuMemsetD32Async(first, 0x34333231, 3, gpu.stream));
  assert_cuda(cuda->cuMemsetD8Async(first + 1, '-', 5, gpu.stream));
  assert_cuda(cuda->cuMemcpyDtoDAsync(second + 2, first, 8, gpu.stream));
  assert_string_equal(gpu_download(second, 12), "ab1-----34k");
}

TEST(a_copy_past_an_allocation_is_refused) {
  CUdeviceptr small = gpu_allocate(256);
  size_t size = 8 << 20;
  assert_int_equal(cuda->cuMemcpyHtoDAsync(small, gpu_pinned(size), size, gpu.stream),
                   CUDA_ERROR_INVALID_VALUE);
}

static int test_devices(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_device_describes_itself),
      cmocka_unit_test(each_thread_must_make_the_context_current),
      cmocka_unit_test(the_primary_context_is_shared),
      cmocka_unit_test(running_out_of_memory_leaves_the_context_usable),
      cmocka_unit_test(copies_and_memsets_keep_their_order),
      cmocka_unit_test(a_copy_past_an_allocation_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

TEST(the_gpu_opens) { gpu_open(NULL); }
TEST(the_gpu_closes) { gpu_close(NULL); }

int main(void) {
  const struct CMUnitTest opening[] = {cmocka_unit_test(the_gpu_opens)};
  const struct CMUnitTest closing[] = {cmocka_unit_test(the_gpu_closes)};
  if (cmocka_run_group_tests(opening, NULL, NULL)) return 1;
  int failures = test_devices();
  failures += api_test_kernels();
  failures += api_test_blas();
  failures += api_test_streams();
  return failures + cmocka_run_group_tests(closing, NULL, NULL);
}
