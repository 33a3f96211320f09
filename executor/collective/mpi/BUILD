load("@mpi//:defs.bzl", "if_mpi")
load("//tools:layers.bzl", "later_layers")
load("//tools:rules.bzl", "oar_binary", "oar_library")

oar_library(
    name = "mpi",
    srcs = [
        "communicator.c",
        "plugin.h",
    ],
    hdrs = ["communicator.h"],
    linkopts = ["-ldl"],
    visibility = later_layers(),
    deps = [
        "//base",
        "//executor/collective",
        "//framework/ir",
        "//include",
    ] + if_mpi(["@mpi//:run_path"]),
)

[
    oar_binary(
        name = name,
        srcs = [
            "plugin.c",
            "plugin.h",
        ],
        linkopts = ["-pthread"],
        linkshared = True,
        deps = [
            "//include",
            "@mpi//:headers",
        ],
    )
    for name in if_mpi(["liboarlock_mpi.so"])
]

# This target is empty where there is no Open MPI.
filegroup(
    name = "plugin",
    srcs = if_mpi(["liboarlock_mpi.so"]),
    visibility = ["//visibility:public"],
)
