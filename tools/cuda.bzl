"""Finds the CUDA toolkit's headers. Nothing links against the toolkit.

The repository offers `:headers`, which also defines OAR_WITH_CUDA, and `defs.bzl` with CUDA_FOUND,
CUDA_HOME and if_cuda(). With no toolkit, or with `--repo_env=OARLOCK_CUDA=0`, `:headers` is empty.
"""

_NEEDED = ["cuda.h", "nvrtc.h", "cublas_v2.h", "crt/host_defines.h"]

_BUILD = """
cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/crt/*.h", "include/nv/**"]),
    defines = ["OAR_WITH_CUDA"],
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

_EMPTY_BUILD = """
cc_library(name = "headers", visibility = ["//visibility:public"])
"""

_DEFS = """
CUDA_HOME = %r
CUDA_FOUND = CUDA_HOME != None

def if_cuda(items, otherwise = []):
    return items if CUDA_FOUND else otherwise
"""

def _find_home(context):
    if context.os.environ.get("OARLOCK_CUDA") == "0":
        return None
    nvcc = context.which("nvcc")
    for home in [
        context.os.environ.get("CUDA_HOME"),
        nvcc.realpath.dirname.dirname if nvcc else None,
        "/usr/local/cuda",
    ]:
        if home and all([context.path("%s/include/%s" % (home, name)).exists for name in _NEEDED]):
            return str(home)
    return None

def _cuda_headers(context):
    home = _find_home(context)
    if home:
        context.symlink(home + "/include", "include")
    context.file("BUILD", _BUILD if home else _EMPTY_BUILD)
    context.file("defs.bzl", _DEFS % home)

cuda_headers = repository_rule(
    implementation = _cuda_headers,
    environ = ["CUDA_HOME", "OARLOCK_CUDA", "PATH"],
    local = True,
)
