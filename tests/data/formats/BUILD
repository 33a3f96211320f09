load("//tools:rules.bzl", "layers", "oar_test")

oar_test(
    name = "array_test",
    deps = ["//tests/trainer:fixtures"],
)

filegroup(
    name = "files",
    srcs = glob(["files/*"]),
    visibility = layers(),
)
