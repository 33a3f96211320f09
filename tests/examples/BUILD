load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "c_examples_test",
    data = [
        "//examples/c:classify",
        "//examples/c:custom_ops",
    ],
    deps = ["//tests/base:process"],
)
