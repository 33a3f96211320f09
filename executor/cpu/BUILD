load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//executor/cpu/jit",
        "//executor/cpu/kernels",
        "//executor/cpu/microkernels",
        "//executor:device",
        "//framework/ir",
        "//ops/primitive",
        "//passes/print",
        "//passes/schedule",
    ],
)
