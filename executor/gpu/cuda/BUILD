load("@cuda//:defs.bzl", "if_cuda")
load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "libraries",
    srcs = if_cuda(["libraries.c"]),
    hdrs = if_cuda([
        "libraries.h",
        "nccl_abi.h",
    ]),
    linkopts = ["-ldl"],
    visibility = layers("bench", "executor"),
    deps = [
        "//base",
        "@cuda//:headers",
    ],
)

oar_library(
    name = "cuda",
    srcs = if_cuda(
        [
            "compiler.c",
            "compiler.h",
            "device.c",
            "gpu.c",
            "gpu.h",
            "launch.c",
            "launch.h",
            "peers.c",
            "peers.h",
            "executable.c",
            "executable.h",
        ],
        otherwise = ["no_toolkit.c"],
    ),
    hdrs = ["device.h"],
    linkopts = ["-l:libz.a"],
    visibility = layers("executor"),
    deps = [
        ":libraries",
        "//executor/gpu/codegen",
    ],
)
