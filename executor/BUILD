load("//tools:layers.bzl", "later_layers", "oar_layer")
load("//tools:rules.bzl", "oar_library")

DEVICE_SOURCES = [
    "metric_totals.c",
    "plan.c",
]

DEVICE_HEADERS = [
    "device.h",
    "metric_totals.h",
    "plan.h",
]

# The interface that devices are written against. It comes before them, and the rest of this folder
# after them.
oar_library(
    name = "device",
    srcs = DEVICE_SOURCES,
    hdrs = DEVICE_HEADERS,
    visibility = ["//executor:__subpackages__"] + later_layers(),
    deps = [
        "//base",
        "//executor/collective",
        "//framework/ir",
        "//passes",
        "//passes/graph",
        "//passes/metrics",
        "//passes/schedule",
    ],
)

oar_layer(
    exclude = DEVICE_SOURCES + DEVICE_HEADERS,
    linkopts = ["-l:libz.a"],
    deps = [
        ":device",
        "//base",
        "//executor/collective",
        "//executor/collective/mpi",
        "//executor/cpu",
        "//executor/gpu/cuda",
        "//framework/ir",
        "//include",
        "//passes",
        "//passes/graph",
        "//passes/metrics",
        "//passes/print",
        "//passes/program",
        "//passes/schedule",
    ],
)
