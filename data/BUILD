load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "data",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    copts = ["-O3"],  # For the loops that convert each batch.
    linkopts = ["-l:libjansson.a", "-l:libutf8proc.a", "-l:libz.a"],
    visibility = layers("api", "trainer"),
    deps = ["//framework"],
)
