load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")
load(":suites.bzl", "executor_suites", "replica_suites")

package(default_visibility = TESTS)

exports_files(glob(["*_test.c"]))

oar_library(
    name = "random_graph",
    testonly = True,
    srcs = ["random_graph.c"],
    hdrs = ["random_graph.h"],
    deps = [
        "//ops",
        "//tests/sketch",
    ],
)

oar_library(
    name = "random_control",
    testonly = True,
    srcs = ["random_control.c"],
    hdrs = ["random_control.h"],
    deps = [":sharding"],
)

oar_library(
    name = "allocations",
    testonly = True,
    srcs = ["allocations.c"],
    hdrs = ["allocations.h"],
    linkopts = ["-Wl,--wrap=" + function for function in [
        "aligned_alloc",
        "calloc",
        "malloc",
        "mmap",
        "posix_memalign",
        "realloc",
    ]],
    alwayslink = True,
)

oar_library(
    name = "sharding",
    testonly = True,
    srcs = ["sharding.c"],
    hdrs = ["sharding.h"],
    deps = ["//tests/sketch"],
)

oar_test(
    name = "loop_passes_test",
    tags = ["threaded"],
    deps = [":sharding"],
)

oar_test(
    name = "memory_test",
    deps = [
        ":allocations",
        "//tests/sketch",
    ],
)

oar_test(
    name = "plan_cache_test",
    tags = ["threaded"],
    deps = [
        ":allocations",
        "//executor",
        "//executor/cpu",
        "//tests/sketch",
    ],
)

# This test defines its own registry, so the linker never takes the library's.
oar_test(
    name = "device_registry_test",
    tags = ["threaded"],
    deps = [
        "//executor",
        "//executor/cpu",
        "//tests/sketch",
    ],
)

executor_suites()

replica_suites()

oar_test(
    name = "sharded_loops_test",
    tags = ["threaded"],
    deps = [":sharding"],
)

oar_test(
    name = "scale_test",
    data = ["//bench:models"],
    deps = ["//tests/sketch"],
)
