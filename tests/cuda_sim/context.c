// The simulated driver's lock, settings, devices, contexts and handles.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cuda_sim/driver.h"

enum { MAX_DEVICES = 64, STRICT_EXIT_STATUS = 86 };

sim_settings sim_config;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call;
static _Thread_local sim_device *current_device;
static sim_device devices[MAX_DEVICES];
static sim_object *objects;
static bool started, forked;
// The number of leaks and uses of destroyed handles. A caller may never see an error for these, so
// they are counted for the exit status.
static int misuses;

sim_device *sim_current(void) { return current_device; }

CUresult sim_enter(const char *call, sim_requirement requirement) {
  pthread_mutex_lock(&lock);
  current_call = call;
  if (requirement == SIM_NOTHING) return CUDA_SUCCESS;
  if (forked) return sim_refuse(CUDA_ERROR_NOT_INITIALIZED, "the process forked after cuInit");
  if (!started) return sim_refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  if (requirement == SIM_INIT) return CUDA_SUCCESS;
  if (!current_device) return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
  if (!current_device->references) {
    misuses++;
    return sim_refuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context was released");
  }
  if (requirement == SIM_NO_CAPTURE && sim_thread_capture()) {
    return sim_capture_refuse(sim_thread_capture(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "not allowed during capture");
  }
  return current_device->fault;
}

void sim_leave(const CUresult *entered) {
  (void)entered;
  sim_memory_close();
  pthread_mutex_unlock(&lock);
}

static void report(const char *subject, const char *format, va_list arguments) {
  char message[512];
  vsnprintf(message, sizeof message, format, arguments);
  fprintf(stderr, "cuda-sim: %s: %s\n", subject, message);
}

CUresult sim_refuse(CUresult result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(current_call, format, arguments);
  va_end(arguments);
  return result;
}

void sim_fault(sim_device *device, CUresult result, const char *format, ...) {
  if (device->fault) return;
  device->fault = result;
  char subject[32];
  snprintf(subject, sizeof subject, "device %d", device->ordinal);
  va_list arguments;
  va_start(arguments, format);
  report(subject, format, arguments);
  va_end(arguments);
}

// The count starts again whenever the variable changes, so that a test can sweep over N.
bool sim_should_fail(sim_injection *injection, const sim_device *device) {
  const char *setting = getenv(injection->variable);
  if (!setting) setting = "";
  if (strcmp(setting, injection->setting) != 0) {
    snprintf(injection->setting, sizeof injection->setting, "%s", setting);
    injection->count = 0;
  }
  char *rest;
  long wanted = strtol(setting, &rest, 10);
  if (*rest == '@' && strtol(rest + 1, &rest, 10) != device->ordinal) return false;
  if (*rest) {
    fprintf(stderr, "cuda-sim: %s=%s is not N or N@DEVICE\n", injection->variable, setting);
    abort();
  }
  return ++injection->count == wanted;
}

// ---- Handles ------------------------------------------------------------------------------------

void *sim_allocate(size_t size) {
  void *memory = calloc(1, size);
  if (memory) return memory;
  fputs("cuda-sim: the host is out of memory\n", stderr);
  abort();
}

void *sim_create(const char *kind, size_t size) {
  sim_object *object = sim_allocate(size);
  *object = (sim_object){.kind = kind, .device = current_device, .alive = true, .next = objects};
  objects = object;
  return object;
}

void sim_destroy(sim_object *object) {
  object->alive = false;
  if (object->release) object->release(object);
}

CUresult sim_check(const void *handle, const char *kind, const sim_device *device) {
  const sim_object *object = handle;
  if (!object || strcmp(object->kind, kind) != 0) {
    return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "that is no %s", kind);
  }
  if (!object->alive) {
    misuses++;
    return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "%s used after it was destroyed", kind);
  }
  if (!device || object->device == device) return CUDA_SUCCESS;
  return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "the %s belongs to device %d, not device %d", kind,
                    object->device->ordinal, device->ordinal);
}

// A poisoned context refuses to destroy anything, so what is left in one is no leak.
static void report_leaks(const sim_device *device) {
  for (const sim_object *object = objects; object && !device->fault; object = object->next) {
    if (!object->alive || object->device != device) continue;
    misuses++;
    fprintf(stderr, "cuda-sim: device %d: leaked %s\n", device->ordinal, object->kind);
  }
}

// ---- Starting and ending ------------------------------------------------------------------------

static CUresult read_setting(const char *name, size_t limit, size_t *value) {
  const char *text = getenv(name);
  if (!text || !*text) return CUDA_SUCCESS;
  char *end;
  *value = strtoull(text, &end, 10);
  if (!*end && *value <= limit) return CUDA_SUCCESS;
  return sim_refuse(CUDA_ERROR_INVALID_VALUE, "%s=%s is not a number up to %zu", name, text, limit);
}

static void after_fork(void) { forked = true; }

