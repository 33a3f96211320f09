load("//tools:rules.bzl", "layers", "oar_library")

# From a plan to launches and source, which needs no toolkit.
oar_library(
    name = "codegen",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers("executor/gpu"),
    deps = ["//executor:device", "//executor/gpu/kernels"],
)
