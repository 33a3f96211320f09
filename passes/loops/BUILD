load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//framework/autodiff",
        "//framework/ir",
        "//ops/primitive",
        "//passes/graph",
    ],
)
