load("//tools:rules.bzl", "oar_binary")

oar_binary(
    name = "fma_peak",
    srcs = ["fma_peak.c"],
    copts = ["-ffp-contract=fast"],
)
