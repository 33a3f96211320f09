load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "recognize_test",
    deps = [
        "//passes/program",
        "//tests/sketch",
    ],
)
