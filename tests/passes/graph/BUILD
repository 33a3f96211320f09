load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "optimization_test",
    deps = ["//tests/passes:planned_sketch"],
)

oar_test(
    name = "verify_test",
    deps = [
        "//passes",
        "//tests/sketch",
    ],
)
