load("//tools:layers.bzl", "oar_layer")

oar_layer(
    copts = ["-O3"],  # For the loops that sum.
    deps = [
        "//base",
        "//framework/ir",
    ],
)
