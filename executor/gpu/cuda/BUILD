load("@cuda//:defs.bzl", "if_cuda")
load("//tools:layers.bzl", "TESTS", "later_layers")
load("//tools:rules.bzl", "embedded_text", "oar_library")

oar_library(
    name = "libraries",
    srcs = if_cuda(["libraries.c"]),
    hdrs = if_cuda([
        "libraries.h",
        "nccl_abi.h",
    ]),
    linkopts = ["-ldl"],
    visibility = ["//bench:__pkg__"] + TESTS,
    deps = [
        "//base",
        "//include",
        "@cuda//:headers",
    ],
)

embedded_text(
    name = "oar_cuda_prelude",
    srcs = ["prelude.cu"],
)

# Without the toolkit's headers, the device can still describe plans.
oar_library(
    name = "cuda",
    srcs = [
        "target.c",
        "target.h",
    ] + if_cuda(
        [
            "blas.c",
            "blas.h",
            "collectives.c",
            "collectives.h",
            "compiler.c",
            "compiler.h",
            "device.c",
            "discovery.c",
            "discovery.h",
            "executable.c",
            "executable.h",
            "gpu.c",
            "gpu.h",
            "launch.c",
            "launch.h",
            "modules.c",
            "modules.h",
            "peers.c",
            "peers.h",
            "placement.c",
            "placement.h",
            "run.c",
            "run.h",
            "sequence.c",
            "sequence.h",
            "transfer.c",
            "transfer.h",
            ":oar_cuda_prelude",
        ],
        otherwise = ["no_toolkit.c"],
    ),
    hdrs = ["device.h"],
    linkopts = ["-l:libz.a"],
    visibility = later_layers(),
    deps = [
        ":libraries",
        "//base",
        "//executor/gpu/codegen",
        "//executor/gpu/kernels",
        "//executor:device",
        "//include",
        "//passes/print",
    ],
)
