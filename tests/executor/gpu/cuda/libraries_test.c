// Tests the search for NVIDIA's libraries. A library stays loaded, so each case runs this program
// again, with the libraries to load as its arguments. Copies of the simulator's libraries, under
// other names, stand in for installed ones.
#include "executor/gpu/cuda/libraries.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/base/process.h"

static char *self, *simulator;

// Prints the file that the library came from, or the error.
static void *load(void *name) {
  const oar_cuda_driver *driver;
  const oar_nvrtc *nvrtc;
  const oar_cublas *cublas;
  const oar_nccl *nccl;
  oar_error *error;
  void *function = NULL;
  if (!strcmp(name, "driver")) {
    error = oar_cuda_load_driver(&driver);
    if (!error) function = (void *)driver->cuMemAlloc;
  } else if (!strcmp(name, "nvrtc")) {
    error = oar_cuda_load_nvrtc(&nvrtc);
    if (!error) function = (void *)nvrtc->nvrtcVersion;
  } else if (!strcmp(name, "sm_70")) {
    error = oar_cuda_load_toolkit(70, &nvrtc, &cublas);
    if (!error) function = (void *)nvrtc->nvrtcVersion;
  } else if (!strcmp(name, "nccl")) {
    error = oar_cuda_load_nccl(&nccl);
    if (!error) function = (void *)nccl->ncclAllReduce;
  } else {
    error = oar_cuda_load_cublas(&cublas);
    if (!error) function = (void *)cublas->cublasCreate;
  }
  Dl_info found = {0};
  if (function) dladdr(function, &found);
  printf("%s\n", error ? oar_error_message(error) : found.dli_fname);
  oar_error_free(error);
  return NULL;
}

// Runs a shell script in a new scratch folder, with $SELF, $SIM and `put FILE PATH`, and no
// settings that lead to CUDA.
static const char *run(const char *script) {
  static const char prologue[] =
      "set -e; SELF=$1 SIM=$2 OTHER=$3; cd \"$(mktemp -d \"$4XXXXXX\")\"; "
      "unset OARLOCK_CUDA_PATH CUDA_HOME; put() { install -D \"$1\" \"$2\"; }; eval \"$5\"";
  // $OTHER is a major version that the system's loader cannot supply.
  void *installed = dlopen("libnvrtc.so.12", RTLD_LAZY);
  if (installed && dlopen("libnvrtc.so.13", RTLD_LAZY)) skip();
  testing_outcome outcome =
      testing_run(ARGUMENTS("sh", "-c", prologue, "sh", self, simulator, installed ? "13" : "12",
                            testing_scratch("case").text, script));
  assert_string_equal(outcome.err, "");
  assert_int_equal(outcome.status, 0);
  return outcome.out;
}

// Loading cuBLAS from here first makes the search for NVRTC pass over the system's.
#define PIN_OTHER_VERSION                              \
  "put $SIM/libcuda.so.1 pin/libcuda.so.1; "           \
  "put $SIM/libcublas.so.13 pin/libcublas.so.$OTHER; " \
  "export OARLOCK_CUDA_PATH=pin; "

TEST(the_setting_is_searched_first_and_in_order) {
  assert_string_equal(run("put $SIM/libnvrtc.so.13 a/libnvrtc.so.12; "
                          "put $SIM/libnvrtc.so.13 b/libnvrtc.so.13; "
                          "OARLOCK_CUDA_PATH=absent::a:b $SELF nvrtc"),
                      "a/libnvrtc.so.12\n");
}

TEST(too_old_an_nccl_is_named) {
  assert_contains(
      run("put $SIM/libnvrtc.so.13 a/libnccl.so.2; OARLOCK_CUDA_PATH=a $SELF nccl"),
      "cannot load NCCL: a/libnccl.so.2 has no ncclGetUniqueId: Oarlock needs NCCL 2.14");
}

TEST(a_missing_driver_is_named_and_a_stub_is_not_taken) {
  if (dlopen("libcuda.so.1", RTLD_LAZY)) skip();
  const char *out =
      run("put $SIM/libcuda.so.1 a/libcuda.so; put $SIM/libcuda.so.1 home/lib64/libcuda.so.1; "
          "OARLOCK_CUDA_PATH=a CUDA_HOME=home $SELF driver");
  assert_contains(out,
                  "cannot load the NVIDIA driver: found no libcuda.so.1 in OARLOCK_CUDA_PATH (a), "
                  "on the system's library path");
}

