load("//tools:rules.bzl", "layers", "oar_library")

TENSOR_HEADERS = [
    "numbers.h",
    "philox.h",
    "tensor.h",
]

# GPU kernels are compiled with the text of these.
exports_files(
    [
        "numbers.h",
        "philox.h",
    ],
    visibility = layers("executor"),
)

oar_library(
    name = "tensor",
    srcs = ["tensor.c"],
    hdrs = TENSOR_HEADERS,
    visibility = layers("executor", "trainer"),
    deps = ["//base"],
)

oar_library(
    name = "framework",
    srcs = glob(
        ["*.c"],
        exclude = ["tensor.c"],
    ) + ["model_reader.h"],
    hdrs = glob(
        ["*.h"],
        exclude = TENSOR_HEADERS + ["model_reader.h"],
    ),
    linkopts = ["-l:libz.a"],
    visibility = layers("ops"),
    deps = [
        ":tensor",
        "//proto",
    ],
)
