load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//ops/primitive",
        "//passes/graph",
    ],
)
