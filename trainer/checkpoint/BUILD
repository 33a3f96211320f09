load("//tools:layers.bzl", "oar_layer")

oar_layer(
    linkopts = ["-l:libz.a"],
    deps = [
        "//base",
        "//data/formats",
        "//executor",
        "//framework/ir",
        "//framework/model_file",
        "//include",
        "//ops",
        "//proto",
        "//trainer/input",
    ],
)
