load("//tools:rules.bzl", "layers", "oar_library")

# Turns a plan into a launch list and the source of its kernels. It needs no vendor's toolkit.
oar_library(
    name = "codegen",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers("executor/gpu"),
    deps = [
        "//executor:device",
        "//executor/gpu/kernels",
    ],
)
