load("//tools:rules.bzl", "layers", "oar_library")

exports_files(["program.proto"])

genrule(
    name = "generate",
    srcs = ["program.proto"],
    outs = [
        "program.pb-c.c",
        "program.pb-c.h",
    ],
    cmd = "protoc --c_out=$(GENDIR) $<",
)

oar_library(
    name = "file_kind",
    srcs = ["file_kind.c"],
    hdrs = ["file_kind.h"],
    visibility = layers("trainer"),
)

oar_library(
    name = "utf8",
    srcs = ["utf8.c"],
    hdrs = ["utf8.h"],
    visibility = layers("framework", "trainer"),
    deps = ["//base"],
)

oar_library(
    name = "proto",
    srcs = glob(
        ["*.c"],
        exclude = [
            "file_kind.c",
            "utf8.c",
        ],
    ) + ["program.pb-c.c"],
    hdrs = glob(["*.h"]) + ["program.pb-c.h"],
    linkopts = ["-l:libprotobuf-c.a"],
    visibility = layers("framework"),
    deps = [
        ":file_kind",
        ":utf8",
        "//base",
    ],
)
