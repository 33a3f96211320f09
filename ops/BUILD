load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "ops",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = layers("api", "passes"),
    deps = ["//framework"],
)
