load("//tools:rules.bzl", "embedded_text", "layers", "oar_library")

embedded_text(
    name = "oar_gpu_kernel_library",
    # do not sort
    srcs = [
        "prelude.cu",
        "//framework:ir/numbers.h",
        "//framework:ir/philox.h",
        "//ops:primitive/scalar_maps.h",
        "//ops:primitive/summation.h",
        "status_block.h",
        "skeletons.cu",
        "attention.cu",
        "cumulative.cu",
        "window.cu",
    ],
)

oar_library(
    name = "kernels",
    srcs = [":oar_gpu_kernel_library"],
    hdrs = ["status_block.h"],
    visibility = layers("executor/gpu"),
    deps = ["//framework"],
)
