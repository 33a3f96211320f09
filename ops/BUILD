load("//tools:rules.bzl", "layers", "oar_library")

# GPU kernels are compiled with their text.
exports_files(
    ["primitive/scalar_maps.h", "primitive/summation.h"],
    visibility = layers("executor"),
)

oar_library(
    name = "ops",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers("api", "passes"),
    deps = ["//framework"],
)
