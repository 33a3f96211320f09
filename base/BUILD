load("//tools:rules.bzl", "layers", "oar_library")

oar_library(
    name = "base",
    srcs = glob(
        ["**/*.c"],
        exclude = ["spelling.c"],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["spelling.h"],
    ),
    linkopts = ["-pthread", "-lm", "-l:libjansson.a"],
    visibility = layers("api", "data", "executor", "framework", "ops", "passes", "proto", "trainer"),
    deps = [
        ":spelling",
        "//include",
    ],
)

# The command line links this too, so it depends on nothing else.
oar_library(
    name = "spelling",
    srcs = ["spelling.c"],
    hdrs = ["spelling.h"],
    visibility = layers("cli"),
)
