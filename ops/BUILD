load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "ops",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = layers("passes"),
    deps = ["//framework"],
)
