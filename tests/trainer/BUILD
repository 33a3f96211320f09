load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")

oar_library(
    name = "fixtures",
    testonly = True,
    srcs = ["fixtures.c"],
    hdrs = ["fixtures.h"],
    visibility = TESTS,
    deps = [
        "//api:oarlock",
        "//tests/base:process",
        "//trainer",
    ],
)

oar_test(
    name = "out_of_memory_test",
    deps = [":fixtures"],
)
