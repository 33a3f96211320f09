load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "launcher_test",
    deps = ["//tests/cli:command"],
)

oar_test(
    name = "stall_test",
    tags = ["threaded"],
    deps = ["//tests/executor:sharding"],
)
