load("//tools:rules.bzl", "layers", "oar_library")

TENSOR_HEADERS = [
    "numbers.h",
    "philox.h",
    "tensor.h",
]

oar_library(
    name = "tensor",
    srcs = ["tensor.c"],
    hdrs = TENSOR_HEADERS,
    visibility = layers("executor", "trainer"),
    deps = ["//base"],
)
