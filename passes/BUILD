load("//tools:rules.bzl", "layers", "oar_library")

PUBLIC_HEADERS = [
    "compile.h",
    "cost.h",
    "loss_check.h",
    "metrics.h",
    "passes.h",
    "print.h",
    "schedule.h",
]

oar_library(
    name = "passes",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = layers("executor"),
    deps = ["//ops"],
)
