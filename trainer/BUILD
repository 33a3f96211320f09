load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//data/formats",
        "//data/table",
        "//executor",
        "//framework/ir",
        "//trainer/checkpoint",
        "//trainer/fit",
        "//trainer/input",
        "//trainer/metrics",
    ],
)
