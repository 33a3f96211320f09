load("@cuda//:defs.bzl", "if_cuda")
load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_binary")

oar_binary(
    name = "fma_peak",
    srcs = ["fma_peak.c"],
    copts = ["-ffp-contract=fast"],
)

[
    oar_binary(
        name = name,
        srcs = [name + ".c"],
        deps = ["//executor/gpu/cuda:libraries"],
    )
    for name in if_cuda(["copy_peak"])
]

filegroup(
    name = "models",
    srcs = glob(["models/*"]),
    visibility = TESTS,
)
