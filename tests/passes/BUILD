load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library")

oar_library(
    name = "planned_sketch",
    testonly = True,
    srcs = ["planned_sketch.c"],
    hdrs = ["planned_sketch.h"],
    visibility = TESTS,
    deps = [
        "//executor",
        "//passes",
        "//tests/sketch",
    ],
)
