// The simulator's settings, its cache and its tools.
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/base/process.h"
#include "tests/executor/gpu/cuda/gpu.h"

#define CHECK_KERNELS "env", "-u", "OARLOCK_CUDA_PATH", "tests/cuda_sim/check_kernels"

static const char increment[] =
    "extern \"C\" __global__ void increment(int *x) { atomicAdd(x, 1); }";

// A device with a counter that a kernel adds to.
typedef struct {
  int ordinal;
  CUstream stream;
  CUmodule module;
  CUfunction function;
  CUdeviceptr count;
  int *result;
} counter;

static void open_counter(counter *c) {
  CUcontext context;
  char *cubin;
  assert_cuda(gpu_compile(increment, 90, &cubin));
  assert_cuda(cuda->cuDevicePrimaryCtxRetain(&context, c->ordinal));
  assert_cuda(cuda->cuCtxSetCurrent(context));
  assert_cuda(cuda->cuStreamCreate(&c->stream, CU_STREAM_NON_BLOCKING));
  assert_cuda(cuda->cuModuleLoadData(&c->module, cubin));
  assert_cuda(cuda->cuModuleGetFunction(&c->function, c->module, "increment"));
  assert_cuda(cuda->cuMemAlloc(&c->count, 4));
  assert_cuda(cuda->cuMemHostAlloc((void **)&c->result, 4, 0));
  assert_cuda(cuda->cuMemsetD32Async(c->count, 0, 1, c->stream));
  free(cubin);
}

static CUresult add(counter *c, unsigned amount) {
  assert_cuda(cuda->cuLaunchKernel(c->function, 1, 1, 1, amount, 1, 1, 0, c->stream,
                                   (void *[]){&c->count}, NULL));
  assert_cuda(cuda->cuMemcpyDtoHAsync(c->result, c->count, 4, c->stream));
  return cuda->cuStreamSynchronize(c->stream);
}

static void close_counter(const counter *c, CUresult expected) {
  assert_int_equal(cuda->cuMemFreeHost(c->result), expected);
  assert_int_equal(cuda->cuMemFree(c->count), expected);
  assert_int_equal(cuda->cuModuleUnload(c->module), expected);
  assert_int_equal(cuda->cuStreamDestroy(c->stream), expected);
  assert_cuda(cuda->cuDevicePrimaryCtxRelease(c->ordinal));
}

static void *count_up(void *argument) {
  counter *c = argument;
  open_counter(c);
  for (int i = 0; i < 200; i++) assert_cuda(add(c, c->ordinal + 1));
  assert_int_equal(*c->result, 200 * (c->ordinal + 1));
  close_counter(c, CUDA_SUCCESS);
  return NULL;
}

TEST(threads_drive_their_own_devices) {
  counter counters[] = {{0}, {1}};
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, count_up, &counters[i]), 0);
  }
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

TEST(a_failed_launch_poisons_one_context_until_it_is_released) {
  setenv("OARLOCK_SIM_FAIL_LAUNCH", "2@1", 1);
  count_up(&(counter){0});
  counter c = {1};
  open_counter(&c);
  assert_cuda(add(&c, 1));
  assert_int_equal(add(&c, 1), CUDA_ERROR_LAUNCH_FAILED);
  assert_int_equal(*c.result, 1);
  close_counter(&c, CUDA_ERROR_LAUNCH_FAILED);
  count_up(&c);
  unsetenv("OARLOCK_SIM_FAIL_LAUNCH");
}

TEST(the_chosen_allocation_fails) {
  counter c = {0};
  open_counter(&c);
  setenv("OARLOCK_SIM_FAIL_ALLOCATION", "2", 1);
  for (int i = 1; i <= 3; i++) {
    CUdeviceptr address = 0;
    assert_int_equal(cuda->cuMemAlloc(&address, 4), i == 2 ? CUDA_ERROR_OUT_OF_MEMORY : 0);
    assert_cuda(cuda->cuMemFree(address));
  }
  unsetenv("OARLOCK_SIM_FAIL_ALLOCATION");
  close_counter(&c, CUDA_SUCCESS);
}

static nvrtcResult compile(const char *source) {
  char *output;
  nvrtcResult result = gpu_compile(source, 90, &output);
  free(output);
  return result;
}

TEST(the_cache_spares_the_compiler_and_survives_damage) {
  setenv("OARLOCK_SIM_CACHE", testing_scratch("cache").text, 1);
  assert_cuda(compile(increment));
  glob_t entries;
  assert_int_equal(glob(testing_scratch("cache/*").text, 0, NULL, &entries), 0);
  assert_int_equal(entries.gl_pathc, 1);

  oar_phrase path = oar_phrasef("%s", getenv("PATH"));
  setenv("PATH", testing_scratch("empty").text, 1);
  nvrtcResult whole = compile(increment);
  oar_text entry = testing_read(entries.gl_pathv[0]);
  entry.data[entry.size / 2] ^= 1;
  assert_ok(oar_file_write(entries.gl_pathv[0], entry.data, entry.size));
  nvrtcResult damaged = compile(increment);
  setenv("PATH", path.text, 1);
  assert_cuda(whole);
  assert_int_equal(damaged, NVRTC_ERROR_COMPILATION);
  count_up(&(counter){0});

  oar_text_free(&entry);
  globfree(&entries);
  unsetenv("OARLOCK_SIM_CACHE");
}

