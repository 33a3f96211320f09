load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//framework/ir",
        "//framework/optimizers",
        "//passes/graph",
        "//passes/idioms",
    ],
)
