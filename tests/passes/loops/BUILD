load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "loops_test",
    deps = [
        "//ops/primitive",
        "//tests/passes:planned_sketch",
    ],
)
