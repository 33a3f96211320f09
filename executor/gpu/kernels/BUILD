load("//tools:layers.bzl", "later_layers")
load("//tools:rules.bzl", "embedded_text", "oar_library")

# The templates that generated kernels call, as one string of source. Device code has no #include,
# so each file comes after those that it uses.
embedded_text(
    name = "oar_gpu_kernel_library",
    # do not sort
    srcs = [
        "//framework/ir:numbers.h",
        "//framework/ir:philox.h",
        "//ops/primitive:key_hash.h",
        "//ops/primitive:scalar_maps.h",
        "//ops/primitive:summation.h",
        "tiling.h",
        "status_block.h",
        "scalar_functions.cu",
        "long_sum.cu",
        "vectors.cu",
        "thread_mappings.cu",
        "status_block.cu",
        "indexing.cu",
        "last_occurrence.cu",
        "attention.cu",
        "cumulative.cu",
        "implicit_gemm.cu",
        "window.cu",
    ],
)

oar_library(
    name = "kernels",
    srcs = [":oar_gpu_kernel_library"],
    hdrs = [
        "library.h",
        "status_block.h",
        "tiling.h",
    ],
    visibility = later_layers(),
    deps = ["//framework/ir"],
)
