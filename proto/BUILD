load("//tools:layers.bzl", "later_layers")
load("//tools:rules.bzl", "oar_library")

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
    name = "proto",
    srcs = glob(["*.c"]) + ["program.pb-c.c"],
    hdrs = glob(["*.h"]) + ["program.pb-c.h"],
    linkopts = ["-l:libprotobuf-c.a"],
    visibility = later_layers(),
    deps = ["//base"],
)
