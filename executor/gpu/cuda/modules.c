// Keeps a GPU's modules in a linked list, with a reference count for each.
#include "executor/gpu/cuda/modules.h"

#include <stdlib.h>
#include <string.h>

#include "executor/gpu/cuda/compiler.h"

static oar_cuda_module *find(const oar_cuda_gpu *gpu, const oar_text *source) {
  for (oar_cuda_module *module = gpu->modules; module; module = module->next) {
    bool is_same_size = module->source.size == source->size;
    if (is_same_size && memcmp(module->source.data, source->data, source->size) == 0) return module;
  }
  return NULL;
}

// On success the new module takes over `source`.
static oar_error *load(oar_cuda_gpu *gpu, oar_text *source, oar_cuda_module **loaded) {
  oar_cuda_module *module = calloc(1, sizeof *module);
  if (!module) return oar_out_of_memory();
  oar_text image = {0};
  oar_error *error = oar_cuda_compile(gpu->nvrtc, source->data, gpu->architecture, &image);
  if (!error) error = OAR_CUDA(gpu, cuModuleLoadData, &module->handle, image.data);
  module->bytes = source->capacity + image.size;
  oar_text_free(&image);
  if (error) {
    free(module);
    return error;
  }
  module->source = *source;
  *source = (oar_text){0};
  module->next = gpu->modules;
  gpu->modules = module;
  *loaded = module;
  return NULL;
}

oar_error *oar_cuda_acquire_module(oar_cuda_gpu *gpu, oar_text *source, oar_cuda_module **module) {
  *module = find(gpu, source);
  oar_error *error = *module ? NULL : load(gpu, source, module);
  if (*module) (*module)->users++;
  oar_text_free(source);
  return error;
}

void oar_cuda_release_module(oar_cuda_gpu *gpu, oar_cuda_module *module) {
  if (!module) return;
  module->users--;
  if (module->users) return;
  oar_cuda_module **link = &gpu->modules;
  while (*link != module) link = &(*link)->next;
  *link = module->next;
  gpu->cuda->cuModuleUnload(module->handle);
  oar_text_free(&module->source);
  free(module);
}
