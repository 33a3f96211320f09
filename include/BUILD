load("//tools:rules.bzl", "oar_library")

package(default_visibility = ["//visibility:public"])

exports_files(["oarlock.h"])

# The public vocabulary (errors, element types, feeds), which every layer may include.
oar_library(
    name = "include",
    hdrs = ["oarlock.h"],
    includes = ["."],
)
