load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//framework/autodiff",
        "//framework/ir",
        "//framework/optimizers",
        "//ops/nn",
        "//ops/primitive",
    ],
)
