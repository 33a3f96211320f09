load("//tools:layers.bzl", "oar_layer")

# GPU kernels are compiled with the text of these headers.
exports_files(
    [
        "numbers.h",
        "philox.h",
    ],
    visibility = ["//executor/gpu/kernels:__pkg__"],
)

oar_layer(
    linkopts = ["-l:libz.a"],
    deps = ["//base"],
)
