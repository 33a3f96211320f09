// Finds NVIDIA's libraries, opens them with dlopen(), and fills in the tables of their functions.
// A search records each place that it tries, so that its error can list them.
#include "executor/gpu/cuda/libraries.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/lock.h"
#include "base/text.h"

// The major versions of CUDA that Oarlock can use.
enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };
// Architectures are numbers such as 75, for sm_75.
enum { OLDEST_IN_CUDA_13 = 75, ANY_ARCHITECTURE = INT_MAX };

typedef struct {
  const char *name;
  void *slot;  // The entry of a table that receives the function's address.
} symbol;

typedef struct {
  const char *title;  // What messages call the library.
  const char *stem;   // The library's file is STEM.so.MAJOR.
  // Another library, COMPANION.so.MAJOR*, that this one opens by name. That works only if the
  // companion is on the loader's path or is already loaded. NULL if there is none.
  const char *companion;
  // The library's own folder among NVIDIA's pip wheels for CUDA 12. Later wheels share a folder.
  const char *wheel;
  const char *oldest;     // The earliest release that has all the symbols. NULL for CUDA 12.
  const symbol *symbols;  // A list that ends with {0}.
  bool loaded;
} library;

static oar_cuda_driver driver_table;
static oar_nvrtc nvrtc_table;
static oar_cublas cublas_table;
static oar_nccl nccl_table;

#define QUOTED(name) #name
#define DRIVER_SYMBOL(name) {QUOTED(name), &driver_table.name},
#define NVRTC_SYMBOL(name) {QUOTED(name), &nvrtc_table.name},
#define CUBLAS_SYMBOL(name) {QUOTED(name), &cublas_table.name},
#define NCCL_SYMBOL(result, name, parameters) {#name, &nccl_table.name},

static library driver_library = {
    .title = "the NVIDIA driver",
    .stem = "libcuda",
    .symbols = (const symbol[]){OAR_CUDA_DRIVER_CALLS(DRIVER_SYMBOL){0}},
};
static library nvrtc_library = {
    .title = "NVRTC",
    .stem = "libnvrtc",
    .companion = "libnvrtc-builtins",
    .wheel = "cuda_nvrtc",
    .symbols = (const symbol[]){OAR_NVRTC_CALLS(NVRTC_SYMBOL){0}},
};
static library cublas_library = {
    .title = "cuBLAS",
    .stem = "libcublas",
    .companion = "libcublasLt",
    .wheel = "cublas",
    .symbols = (const symbol[]){OAR_CUBLAS_CALLS(CUBLAS_SYMBOL){0}},
};
static library nccl_library = {
    .title = "NCCL",
    .stem = "libnccl",
    .wheel = "nccl",
    .oldest = "NCCL 2.14",
    .symbols = (const symbol[]){OAR_NCCL_CALLS(NCCL_SYMBOL){0}},
};

static oar_lock lock;      // Held while any library is being loaded.
static int toolkit_major;  // The version of whichever of NVRTC and cuBLAS was loaded first.

// ---- Searching ----------------------------------------------------------------------------------

// A search for one library. It ends when the library is loaded, or at a file that exists but cannot
// be used.
typedef struct {
  library *library;
  int newest, oldest;  // The range of acceptable major versions.
  int major;           // The major version that was loaded.
  oar_arena arena;
  oar_text places;  // The places tried so far, in words.
  oar_error *error;
} search;

static bool is_over(const search *s) { return s->library->loaded || s->error; }

static void bind_symbols(search *s, void *handle, const char *path, int major) {
  for (const symbol *entry = s->library->symbols; entry->name; entry++) {
    void *address = dlsym(handle, entry->name);
    if (!address) {
      s->error = oar_errorf(OAR_ERROR_DEVICE, "%s has no %s: Oarlock needs %s or later", path,
                            entry->name, s->library->oldest ? s->library->oldest : "CUDA 12");
      dlclose(handle);
      return;
    }
    memcpy(entry->slot, &address, sizeof address);
  }
  s->library->loaded = true;
  s->major = major;
}

// Loads the library's companion from the same folder. A failure is ignored, because the library
// itself then reports what it lacks.
static void open_companion(search *s, const char *folder, int major) {
  DIR *listing = s->library->companion ? opendir(folder) : NULL;
  if (!listing) return;
  oar_phrase prefix = oar_phrasef("%s.so.%d", s->library->companion, major);
  for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
    if (strncmp(entry->d_name, prefix.text, strlen(prefix.text)) != 0) continue;
    const char *path = oar_arena_printf(&s->arena, "%s/%s", folder, entry->d_name);
    if (path) dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  }
  closedir(listing);
}

