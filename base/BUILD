load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "base",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    linkopts = ["-pthread", "-lm", "-l:libjansson.a"],
    visibility = layers("api", "data", "executor", "framework", "ops", "passes", "proto", "trainer"),
    deps = ["//include"],
)
