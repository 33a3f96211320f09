load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//framework/ir",
        "//passes/graph",
        "//passes/parallel",
        "//passes/print",
    ],
)
