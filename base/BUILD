load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "base",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = layers("api", "executor", "framework", "ops", "passes", "proto", "trainer"),
    deps = ["//api:header"],
)
