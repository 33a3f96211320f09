// Simulated modules and kernel launches. A module is a shared object, loaded with dlopen() from a
// file in memory. A launch copies its arguments and queues the grid, which grid.c later runs.
#include <dlfcn.h>
#include <elf.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/text.h"
#include "tests/cuda_sim/grid.h"
#include "tests/cuda_sim/image.h"

enum { MAX_PARAMETER_BYTES = 4096 };

struct CUfunc_st {
  CUmodule module;
  const sim_kernel *kernel;
  size_t launches;
};

// A __shared__ variable. The prelude makes each one thread-local.
typedef struct {
  size_t offset, size;
  CUfunction owner;  // The kernel that declares it, or NULL if any kernel may use it.
} shared_variable;

struct CUmod_st {
  sim_object object;
  int file;  // The file stays open, so that no other module gets the same path.
  void *library;
  sim_thread_state *state;
  oar_arena arena;
  OAR_LIST(struct CUfunc_st) functions;
  OAR_LIST(shared_variable) shared;
};

static void release(sim_object *object) {
  CUmodule module = (CUmodule)object;
  dlclose(module->library);
  close(module->file);
}

// Returns the kernel in which a variable is declared, or NULL. The symbol of a variable inside
// `extern "C" void NAME()` is _ZZ, NAME's length, NAME, E, and then the variable's own name.
static CUfunction owner_of(CUmodule module, const char *symbol) {
  if (strncmp(symbol, "_ZZ", 3) != 0) return NULL;
  char *name;
  size_t size = strtoul(symbol + 3, &name, 10);
  OAR_EACH (function, module->functions) {
    const char *kernel = function->kernel->name;
    if (strlen(kernel) == size && !strncmp(kernel, name, size) && name[size] == 'E')
      return function;
  }
  return NULL;
}

static void find_shared_variables(CUmodule module, const char *elf) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)elf;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(elf + header->e_shoff);
  for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
    if (table->sh_type != SHT_SYMTAB) continue;
    const Elf64_Sym *symbols = (const Elf64_Sym *)(elf + table->sh_offset);
    const char *names = elf + sections[table->sh_link].sh_offset;
    for (const Elf64_Sym *s = symbols; s < symbols + table->sh_size / sizeof *s; s++) {
      if (ELF64_ST_TYPE(s->st_info) != STT_TLS || !s->st_size) continue;
      if (!strcmp(names + s->st_name, "sim_shared_anchor")) continue;
      shared_variable variable = {s->st_value, s->st_size, owner_of(module, names + s->st_name)};
      (void)OAR_PUSH(&module->arena, module->shared, variable);
    }
  }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  SIM_CALL(SIM_NO_CAPTURE);
  sim_image_header header;
  if (!image) return CUDA_ERROR_INVALID_VALUE;
  if (!sim_image_read(image, SIZE_MAX, &header)) return CUDA_ERROR_INVALID_IMAGE;
  int generations_later = sim_config.architecture - (int)header.architecture;
  if (header.is_ptx ? generations_later < 0 : generations_later != 0) {
    return sim_refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for sm_%d, not sm_%d",
                      (int)header.architecture, sim_config.architecture);
  }
  const char *object = (const char *)image + sizeof header;
  int file = memfd_create("kernels", MFD_CLOEXEC);
  if (file < 0) return sim_refuse(CUDA_ERROR_OUT_OF_MEMORY, "cannot make a file: %m");
  void *library = NULL;
  if (write(file, object, header.size) == (ssize_t)header.size) {
    library = dlopen(oar_phrasef("/proc/self/fd/%d", file).text, RTLD_NOW | RTLD_LOCAL);
  }
  if (!library) {
    close(file);
    return sim_refuse(CUDA_ERROR_INVALID_IMAGE, "cannot load the kernels: %s", dlerror());
  }
  CUmodule loaded = sim_create("module", sizeof *loaded);
  loaded->object.release = release;
  loaded->file = file;
  loaded->library = library;
  loaded->state = dlsym(library, "sim_thread");
  for (const sim_kernel *kernel = dlsym(library, "sim_kernels"); kernel->name; kernel++) {
    (void)OAR_PUSH(&loaded->arena, loaded->functions, (struct CUfunc_st){loaded, kernel});
  }
  char *aligned = memcpy(sim_allocate(header.size), object, header.size);
  find_shared_variables(loaded, aligned);
  free(aligned);
  *module = loaded;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(sim_check(hmod, "module", sim_current()));
  SIM_TRY(sim_device_finish(sim_current()));
  sim_destroy(&hmod->object);
  return CUDA_SUCCESS;
}

// The real driver may load the function's code only now, so a capture must not be under way.
CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(sim_check(hmod, "module", sim_current()));
  OAR_EACH (function, hmod->functions) {
    if (strcmp(function->kernel->name, name) != 0) continue;
    *hfunc = function;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

static CUresult check_function(CUfunction function) {
  return sim_check(function ? function->module : NULL, "module", sim_current());
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(check_function(hfunc));
  *pi = 0;
  switch (attrib) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *pi = (int)hfunc->kernel->max_threads; break;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *pi = sim_config.architecture; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      OAR_EACH (variable, hfunc->module->shared) {
        if (variable->owner == hfunc) *pi += (int)variable->size;
      }
      break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: break;  // Only the real compiler knows.
    default: return sim_refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not simulated", attrib);
  }
  return CUDA_SUCCESS;
}

