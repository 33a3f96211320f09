load("//tools:rules.bzl", "layers", "oar_library")

# What devices are written against.
oar_library(
    name = "device",
    srcs = [
        "memory.c",
        "memory.h",
        "plan.c",
    ],
    hdrs = [
        "device.h",
        "plan.h",
        "tally.h",
    ],
    visibility = layers("executor"),
    deps = ["//passes"],
)

oar_library(
    name = "executor",
    srcs = [
        "devices.c",
        "devices.h",
        "executor.c",
        "inspect.c",
        "internal.h",
        "plan_cache.c",
        "state.c",
    ],
    hdrs = ["executor.h"],
    visibility = layers("api", "trainer"),
    deps = [
        ":device",
        "//executor/cpu",
        "//executor/cuda",
    ],
)
