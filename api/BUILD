load("//tools:rules.bzl", "oar_library")

# The public vocabulary (errors, element types, feeds), which every layer speaks.
oar_library(
    name = "header",
    hdrs = ["oarlock.h"],
    includes = ["."],
    visibility = ["//visibility:public"],
)
