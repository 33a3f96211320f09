"""The order of the source folders. A folder may build only on those that come before it.

Visibility enforces the order, and tools/check_layers.py checks that no include or call gets around
it. The command line and the Python package are in no list, because they use only oarlock.h.
"""

load(":rules.bzl", "oar_library")

_FOUNDATION = [
    "base",
    "proto",
    "framework/ir",
    "framework/autodiff",
    "framework/optimizers",
    "framework/model_file",
]

_RUNTIME = [
    "ops/primitive",
    "ops/math",
    "ops/control",
    "ops/nn",
    "ops",
    "passes/graph",
    "passes/idioms",
    "passes/loops",
    "passes/sparse",
    "passes/program",
    "passes/parallel",
    "passes/schedule",
    "passes/print",
    "passes",
    "passes/metrics",
    "executor/collective",
    "executor/collective/mpi",
    "executor/cpu/microkernels",
    "executor/cpu/jit",
    "executor/cpu/kernels",
    "executor/cpu",
    "executor/gpu/kernels",
    "executor/gpu/codegen",
    "executor/gpu/cuda",
    "executor",
]

_DATA = [
    "data/formats",
    "data/table",
    "data",
]

_TRAINING = [
    "trainer/input",
    "trainer/checkpoint",
    "trainer/metrics",
    "trainer/fit",
    "trainer",
    "api",
]

# The runtime and the data know nothing of each other. They meet in the trainer.
_ORDERS = [_FOUNDATION + middle + _TRAINING for middle in (_RUNTIME, _DATA)]

TESTS = ["//tests:__subpackages__"]

def later_layers():
    """The visibility that lets the tests, and the folders after the calling one, use a target."""
    folder = native.package_name()
    orders = [order for order in _ORDERS if folder in order]
    if not orders:
        fail("give %s its place in tools/layers.bzl" % folder)
    later = {name: True for order in orders for name in order[order.index(folder) + 1:]}
    return ["//%s:__pkg__" % name for name in later] + TESTS

def oar_layer(deps, exclude = [], **kwargs):
    """A library of the calling folder's C files, named after the folder."""
    oar_library(
        name = native.package_name().split("/")[-1],
        srcs = native.glob(["*.c"], exclude = exclude),
        hdrs = native.glob(["*.h"], exclude = exclude),
        visibility = later_layers(),
        deps = deps,
        **kwargs
    )
