load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "checkpoint_test",
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "large_checkpoint_test",
    size = "large",
    tags = ["full"],
    deps = ["//tests/trainer:fixtures"],
)
