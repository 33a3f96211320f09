load("@cuda//:defs.bzl", "if_cuda")
load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "libraries",
    srcs = if_cuda(["libraries.c"]),
    hdrs = if_cuda(["libraries.h"]),
    linkopts = ["-ldl"],
    visibility = layers("executor"),
    deps = [
        "//base",
        "@cuda//:headers",
    ],
)
