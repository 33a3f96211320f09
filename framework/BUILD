load("//tools:rules.bzl", "layers", "oar_library")

# GPU kernels are compiled with their text.
exports_files(
    ["ir/numbers.h", "ir/philox.h"],
    visibility = layers("executor"),
)

oar_library(
    name = "framework",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    linkopts = ["-l:libz.a"],
    visibility = layers("data", "executor", "ops", "trainer"),
    deps = ["//proto"],
)
