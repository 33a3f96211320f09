// The API suite: compiling, loading and running kernels.
#include <math.h>
#include <stdlib.h>

#include "tests/executor/gpu/cuda/api_test.h"

TEST(what_nvrtc_lacks_is_a_compile_error) {
  static const char *const missing[] = {"INFINITY", "FLT_MAX", "sizeof(uint32_t)"};
  for (size_t i = 0; i < OAR_COUNT(missing); i++) {
    char *log;
    oar_phrase source = oar_phrasef("\nextern \"C\" __global__ void f(float *x) { *x = %s; }",  //
                                    missing[i]);
    assert_int_equal(gpu_compile(source.text, gpu.architecture, &log), NVRTC_ERROR_COMPILATION);
    assert_contains(log, "kernels.cu");
    free(log);
  }
}

TEST(a_cubin_fits_only_its_own_architecture) {
  char *cubin;
  CUmodule module;
  int other = gpu.architecture / 10 == 9 ? 80 : 90;
  assert_cuda(gpu_compile("extern \"C\" __global__ void f() {}", other, &cubin));
  assert_int_equal(cuda->cuModuleLoadData(&module, cubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
  free(cubin);
}

// Loading PTX needs a driver that is as new as NVRTC. A GPU that is newer than NVRTC always has
// one.
TEST(ptx_runs_on_later_architectures) {
  static const char source[] = "extern \"C\" __global__ void f(int *x) { *x = __CUDA_ARCH__; }";
  const oar_nvrtc *nvrtc;
  int count, known[64];
  assert_ok(oar_cuda_load_nvrtc(&nvrtc));
  assert_cuda(nvrtc->nvrtcGetNumSupportedArchs(&count));
  assert_in_range(count, 1, OAR_COUNT(known));
  assert_cuda(nvrtc->nvrtcGetSupportedArchs(known));
  for (int i = 1; i < count; i++) assert_true(known[i - 1] < known[i]);

  nvrtcProgram program;
  size_t size;
  oar_phrase target = oar_phrasef("--gpu-architecture=compute_%d", known[0]);
  assert_cuda(nvrtc->nvrtcCreateProgram(&program, source, "f.cu", 0, NULL, NULL));
  assert_cuda(nvrtc->nvrtcCompileProgram(program, 1, (const char *[]){target.text}));
  assert_cuda(nvrtc->nvrtcGetPTXSize(program, &size));
  char *ptx = gpu_pinned(size);
  assert_cuda(nvrtc->nvrtcGetPTX(program, ptx));
  assert_cuda(nvrtc->nvrtcDestroyProgram(&program));

  CUmodule module;
  CUfunction f;
  CUdeviceptr x = gpu_allocate(sizeof(int));
  CUresult result = cuda->cuModuleLoadData(&module, ptx);
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) skip();
  assert_cuda(result);
  assert_cuda(cuda->cuModuleGetFunction(&f, module, "f"));
  assert_cuda(cuda->cuLaunchKernel(f, 1, 1, 1, 1, 1, 1, 0, gpu.stream, (void *[]){&x}, NULL));
  assert_int_equal(*(int *)gpu_download(x, sizeof(int)), 10 * known[0]);
  assert_cuda(cuda->cuModuleUnload(module));
}

TEST(an_unknown_kernel_is_not_found) {
  CUfunction function;
  assert_int_equal(cuda->cuModuleGetFunction(&function, gpu.module, "absent"),
                   CUDA_ERROR_NOT_FOUND);
}

TEST(a_function_knows_its_bounds_and_shared_memory) {
  CUfunction function;
  int value;
  assert_cuda(cuda->cuModuleGetFunction(&function, gpu.module, "grid_sum"));
  assert_cuda(cuda->cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  assert_int_equal(value, 256);
  assert_cuda(cuda->cuModuleGetFunction(&function, gpu.module, "rotate_twice"));
  assert_cuda(cuda->cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
  assert_int_equal(value, 256);
}

TEST(an_impossible_launch_is_refused_at_once) {
  CUdeviceptr none = 0;
  void *arguments[] = {&none, &none, &none, &none};
  assert_int_equal(gpu_try_launch(gpu.stream, "grid_sum", 0, 32, arguments),
                   CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(gpu_try_launch(gpu.stream, "grid_sum", 1, 288, arguments),
                   CUDA_ERROR_INVALID_VALUE);
  assert_cuda(cuda->cuStreamSynchronize(gpu.stream));
}

TEST(arguments_of_every_size_are_copied_at_launch) {
  CUdeviceptr out = gpu_allocate(64);
  char letter = 'a';
  short small = -3;
  double real = 0.25;
  struct {
    char letter;
    double number;
  } pair = {'b', 1.5};
  long long big = 1LL << 40;
  gpu_launch(gpu.stream, "arguments", 1, 1, &letter, &out, &small, &real, &pair, &big);
  real = pair.number = 0;
  double expected[] = {'a', -3, 0.25, 'b', 1.5, 0x1p40, 7, gpu.architecture * 10};
  assert_memory_equal(gpu_download(out, 64), expected, 64);
}

TEST(threads_are_numbered_along_x_first) {
  enum { COUNT = 2 * 3 * 2 * 4 * 8 * 2 };
  CUdeviceptr out = gpu_allocate(sizeof(int[COUNT][2]));
  CUfunction function;
  assert_cuda(cuda->cuModuleGetFunction(&function, gpu.module, "geometry"));
  assert_cuda(
      cuda->cuLaunchKernel(function, 2, 3, 2, 4, 8, 2, 0, gpu.stream, (void *[]){&out}, NULL));
  int(*pairs)[2] = gpu_download(out, sizeof(int[COUNT][2]));
  for (int i = 0; i < COUNT; i++) {
    assert_int_equal(pairs[i][0], i);
    assert_int_equal(pairs[i][1], i % 32 ? i - 1 : i);
  }
}

TEST(shuffles_and_votes_follow_their_masks_and_widths) {
  CUdeviceptr out = gpu_allocate(sizeof(double[32][7]));
  gpu_launch(gpu.stream, "shuffles", 1, 32, &out);
  double(*lanes)[7] = gpu_download(out, sizeof(double[32][7]));
  for (int i = 0; i < 32; i++) {
    double expected[] = {(i & ~7) + 3.5, i % 16 < 13 ? i + 3 : i, i ^ 5,
                         0x11111111,     i ^ (i < 16 ? 1 : 2),    1,
                         i & ~8};
    assert_memory_equal(lanes[i], expected, sizeof expected);
  }
}

TEST(the_last_block_can_finish_a_reduction) {
  enum { BLOCKS = 5, COUNT = BLOCKS * 256 * 4 };
  CUdeviceptr x = gpu_arange(COUNT), sums = gpu_allocate(sizeof(float[BLOCKS]));
  CUdeviceptr ticket = gpu_upload(&(unsigned){0}, 4);
  for (int run = 0; run < 6; run++) {
    CUdeviceptr total = gpu_allocate(4);
    gpu_launch(gpu.stream, "grid_sum", BLOCKS, 256, &x, &sums, &ticket, &total);
    assert_near(*(float *)gpu_download(total, 4), COUNT * (COUNT - 1.0) / 2, 0);
  }
}

TEST(integer_atomics_see_every_thread_once) {
  CUdeviceptr x = gpu_upload((int[8]){0}, 32), wide = gpu_upload(&(uint64_t){0}, 8);
  gpu_launch(gpu.stream, "atomics", 4, 50, &x, &wide);
  int *values = gpu_download(x, 32);
  int expected[] = {19900, -194, 199, values[3], 1, 1, 1, 255};
  assert_in_range(values[3], 1, 200);
  assert_memory_equal(values, expected, 32);
  assert_int_equal(*(uint64_t *)gpu_download(wide, 8), 200ULL << 33);
}

TEST(a_kernel_can_follow_pointers_in_device_memory) {
  CUdeviceptr targets[] = {gpu_allocate(4), gpu_allocate(4)};
  CUdeviceptr table = gpu_upload(targets, sizeof targets);
  gpu_launch(gpu.stream, "through_table", 1, 2, &table);
  for (int i = 0; i < 2; i++) assert_near(*(float *)gpu_download(targets[i], 4), 10 + i, 0);
}

TEST(arithmetic_agrees_with_the_host) {
  CUdeviceptr out = gpu_allocate(64);
  gpu_launch(gpu.stream, "arithmetic", 1, 1, &out, &(float){0.5f}, &(unsigned){3u << 20});
  double *values = gpu_download(out, 64);
  double expected[] = {exp(0.5), tanh(0.5), erf(0.5), sqrt(2), 9 << 8, 0x3f000000, 0.5, 4};
  for (int i = 0; i < 8; i++) assert_near(values[i], expected[i], i < 4 ? 1e-6 : 0);
}

int api_test_kernels(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(what_nvrtc_lacks_is_a_compile_error),
      cmocka_unit_test(a_cubin_fits_only_its_own_architecture),
      cmocka_unit_test(ptx_runs_on_later_architectures),
      cmocka_unit_test(an_unknown_kernel_is_not_found),
      cmocka_unit_test(a_function_knows_its_bounds_and_shared_memory),
      cmocka_unit_test(an_impossible_launch_is_refused_at_once),
      cmocka_unit_test(arguments_of_every_size_are_copied_at_launch),
      cmocka_unit_test(threads_are_numbered_along_x_first),
      cmocka_unit_test(shuffles_and_votes_follow_their_masks_and_widths),
      cmocka_unit_test(the_last_block_can_finish_a_reduction),
      cmocka_unit_test(integer_atomics_see_every_thread_once),
      cmocka_unit_test(a_kernel_can_follow_pointers_in_device_memory),
      cmocka_unit_test(arithmetic_agrees_with_the_host),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
