load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//executor/cpu/microkernels",
        "//framework/ir",
        "//ops/primitive",
    ],
)
