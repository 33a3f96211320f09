load("//tools:rules.bzl", "layers", "oar_library")

# What devices are written against.
oar_library(
    name = "device",
    srcs = [
        "cgroup.c",
        "memory.c",
        "plan.c",
        "pool.c",
        "team.c",
        "watchdog.c",
    ],
    hdrs = [
        "cgroup.h",
        "clock.h",
        "device.h",
        "memory.h",
        "plan.h",
        "pool.h",
        "tally.h",
        "team.h",
        "watchdog.h",
    ],
    copts = ["-O3"],  # For the loops that sum.
    linkopts = ["-pthread"],
    visibility = layers("executor"),
    deps = ["//passes"],
)

oar_library(
    name = "executor",
    srcs = [
        "agreement.c",
        "capacity.c",
        "devices.c",
        "devices.h",
        "executor.c",
        "files.c",
        "inspect.c",
        "internal.h",
        "metrics.c",
        "open_sizes.c",
        "open_sizes.h",
        "plan_cache.c",
        "process_team.c",
        "profile.c",
        "replicas.c",
        "state.c",
        "steps.c",
        "summary.c",
        "summary.h",
        "thread_team.c",
    ],
    hdrs = ["executor.h"],
    linkopts = ["-l:libjansson.a"],
    visibility = layers("api", "trainer"),
    deps = [
        ":device",
        "//executor/cpu",
        "//executor/cuda",
        "//executor/mpi:team",
    ],
)
