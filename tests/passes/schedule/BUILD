load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "verify_test",
    deps = [
        "//executor",
        "//passes",
        "//tests/sketch",
    ],
)
