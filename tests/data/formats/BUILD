load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "array_test",
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "raw_array_test",
    deps = ["//data"],
)

filegroup(
    name = "files",
    srcs = glob(["files/*"]),
    visibility = TESTS,
)
