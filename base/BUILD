load("//tools:layers.bzl", "later_layers", "oar_layer")
load("//tools:rules.bzl", "oar_library")

oar_layer(
    exclude = ["spelling.*"],
    linkopts = [
        "-pthread",
        "-lm",
        "-l:libjansson.a",
    ],
    deps = [
        ":spelling",
        "//include",
    ],
)

# The command line links this library too, so it depends on nothing else.
oar_library(
    name = "spelling",
    srcs = ["spelling.c"],
    hdrs = ["spelling.h"],
    visibility = later_layers() + ["//cli:__pkg__"],
)
