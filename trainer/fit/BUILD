load("//tools:layers.bzl", "oar_layer")

oar_layer(
    linkopts = ["-l:libz.a"],
    deps = [
        "//base",
        "//data",
        "//data/formats",
        "//executor",
        "//framework/ir",
        "//framework/model_file",
        "//trainer/checkpoint",
        "//trainer/input",
        "//trainer/metrics",
    ],
)
