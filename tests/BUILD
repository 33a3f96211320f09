load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.c"],
    hdrs = ["testing.h"],
    linkopts = ["-lcmocka"],
    visibility = layers(),
    deps = ["//base"],
)
