load("//tools:layers.bzl", "oar_layer")

oar_layer(
    copts = ["-O3"],  # For the loops that convert each batch.
    linkopts = ["-l:libz.a"],
    deps = [
        "//base",
        "//data/formats",
        "//data/table",
        "//framework/ir",
    ],
)
