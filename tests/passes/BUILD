load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "planned_sketch",
    testonly = True,
    srcs = ["planned_sketch.c"],
    hdrs = ["planned_sketch.h"],
    visibility = layers(),
    deps = [
        "//executor",
        "//passes",
        "//tests/sketch",
    ],
)
