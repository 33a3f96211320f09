load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//executor/gpu/kernels",
        "//executor:device",
        "//ops/primitive",
        "//passes/print",
        "//passes/schedule",
    ],
)