static void try_file(search *s, const char *folder, int major) {
  if (is_over(s) || !folder) return;
  const char *path = oar_arena_printf(&s->arena, "%s/%s.so.%d", folder, s->library->stem, major);
  if (!path || access(path, F_OK)) return;
  open_companion(s, folder, major);
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (handle) {
    bind_symbols(s, handle, path, major);
  } else {
    s->error = oar_errorf(OAR_ERROR_DEVICE, "%s", dlerror());
  }
}

static void try_folder(search *s, const char *folder) {
  for (int major = s->newest; major >= s->oldest; major--) try_file(s, folder, major);
}

static void try_cuda_path(search *s) {
  const char *setting = secure_getenv("OARLOCK_CUDA_PATH");
  if (!setting || !*setting) return;
  oar_text_printf(&s->places, "in OARLOCK_CUDA_PATH (%s), ", setting);
  char *rest = oar_arena_string(&s->arena, setting);
  while (rest) {
    const char *folder = strsep(&rest, ":");
    if (*folder) try_folder(s, folder);
  }
}

static void try_system(search *s) {
  oar_text_printf(&s->places, "on the system's library path");
  for (int major = s->newest; major >= s->oldest && !is_over(s); major--) {
    oar_phrase name = oar_phrasef("%s.so.%d", s->library->stem, major);
    void *handle = dlopen(name.text, RTLD_NOW | RTLD_LOCAL);
    if (handle) {
      bind_symbols(s, handle, name.text, major);
    } else {
      oar_text_printf(&s->places, " (%s)", dlerror());
    }
  }
}

static void try_toolkit(search *s, const char *title, const char *home) {
  if (!home || !*home) return;
  oar_text_printf(&s->places, ", under %s (%s)", title, home);
  try_folder(s, oar_arena_printf(&s->arena, "%s/lib64", home));
  try_folder(s, oar_arena_printf(&s->arena, "%s/lib", home));
}

// Returns the site-packages or dist-packages folder in which Oarlock is installed, or NULL.
static const char *own_packages_folder(oar_arena *arena) {
  Dl_info self;
  if (!dladdr(&driver_table, &self)) return NULL;
  char *path = oar_arena_string(arena, self.dli_fname);
  if (!path) return NULL;
  for (char *slash = strrchr(path, '/'); slash; slash = strrchr(path, '/')) {
    if (!strcmp(slash, "/site-packages") || !strcmp(slash, "/dist-packages")) return path;
    *slash = '\0';
  }
  return NULL;
}

static void try_wheels(search *s) {
  const char *packages = own_packages_folder(&s->arena);
  if (!packages) return;
  oar_text_printf(&s->places, ", in NVIDIA's pip wheels (%s/nvidia)", packages);
  for (int major = s->newest; major >= s->oldest; major--) {
    oar_phrase wheel =
        major <= 12 ? oar_phrasef("%s", s->library->wheel) : oar_phrasef("cu%d", major);
    try_file(s, oar_arena_printf(&s->arena, "%s/nvidia/%s/lib", packages, wheel.text), major);
  }
}

static void try_everywhere(search *s) {
  try_cuda_path(s);
  try_system(s);
  try_toolkit(s, "CUDA_HOME", secure_getenv("CUDA_HOME"));
  try_wheels(s);
  try_toolkit(s, "the toolkit's usual folder", "/usr/local/cuda");
}

// Frees a search and returns its outcome. `advice` ends the message for a library that is missing.
static oar_error *finish(search *s, const char *advice) {
  if (!is_over(s) && (s->arena.failed || s->places.failed)) s->error = oar_out_of_memory();
  if (!is_over(s)) {
    oar_phrase older = oar_phrasef(" or .so.%d", s->oldest);
    s->error =
        oar_errorf(OAR_ERROR_DEVICE, "found no %s.so.%d%s %s; %s", s->library->stem, s->newest,
                   s->oldest < s->newest ? older.text : "", s->places.data, advice);
  }
  oar_arena_free(&s->arena);
  oar_text_free(&s->places);
  return oar_error_prefix(s->error, "cannot load %s", s->library->title);
}

// ---- Each library -------------------------------------------------------------------------------

// A toolkit's libcuda is only a stub for the linker, so toolkits are not searched.
static oar_error *load_driver(void) {
  if (driver_library.loaded) return NULL;
  search s = {.library = &driver_library, .newest = 1, .oldest = 1};
  try_cuda_path(&s);
  try_system(&s);
  return finish(&s, "install it, or name its folder in OARLOCK_CUDA_PATH");
}

