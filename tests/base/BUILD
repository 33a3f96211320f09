load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")

oar_library(
    name = "process",
    testonly = True,
    srcs = ["process.c"],
    hdrs = ["process.h"],
    visibility = TESTS,
    deps = ["//tests:testing"],
)

oar_test(
    name = "cgroup_test",
    deps = [":process"],
)

oar_test(
    name = "file_test",
    deps = [":process"],
)

[oar_test(name = name) for name in [
    "arena_test",
    "error_test",
    "hash_table_test",
    "lock_test",
    "options_test",
    "printable_test",
    "suggest_test",
    "text_test",
]]
