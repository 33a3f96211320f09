// Loads each of NVIDIA's libraries, and asks it for its version and the loader for its file.
#include "tests/gpu_check/libraries.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/arena.h"
#include "base/text.h"
#include "executor/gpu/cuda/libraries.h"

typedef struct {
  oar_phrase version;
  const char *file;
} library_info;

static const char *file_of(void *function) {
  Dl_info found;
  return dladdr(function, &found) ? found.dli_fname : "";
}

static oar_error *find_driver(library_info *found) {
  const oar_cuda_driver *cuda;
  int version = 0;
  OAR_TRY(oar_cuda_load_driver(&cuda));
  cuda->cuDriverGetVersion(&version);
  found->version = oar_phrasef("for CUDA %d.%d", version / 1000, version % 1000 / 10);
  found->file = file_of((void *)cuda->cuInit);
  return NULL;
}

static oar_error *find_nvrtc(library_info *found) {
  const oar_nvrtc *nvrtc;
  int major = 0, minor = 0;
  OAR_TRY(oar_cuda_load_nvrtc(&nvrtc));
  nvrtc->nvrtcVersion(&major, &minor);
  found->version = oar_phrasef("%d.%d", major, minor);
  found->file = file_of((void *)nvrtc->nvrtcVersion);
  return NULL;
}

static oar_error *find_cublas(library_info *found) {
  const oar_cublas *cublas;
  int major = 0, minor = 0;
  OAR_TRY(oar_cuda_load_cublas(&cublas));
  cublas->cublasGetProperty(MAJOR_VERSION, &major);
  cublas->cublasGetProperty(MINOR_VERSION, &minor);
  found->version = oar_phrasef("%d.%d", major, minor);
  found->file = file_of((void *)cublas->cublasGetProperty);
  return NULL;
}

static oar_error *find_nccl(library_info *found) {
  const oar_nccl *nccl;
  int version = 0;
  OAR_TRY(oar_cuda_load_nccl(&nccl));
  nccl->ncclGetVersion(&version);
  found->version = oar_phrasef("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
  found->file = file_of((void *)nccl->ncclGetVersion);
  return NULL;
}

int print_libraries(void) {
  static const struct {
    const char *name;
    oar_error *(*find)(library_info *found);
  } libraries[] = {
      {"driver", find_driver}, {"NVRTC", find_nvrtc}, {"cuBLAS", find_cublas}, {"NCCL", find_nccl}};
  // This loads the version of CUDA that the GPUs here can use.
  char *devices = NULL;
  oar_error_free(oar_devices_describe(&devices));
  oar_free(devices);
  int status = 0;
  for (size_t i = 0; i < OAR_COUNT(libraries); i++) {
    library_info found;
    oar_error *error = libraries[i].find(&found);
    if (error) {
      printf("%s\t%s\n", libraries[i].name, oar_error_message(error));
      status = 1;
    } else {
      printf("%s\t%s\t%s\n", libraries[i].name, found.version.text, found.file);
    }
    oar_error_free(error);
  }
  return status;
}