// Returns the newest major version of CUDA that the driver can run, or INT_MAX with no driver.
static int driver_major(void) {
  oar_error_free(load_driver());
  int version = 0;
  if (!driver_library.loaded || driver_table.cuDriverGetVersion(&version)) return INT_MAX;
  return version / 1000;
}

// Loads NVRTC or cuBLAS, in the newest version that suits the driver, the GPU and whichever of the
// two is already loaded.
static oar_error *load_from_toolkit(library *wanted, int architecture) {
  bool is_old_gpu = architecture < OLDEST_IN_CUDA_13;
  if (is_old_gpu && toolkit_major > OLDEST_MAJOR) {
    return oar_errorf(OAR_ERROR_DEVICE,
                      "sm_%d needs CUDA %d, but this process has loaded CUDA %d: name the older "
                      "libraries' folders in OARLOCK_CUDA_PATH",
                      architecture, OLDEST_MAJOR, toolkit_major);
  }
  if (wanted->loaded) return NULL;
  search s = {.library = wanted, .newest = NEWEST_MAJOR, .oldest = OLDEST_MAJOR};
  const char *reason = "";
  int limit = driver_major();
  if (limit < OLDEST_MAJOR) {
    return oar_errorf(OAR_ERROR_DEVICE, "the NVIDIA driver runs CUDA %d: Oarlock needs %d or later",
                      limit, OLDEST_MAJOR);
  }
  if (toolkit_major) {
    s.newest = s.oldest = toolkit_major;
    reason = "NVRTC and cuBLAS must be of one version: ";
  } else if (is_old_gpu) {
    s.newest = OLDEST_MAJOR;
    reason = "CUDA 13 has dropped this GPU: ";
  } else if (limit < s.newest) {
    s.newest = limit;
    reason = "the driver runs nothing newer: ";
  }
  try_everywhere(&s);
  if (wanted->loaded) toolkit_major = s.major;
  oar_phrase advice = oar_phrasef(
      "%sinstall CUDA %d's toolkit or pip wheel, or name its folder in OARLOCK_CUDA_PATH", reason,
      s.newest);
  return finish(&s, advice.text);
}

static oar_error *load_nccl(void) {
  if (nccl_library.loaded) return NULL;
  search s = {.library = &nccl_library, .newest = 2, .oldest = 2};
  try_everywhere(&s);
  return finish(&s, "several GPUs need it: install it, or name its folder in OARLOCK_CUDA_PATH");
}

static oar_error *load(library *wanted, int architecture) {
  oar_lock_acquire(&lock);
  oar_error *error;
  if (wanted == &driver_library) {
    error = load_driver();
  } else if (wanted == &nccl_library) {
    error = load_nccl();
  } else {
    error = load_from_toolkit(wanted, architecture);
  }
  oar_lock_release(&lock);
  return error;
}

oar_error *oar_cuda_load_driver(const oar_cuda_driver **driver) {
  OAR_TRY(load(&driver_library, ANY_ARCHITECTURE));
  *driver = &driver_table;
  return NULL;
}

oar_error *oar_cuda_load_nvrtc(const oar_nvrtc **nvrtc) {
  OAR_TRY(load(&nvrtc_library, ANY_ARCHITECTURE));
  *nvrtc = &nvrtc_table;
  return NULL;
}

oar_error *oar_cuda_load_cublas(const oar_cublas **cublas) {
  OAR_TRY(load(&cublas_library, ANY_ARCHITECTURE));
  *cublas = &cublas_table;
  return NULL;
}

oar_error *oar_cuda_load_nccl(const oar_nccl **nccl) {
  OAR_TRY(load(&nccl_library, ANY_ARCHITECTURE));
  *nccl = &nccl_table;
  return NULL;
}

oar_error *oar_cuda_load_toolkit(int architecture, const oar_nvrtc **nvrtc,
                                 const oar_cublas **cublas) {
  OAR_TRY(load(&nvrtc_library, architecture));
  *nvrtc = &nvrtc_table;
  return oar_cuda_load_cublas(cublas);
}

oar_error *oar_cuda_error(const oar_cuda_driver *driver, CUresult result, const char *action) {
  if (result == CUDA_SUCCESS) return NULL;
  const char *name, *description;
  if (driver->cuGetErrorName(result, &name) || driver->cuGetErrorString(result, &description)) {
    return oar_errorf(OAR_ERROR_DEVICE, "%s: CUDA error %d", action, (int)result);
  }
  return oar_errorf(result == CUDA_ERROR_OUT_OF_MEMORY ? OAR_ERROR_MEMORY : OAR_ERROR_DEVICE,
                    "%s: %s (%s)", action, description, name);
}
