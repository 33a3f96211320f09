load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//data",
        "//data/table",
        "//executor",
        "//framework/ir",
    ],
)
