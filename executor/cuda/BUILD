load("@cuda//:defs.bzl", "if_cuda")
load("//tools:rules.bzl", "embedded_text", "layers", "oar_library")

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

embedded_text(
    name = "oar_cuda_skeletons",
    # do not sort
    srcs = [
        "prelude.cu",
        "//framework:numbers.h",
        "//framework:philox.h",
        "//ops:scalar_maps.h",
        "//ops:summation.h",
        "ledger.h",
        "skeletons.cu",
        "attention.cu",
        "cumulative.cu",
        "window.cu",
    ],
)

# From a plan to launches and source, which needs no toolkit.
oar_library(
    name = "script",
    srcs = [
        "attention.c",
        "body.c",
        "cumulative.c",
        "movement.c",
        "product.c",
        "script.c",
        "window.c",
        "writer.c",
        "writer.h",
        ":oar_cuda_skeletons",
    ],
    hdrs = [
        "ledger.h",
        "script.h",
    ],
    visibility = layers(),
    deps = ["//executor:device"],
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
            "routine.c",
            "routine.h",
        ],
        otherwise = ["no_toolkit.c"],
    ),
    hdrs = ["device.h"],
    linkopts = ["-l:libz.a"],
    visibility = layers("executor"),
    deps = [
        ":libraries",
        ":script",
    ],
)
