load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "trainer",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers("api"),
    deps = ["//data", "//executor"],
)
