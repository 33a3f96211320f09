load("//tools:rules.bzl", "layers", "oar_library", "oar_test")

oar_library(
    name = "process",
    testonly = True,
    srcs = ["process.c"],
    hdrs = ["process.h"],
    visibility = layers(),
    deps = ["//tests:testing"],
)

oar_test(
    name = "base_test",
    deps = [":process"],
)
