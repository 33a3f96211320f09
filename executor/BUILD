load("//tools:rules.bzl", "layers", "oar_library")

DEVICE = glob([
    "collective/communicator.*",
    "device.h",
    "metric_totals.*",
    "plan.*",
])

# What devices are written against.
oar_library(
    name = "device",
    srcs = [file for file in DEVICE if file.endswith(".c")],
    hdrs = [file for file in DEVICE if file.endswith(".h")],
    copts = ["-O3"],  # For the loops that sum.
    linkopts = ["-pthread"],
    visibility = layers("executor"),
    deps = ["//passes"],
)

oar_library(
    name = "executor",
    srcs = glob(
        ["**/*.c"],
        exclude = DEVICE,
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = DEVICE,
    ),
    linkopts = ["-l:libjansson.a", "-l:libz.a"],
    visibility = layers("api", "trainer"),
    deps = [
        ":device",
        "//executor/collective/mpi:communicator",
        "//executor/cpu",
        "//executor/gpu/cuda",
    ],
)
