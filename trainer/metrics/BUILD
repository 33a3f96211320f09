load("//tools:layers.bzl", "oar_layer")

oar_layer(
    deps = [
        "//base",
        "//data",
        "//executor",
        "//executor:device",
    ],
)
