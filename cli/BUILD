load("//tools:rules.bzl", "oar_binary", "oar_library")

package(default_visibility = ["//visibility:public"])

# The command without the library, which packages link in as liboarlock.so.
oar_library(
    name = "commands",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    deps = [
        "//base:spelling",
        "//include",
    ],
    alwayslink = True,
)

oar_binary(
    name = "oarlock",
    data = ["//executor/collective/mpi:plugin"],
    linkopts = ["-Wl,-rpath,$$ORIGIN/../executor/collective/mpi"],
    deps = [
        ":commands",
        "//api:oarlock",
    ],
)
