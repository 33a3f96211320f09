load("//tools:rules.bzl", "oar_binary", "oar_library", "oar_test")

oar_library(
    name = "targets",
    testonly = True,
    srcs = ["targets.c"],
    hdrs = ["targets.h"],
    data = glob(["models/*.pbtxt"]) + ["//tests/data/formats:files"],
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "seeded_test",
    deps = [":targets"],
)

oar_library(
    name = "entry",
    testonly = True,
    srcs = ["fuzzer.c"],
    deps = [
        ":targets",
        "//tests/ops:cases",
    ],
    alwayslink = True,
)

# The fuzzer needs Clang, and is built by tools/fuzz.
oar_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":entry"],
)
