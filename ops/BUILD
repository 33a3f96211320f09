load("//tools:rules.bzl", "layers", "oar_library")

# GPU kernels are compiled with their text.
exports_files(
    [
        "scalar_maps.h",
        "summation.h",
    ],
    visibility = layers("executor"),
)

oar_library(
    name = "ops",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = layers("api", "passes"),
    deps = ["//framework"],
)
