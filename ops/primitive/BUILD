load("//tools:layers.bzl", "oar_layer")

# GPU kernels are compiled with the text of these headers.
exports_files(
    [
        "key_hash.h",
        "scalar_maps.h",
        "summation.h",
    ],
    visibility = ["//executor/gpu/kernels:__pkg__"],
)

oar_layer(
    deps = [
        "//framework/autodiff",
        "//framework/ir",
    ],
)
