load("//tools:rules.bzl", "layers", "oar_library", "oar_test")

oar_library(
    name = "programs",
    testonly = True,
    srcs = ["programs.c"],
    hdrs = ["programs.h"],
    visibility = layers(),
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
