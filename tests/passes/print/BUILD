load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "plan_json_test",
    deps = ["//tests/sketch"],
)
