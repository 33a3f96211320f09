"""Tests on simulated GPUs. Where there is no CUDA toolkit, these macros declare nothing."""

load("@cuda//:defs.bzl", "CUDA_FOUND", "CUDA_HOME")
load("//tools:rules.bzl", "COPTS", "oar_binary")

def _environment(devices, env):
    return dict({
        "CUDA_HOME": CUDA_HOME,
        "OARLOCK_CACHE_DIR": "",
        "OARLOCK_CUDA_PATH": "tests/cuda_sim",
        "OARLOCK_SIM_DEVICES": str(devices),
        "OARLOCK_SIM_STRICT": "1",
    }, **env)

def oar_sim_test(name, srcs = None, devices = 1, deps = [], data = [], env = {}, **kwargs):
    """A cmocka test, by default in NAME.c, which also fails on a leak or a use after destroy."""
    if CUDA_FOUND:
        native.cc_test(
            name = name,
            srcs = srcs or [name + ".c"],
            copts = COPTS + kwargs.pop("copts", []),
            data = data + ["//tests/cuda_sim"],
            env = _environment(devices, env),
            deps = deps + ["//tests:testing"],
            **kwargs
        )

def oar_sim_suite(name, srcs, deps, data = [], devices = 1, env = {}, spills = True, tags = [], **kwargs):
    """A cmocka test of the device "cuda:0", whose generated kernels the real NVRTC then compiles."""
    if CUDA_FOUND:
        program = name + "_program"
        oar_binary(name = program, testonly = True, srcs = srcs, deps = deps + ["//tests:testing"])
        native.sh_test(
            name = name,
            srcs = ["//tests/cuda_sim:then_nvrtc.sh"],
            args = ["$(location %s)" % program] + ([] if spills else ["--no-spills"]),
            data = data + [program, "//tests/cuda_sim", "//tests/cuda_sim:check_kernels"],
            env = _environment(devices, dict({"OARLOCK_TEST_DEVICES": "cuda:0"}, **env)),
            tags = [tag for tag in tags if tag != "threaded"],  # Only the CPU uses threads.
            timeout = "eternal" if "full" in tags else "long",
            **kwargs
        )

def stand_in(name, **kwargs):
    """A shared library that takes the place of NVIDIA's library of this name."""
    if CUDA_FOUND:
        oar_binary(
            name = name,
            testonly = True,
            # The sanitizers cannot follow fibers.
            copts = ["-O2", "-fno-sanitize=all"],
            linkopts = ["-Wl,-soname," + name, "-Wl,-Bsymbolic,-z,nodelete,-rpath,$$ORIGIN"],
            linkshared = True,
            **kwargs
        )