TEST(a_kernel_must_have_a_c_name_and_no_floating_atomics) {
  assert_int_equal(compile("__global__ void f() {}"), NVRTC_ERROR_COMPILATION);
  assert_int_equal(compile("extern \"C\" __global__ void f(float *x) { atomicAdd(x, 1.0f); }"),
                   NVRTC_ERROR_COMPILATION);
}

static testing_outcome check_dump(const char *name, const char *source) {
  testing_path folder = testing_scratch(name);
  setenv("OARLOCK_SIM_DUMP", folder.text, 1);
  assert_cuda(compile(source));
  unsetenv("OARLOCK_SIM_DUMP");
  testing_outcome outcome = testing_run(ARGUMENTS(CHECK_KERNELS, "--no-spills", folder.text));
  if (strstr(outcome.err, "cannot load NVRTC")) skip();
  return outcome;
}

TEST(the_real_nvrtc_accepts_the_whole_prelude) {
  testing_outcome outcome = check_dump("suite", gpu_kernels);
  assert_string_equal(outcome.err, "");
  assert_contains(outcome.out, "sm_80");
  assert_contains(outcome.out, "vocabulary");
  assert_int_equal(outcome.status, 0);
}

TEST(the_real_nvrtc_refuses_what_only_the_host_accepts) {
  testing_outcome outcome =
      check_dump("host",
                 "float twice(float x) { return 2 * x; }\n"
                 "extern \"C\" __global__ void f(float *x) { *x = twice(*x); }");
  assert_contains(outcome.err, "NVRTC_ERROR_COMPILATION for sm_90");
  assert_int_equal(outcome.status, 1);
}

TEST(spills_fail_the_check_on_request) {
  testing_outcome outcome =
      check_dump("spills",
                 "extern \"C\" __global__ void __launch_bounds__(1024, 2) f(volatile float *x) {\n"
                 "  float kept[64];\n"
                 "  _Pragma(\"unroll\") for (int i = 0; i < 64; i++) kept[i] = x[i];\n"
                 "  _Pragma(\"unroll\") for (int i = 0; i < 64; i++) x[i] = kept[63 - i];\n"
                 "}");
  assert_contains(outcome.out, "0 failed compilations, 2 of 2 compiled kernels spill");
  assert_int_equal(outcome.status, 1);
  assert_int_equal(testing_run(ARGUMENTS(CHECK_KERNELS, testing_scratch("spills").text)).status, 0);
}

TEST(cuda_sim_keeps_the_directory_environment_and_status) {
  char *here = getcwd(NULL, 0), *self = realpath("/proc/self/exe", NULL), *script;
  assert_true(asprintf(&script, "%s/tools/cuda-sim", here) > 0);
  testing_outcome outcome = testing_run(
      ARGUMENTS("env", "-C", "/", "-u", "OARLOCK_CUDA_PATH", "KEPT=a  b", script, "3", "sh", "-c",
                "echo \"$PWD $KEPT\"; exec \"$0\" exit-with-the-device-count", self));
  assert_string_equal(outcome.out, "/ a  b\n");
  assert_int_equal(outcome.status, 3);
  outcome = testing_run(ARGUMENTS(script, "true"));
  assert_contains(outcome.err, "usage: cuda-sim DEVICES COMMAND");
  assert_int_equal(outcome.status, 125);
  free(here);
  free(self);
  free(script);
}

int main(int count, char **words) {
  (void)words;
  int devices;
  assert_ok(oar_cuda_load_driver(&cuda));
  assert_cuda(cuda->cuInit(0));
  assert_cuda(cuda->cuDeviceGetCount(&devices));
  if (count > 1) return devices;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(threads_drive_their_own_devices),
      cmocka_unit_test(a_failed_launch_poisons_one_context_until_it_is_released),
      cmocka_unit_test(the_chosen_allocation_fails),
      cmocka_unit_test(the_cache_spares_the_compiler_and_survives_damage),
      cmocka_unit_test(a_kernel_must_have_a_c_name_and_no_floating_atomics),
      cmocka_unit_test(the_real_nvrtc_accepts_the_whole_prelude),
      cmocka_unit_test(the_real_nvrtc_refuses_what_only_the_host_accepts),
      cmocka_unit_test(spills_fail_the_check_on_request),
      cmocka_unit_test(cuda_sim_keeps_the_directory_environment_and_status),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
