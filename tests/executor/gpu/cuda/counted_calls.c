// Each function here counts a call, and passes it on.
#include "tests/executor/gpu/cuda/counted_calls.h"

#include "tests/testing.h"

counted_calls calls;
oar_cuda_driver driver;
static oar_nvrtc nvrtc;

static CUresult launch_graph(CUgraphExec graph, CUstream stream) {
  calls.graph_launches++;
  return driver.cuGraphLaunch(graph, stream);
}

static CUresult launch_kernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads,
                              unsigned threads_y, unsigned threads_z, unsigned shared,
                              CUstream stream, void **arguments, void **extra) {
  calls.kernel_launches++;
  return driver.cuLaunchKernel(f, x, y, z, threads, threads_y, threads_z, shared, stream, arguments,
                               extra);
}

static CUresult wait_for(CUstream stream) {
  calls.waits++;
  return driver.cuStreamSynchronize(stream);
}

static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options) {
  calls.compilations++;
  return nvrtc.nvrtcCompileProgram(program, count, options);
}

static CUresult allocate(CUdeviceptr *address, size_t bytes) {
  calls.allocations++;
  return driver.cuMemAlloc(address, bytes);
}

static CUresult free_memory(CUdeviceptr address) {
  calls.frees++;
  return driver.cuMemFree(address);
}

static CUresult load_module(CUmodule *module, const void *image) {
  calls.modules++;
  return driver.cuModuleLoadData(module, image);
}

static CUresult unload_module(CUmodule module) {
  calls.modules--;
  return driver.cuModuleUnload(module);
}

static CUresult retain(CUcontext *context, CUdevice device) {
  if (device == 1) calls.references++;
  return driver.cuDevicePrimaryCtxRetain(context, device);
}

static CUresult release(CUdevice device) {
  if (device == 1) calls.references--;
  return driver.cuDevicePrimaryCtxRelease(device);
}

int start_counting(void **unused) {
  (void)unused;
  oar_cuda_driver *driver_table;
  oar_nvrtc *nvrtc_table;
  assert_ok(oar_cuda_load_driver((const oar_cuda_driver **)&driver_table));
  assert_ok(oar_cuda_load_nvrtc((const oar_nvrtc **)&nvrtc_table));
  driver = *driver_table;
  nvrtc = *nvrtc_table;
  driver_table->cuGraphLaunch = launch_graph;
  driver_table->cuLaunchKernel = launch_kernel;
  driver_table->cuMemAlloc = allocate;
  driver_table->cuMemFree = free_memory;
  driver_table->cuStreamSynchronize = wait_for;
  driver_table->cuDevicePrimaryCtxRetain = retain;
  driver_table->cuDevicePrimaryCtxRelease = release;
  driver_table->cuModuleLoadData = load_module;
  driver_table->cuModuleUnload = unload_module;
  nvrtc_table->nvrtcCompileProgram = compile;
  return 0;
}
