load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//framework/ir",
        "//ops/primitive",
        "//passes/graph",
    ],
)
