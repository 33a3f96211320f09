load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "repeatability_test",
    tags = ["threaded"],
    deps = ["//tests/sketch"],
)

oar_test(
    name = "streaming_test",
    deps = ["//tests/sketch"],
)

oar_test(
    name = "loop_test",
    tags = ["threaded"],
    deps = [
        "//tests/executor:allocations",
        "//tests/sketch",
    ],
)

oar_test(
    name = "loop_slicing_test",
    tags = ["threaded"],
    deps = [
        "//executor/cpu",
        "//tests/passes:planned_sketch",
    ],
)

oar_test(
    name = "matmul_test",
    tags = ["threaded"],
    deps = ["//tests/sketch"],
)

oar_test(
    name = "jit_test",
    deps = [
        "//executor/cpu",
        "//executor/cpu/jit",
        "//framework/ir",
        "//tests/executor:random_graph",
    ],
)

oar_test(
    name = "amx_test",
    deps = [
        "//executor/cpu",
        "//executor/cpu/kernels",
    ],
)
