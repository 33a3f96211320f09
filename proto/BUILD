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
    name = "proto",
    srcs = glob(["*.c"]) + ["program.pb-c.c"],
    hdrs = glob(["*.h"]) + ["program.pb-c.h"],
    linkopts = ["-l:libprotobuf-c.a"],
    visibility = layers("framework"),
    deps = ["//base"],
)
