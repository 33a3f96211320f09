load("@mpi//:defs.bzl", "if_mpi")
load("//tools:rules.bzl", "layers", "oar_binary", "oar_library")

oar_library(
    name = "communicator",
    srcs = [
        "plugin.h",
        "communicator.c",
    ],
    hdrs = ["communicator.h"],
    linkopts = ["-ldl"],
    visibility = layers("executor"),
    deps = ["//executor:device"] + if_mpi(["@mpi//:run_path"]),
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

# Empty where there is no Open MPI.
filegroup(
    name = "plugin",
    srcs = if_mpi(["liboarlock_mpi.so"]),
    visibility = ["//visibility:public"],
)
