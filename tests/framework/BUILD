load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")

oar_library(
    name = "programs",
    testonly = True,
    srcs = ["programs.c"],
    hdrs = ["programs.h"],
    visibility = TESTS,
    deps = [
        "//ops",
        "//tests/sketch",
    ],
)

[
    oar_test(
        name = source[:-len(".c")],
        data = ["//examples:fashion_mlp.pbtxt"],
        deps = [":programs"],
    )
    for source in glob(["*/*_test.c"])
]