// ---- Launches -----------------------------------------------------------------------------------

// A queued launch. In memory, the arguments' values follow the array of pointers to them.
typedef struct {
  CUfunction function;
  sim_index grid_size, block_size;
  void *arguments[];
} launch;

static bool open_arguments(sim_device *device, const launch *l, const char *user) {
  const sim_parameter *parameters = l->function->kernel->parameters;
  for (size_t i = 0; parameters[i].size; i++) {
    const void *address = parameters[i].is_pointer ? *(void **)l->arguments[i] : NULL;
    if (address && !sim_memory_open(device, address, 0, user)) return false;
  }
  return true;
}

// Returns where this host thread keeps the function's shared variables. The caller frees the list.
static sim_span *shared_spans(CUfunction function, size_t *count) {
  CUmodule module = function->module;
  char *base = NULL;
  // Looking up a thread-local variable makes the loader allocate them all.
  if (dlsym(module->library, "sim_shared_anchor")) dlinfo(module->library, RTLD_DI_TLS_DATA, &base);
  sim_span *spans = sim_allocate((module->shared.count + 1) * sizeof *spans);
  OAR_EACH (variable, module->shared) {
    if (variable->owner && variable->owner != function) continue;
    spans[(*count)++] = (sim_span){base + variable->offset, variable->size};
  }
  return spans;
}

static void run_launch(sim_device *device, void *payload) {
  static sim_injection injection = {"OARLOCK_SIM_FAIL_LAUNCH"};
  const launch *l = payload;
  CUfunction function = l->function;
  if (!function->module->object.alive) {
    sim_fault(device, CUDA_ERROR_LAUNCH_FAILED, "a graph runs a kernel whose module was unloaded");
    return;
  }
  oar_phrase user = oar_phrasef("kernel %s", function->kernel->name);
  if (sim_should_fail(&injection, device)) {
    sim_fault(device, CUDA_ERROR_LAUNCH_FAILED, "%s: injected failure", user.text);
    return;
  }
  if (!open_arguments(device, l, user.text)) return;
  sim_grid grid = {.device = device,
                   .kernel = function->kernel,
                   .state = function->module->state,
                   .grid_size = l->grid_size,
                   .block_size = l->block_size,
                   .arguments = l->arguments,
                   .order = sim_config.seed + function->launches++};
  sim_span *spans = shared_spans(function, &grid.shared_count);
  grid.shared = spans;
  sim_grid_run(&grid);
  free(spans);
  sim_memory_check_margins(device, user.text);
}

static CUresult check_shape(const sim_kernel *kernel, sim_index grid, sim_index block) {
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s: no grid can be (%u,%u,%u)",
                      kernel->name, grid.x, grid.y, grid.z);
  }
  double threads = (double)block.x * block.y * block.z;
  if (threads >= 1 && threads <= kernel->max_threads && threads <= 1024 && block.z <= 64) {
    return CUDA_SUCCESS;
  }
  return sim_refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s takes 1 to %u threads, not (%u,%u,%u)",
                    kernel->name, kernel->max_threads, block.x, block.y, block.z);
}

static size_t padded(size_t size) {
  return (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_stream_check(hStream));
  SIM_TRY(check_function(f));
  launch shape = {.function = f,
                  .grid_size = {gridDimX, gridDimY, gridDimZ},
                  .block_size = {blockDimX, blockDimY, blockDimZ}};
  SIM_TRY(check_shape(f->kernel, shape.grid_size, shape.block_size));
  if (sharedMemBytes || extra) {
    return sim_refuse(CUDA_ERROR_NOT_SUPPORTED,
                      "dynamic shared memory and `extra` are not simulated");
  }
  const sim_parameter *parameters = f->kernel->parameters;
  size_t count = 0, bytes = 0, room = 0;
  for (; parameters[count].size; count++) {
    if (!kernelParams || !kernelParams[count]) {
      return sim_refuse(CUDA_ERROR_INVALID_VALUE, "argument %zu is missing", count);
    }
    bytes += parameters[count].size;
    room += padded(parameters[count].size);
  }
  if (bytes > MAX_PARAMETER_BYTES) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "kernel %s has over %d bytes of parameters",
                      f->kernel->name, MAX_PARAMETER_BYTES);
  }
  size_t head = padded(sizeof(launch) + count * sizeof(void *));
  launch *l = sim_stream_add(hStream, run_launch, head + room);
  *l = shape;
  char *value = (char *)l + head;
  for (size_t i = 0; i < count; i++) {
    l->arguments[i] = memcpy(value, kernelParams[i], parameters[i].size);
    value += padded(parameters[i].size);
  }
  return CUDA_SUCCESS;
}
