load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library")

oar_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.c"],
    hdrs = ["testing.h"],
    linkopts = ["-lcmocka"],
    visibility = TESTS,
    deps = ["//base"],
)
