"""Tests on simulated GPUs. Where there is no CUDA toolkit, these macros declare nothing."""

load("@cuda//:defs.bzl", "CUDA_FOUND")
load("//tools:rules.bzl", "COPTS", "oar_binary")

def oar_sim_test(name, srcs = None, devices = 1, deps = [], data = [], env = {}, **kwargs):
    """A cmocka test, by default in NAME.c, which also fails on a leak or a use after destroy."""
    if CUDA_FOUND:
        native.cc_test(
            name = name,
            srcs = srcs or [name + ".c"],
            copts = COPTS + kwargs.pop("copts", []),
            data = data + ["//tests/cuda_sim"],
            env = dict({
                "OARLOCK_CUDA_PATH": "tests/cuda_sim",
                "OARLOCK_SIM_DEVICES": str(devices),
                "OARLOCK_SIM_STRICT": "1",
            }, **env),
            deps = deps + ["//tests:testing"],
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
