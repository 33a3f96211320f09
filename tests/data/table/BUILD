load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "table_test",
    deps = ["//tests/trainer:fixtures"],
)
