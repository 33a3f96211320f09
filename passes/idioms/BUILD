load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//framework/ir",
        "//ops/primitive",
        "//passes/graph",
    ],
)