TEST(a_broken_library_is_an_error_and_is_not_passed_over) {
  assert_contains(run("echo text >libnvrtc.so.13; OARLOCK_CUDA_PATH=. $SELF nvrtc"),
                  "cannot load NVRTC: ./libnvrtc.so.13: file too short");
  assert_contains(run("put $SIM/libnvrtc.so.13 libcublas.so.13; put $SIM/libcuda.so.1 libcuda.so.1;"
                      "OARLOCK_CUDA_PATH=. $SELF cublas"),
                  "cannot load cuBLAS: ./libcublas.so.13 has no cublasGetProperty");
}

TEST(versions_are_not_mixed) {
  const char *out = run(PIN_OTHER_VERSION "$SELF cublas nvrtc");
  assert_contains(out, "cannot load NVRTC: found no libnvrtc.so.1");
  assert_contains(out, "NVRTC and cuBLAS must be of one version");
  assert_contains(out, "under the toolkit's usual folder (/usr/local/cuda)");
}

TEST(the_driver_limits_the_version) {
  assert_string_equal(run("put $SIM/libnvrtc.so.13 libnvrtc.so.12; "
                          "OARLOCK_SIM_DRIVER=12080 OARLOCK_CUDA_PATH=$SIM:. $SELF nvrtc"),
                      "./libnvrtc.so.12\n");
  assert_contains(run("OARLOCK_SIM_DRIVER=11080 OARLOCK_CUDA_PATH=$SIM $SELF nvrtc"),
                  "the NVIDIA driver runs CUDA 11: Oarlock needs 12 or later");
}

TEST(an_old_gpu_takes_cuda_12_though_13_comes_first) {
#define WITH_BOTH                                                                      \
  "put $SIM/libnvrtc.so.13 libnvrtc.so.12; put $SIM/libcublas.so.13 libcublas.so.12; " \
  "export OARLOCK_CUDA_PATH=$SIM:.; "
  assert_string_equal(run(WITH_BOTH "$SELF sm_70 cublas"), "./libnvrtc.so.12\n./libcublas.so.12\n");
  assert_contains(run(WITH_BOTH "$SELF nvrtc sm_70"),
                  "sm_70 needs CUDA 12, but this process has loaded CUDA 13");
  if (dlopen("libnvrtc.so.12", RTLD_LAZY)) skip();
  assert_contains(run("OARLOCK_CUDA_PATH=$SIM $SELF sm_70"),
                  "CUDA 13 has dropped this GPU: install CUDA 12's");
}

TEST(cuda_home_is_searched) {
  assert_contains(run(PIN_OTHER_VERSION "put $SIM/libnvrtc.so.13 home/lib64/libnvrtc.so.$OTHER; "
                                        "CUDA_HOME=home $SELF cublas nvrtc"),
                  "\nhome/lib64/libnvrtc.so.1");
}

TEST(wheels_beside_the_package_are_searched) {
  assert_contains(run(PIN_OTHER_VERSION
                      "put $SELF env/site-packages/oarlock/lib/host; "
                      "put $SIM/libnvrtc.so.13 env/site-packages/nvidia/cu13/lib/libnvrtc.so.13; "
                      "put $SIM/libnvrtc.so.13 "
                      "env/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12; "
                      "env/site-packages/oarlock/lib/host cublas nvrtc"),
                  "\nenv/site-packages/nvidia/cu");
}

TEST(threads_may_load_at_once) {
  assert_string_equal(run("OARLOCK_CUDA_PATH=$SIM $SELF --at-once nvrtc cublas driver nvrtc cublas "
                          "| grep -c \"^$SIM/lib\""),
                      "5\n");
}

static void load_at_once(int count, char **names) {
  pthread_t threads[8];
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, load, names[i]);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int count, char **words) {
  if (count > 1 && !strcmp(words[1], "--at-once")) {
    load_at_once(count - 2, words + 2);
    return 0;
  }
  for (int i = 1; i < count; i++) load(words[i]);
  if (count > 1) return 0;
  self = realpath("/proc/self/exe", NULL);
  simulator = realpath("tests/cuda_sim", NULL);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_setting_is_searched_first_and_in_order),
      cmocka_unit_test(too_old_an_nccl_is_named),
      cmocka_unit_test(a_missing_driver_is_named_and_a_stub_is_not_taken),
      cmocka_unit_test(a_broken_library_is_an_error_and_is_not_passed_over),
      cmocka_unit_test(versions_are_not_mixed),
      cmocka_unit_test(the_driver_limits_the_version),
      cmocka_unit_test(an_old_gpu_takes_cuda_12_though_13_comes_first),
      cmocka_unit_test(cuda_home_is_searched),
      cmocka_unit_test(wheels_beside_the_package_are_searched),
      cmocka_unit_test(threads_may_load_at_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