static void at_exit(int status, void *unused) {
  (void)unused;
  if (forked) return;
  SIM_LOCK(SIM_NOTHING);
  for (int i = 0; i < sim_config.devices; i++) report_leaks(&devices[i]);
  const char *strict = getenv("OARLOCK_SIM_STRICT");
  if (status || !misuses || !strict || strcmp(strict, "1") != 0) return;
  fprintf(stderr, "cuda-sim: failing for %d leaks or uses after destroy\n", misuses);
  fflush(NULL);
  _exit(STRICT_EXIT_STATUS);
}

CUresult cuInit(unsigned Flags) {
  SIM_CALL(forked ? SIM_INIT : SIM_NOTHING);
  if (Flags) return CUDA_ERROR_INVALID_VALUE;
  if (started) return CUDA_SUCCESS;
  size_t count = 1, architecture = 90, memory = (size_t)4 << 30, seed = 0;
  SIM_TRY(read_setting("OARLOCK_SIM_DEVICES", MAX_DEVICES, &count));
  SIM_TRY(read_setting("OARLOCK_SIM_ARCH", 999, &architecture));
  SIM_TRY(read_setting("OARLOCK_SIM_MEMORY", (size_t)1 << 40, &memory));
  SIM_TRY(read_setting("OARLOCK_SIM_SEED", UINT32_MAX, &seed));
  if (!count) return CUDA_ERROR_NO_DEVICE;
  sim_config = (sim_settings){
      .devices = (int)count, .architecture = (int)architecture, .memory = memory, .seed = seed};
  for (int i = 0; i < sim_config.devices; i++) devices[i].ordinal = i;
  pthread_atfork(NULL, NULL, after_fork);
  on_exit(at_exit, NULL);
  started = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
  SIM_CALL(SIM_NOTHING);
  size_t version = 13000;
  SIM_TRY(read_setting("OARLOCK_SIM_DRIVER", 99999, &version));
  *driverVersion = (int)version;
  return CUDA_SUCCESS;
}

// The real NVRTC asks any driver that it finds for private tables, and crashes if this is missing.
CUresult cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId) {
  (void)pExportTableId;
  *ppExportTable = NULL;
  return CUDA_ERROR_NOT_SUPPORTED;
}

// ---- Devices and contexts -----------------------------------------------------------------------

static CUresult check_ordinal(int ordinal) {
  return ordinal >= 0 && ordinal < sim_config.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

#define DEVICE_CALL(ordinal) \
  SIM_CALL(SIM_INIT);        \
  SIM_TRY(check_ordinal(ordinal))

CUresult cuDeviceGetCount(int *count) {
  SIM_CALL(SIM_INIT);
  *count = sim_config.devices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  DEVICE_CALL(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  DEVICE_CALL(dev);
  if (len <= 0) return CUDA_ERROR_INVALID_VALUE;
  snprintf(name, len, "Simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
  DEVICE_CALL(dev);
  *bytes = sim_config.memory;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  DEVICE_CALL(dev);
#define ATTRIBUTE(name, value) \
  case CU_DEVICE_ATTRIBUTE_##name: *pi = (value); return CUDA_SUCCESS
  switch (attrib) {
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, sim_config.architecture / 10);
    ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, sim_config.architecture % 10);
    ATTRIBUTE(MULTIPROCESSOR_COUNT, 132);
    ATTRIBUTE(WARP_SIZE, 32);
    ATTRIBUTE(MAX_THREADS_PER_BLOCK, 1024);
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, 2048);
    ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX);
    ATTRIBUTE(MAX_GRID_DIM_Y, 65535);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10);
    ATTRIBUTE(MAX_GRID_DIM_Z, 65535);
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, 65536);
    ATTRIBUTE(L2_CACHE_SIZE, 50 << 20);
    ATTRIBUTE(UNIFIED_ADDRESSING, 1);
    ATTRIBUTE(COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT);
    ATTRIBUTE(PCI_BUS_ID, dev + 1);
    default: return sim_refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d is not simulated", attrib);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  DEVICE_CALL(dev);
  devices[dev].references++;
  *pctx = &devices[dev];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  DEVICE_CALL(dev);
  sim_device *device = &devices[dev];
  if (!device->references) {
    misuses++;
    return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
  }
  if (--device->references) return CUDA_SUCCESS;
  sim_device_finish(device);
  report_leaks(device);
  for (sim_object *object = objects; object; object = object->next) {
    if (object->alive && object->device == device) sim_destroy(object);
  }
  device->fault = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  SIM_CALL(SIM_INIT);
  current_device = ctx;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  SIM_CALL(SIM_INIT);
  *pctx = current_device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  SIM_CALL(SIM_NO_CAPTURE);
  for (CUstream stream = sim_streams(); stream; stream = stream->next) {
    if (!stream->capture || stream->object.device != current_device) continue;
    return sim_capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "another thread is capturing in this context");
  }
  return sim_device_finish(current_device);
}
