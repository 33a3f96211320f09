load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "passes",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers("executor"),
    deps = ["//ops"],
)
