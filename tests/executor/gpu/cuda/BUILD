load("@cuda//:defs.bzl", "if_cuda")
load("//tests/cuda_sim:defs.bzl", "oar_sim_suite", "oar_sim_test")
load("//tests/executor:suites.bzl", "executor_suites", "op_suites", "replica_suites")
load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "embedded_text", "oar_library")
load(":suites.bzl", "gpu_suites")

exports_files(
    glob(["*_test.c"]),
    visibility = TESTS,
)

embedded_text(
    name = "gpu_kernels",
    srcs = [
        "kernels.cu",
        "planted.cu",
    ],
)

oar_library(
    name = "gpu",
    testonly = True,
    srcs = if_cuda([
        "gpu.c",
        ":gpu_kernels",
    ]),
    hdrs = ["gpu.h"],
    visibility = TESTS,
    deps = [
        "//executor/gpu/cuda:libraries",
        "//tests:testing",
    ],
)

# Run by itself, this binary tests the machine's own GPU.
oar_sim_test(
    name = "api_test",
    srcs = [
        "api_blas.c",
        "api_kernels.c",
        "api_streams.c",
        "api_test.c",
        "api_test.h",
    ],
    deps = [
        ":gpu",
        "//framework/ir",
    ],
)

oar_sim_test(
    name = "libraries_test",
    tags = ["threaded"],
    deps = [
        "//executor/gpu/cuda:libraries",
        "//tests/base:process",
    ],
)

cc_library(
    name = "curand_words",
    testonly = True,
    srcs = if_cuda(["curand_words.cc"]),
    hdrs = ["curand_words.h"],
    # These features would need the C++ runtime.
    copts = [
        "-fno-exceptions",
        "-fno-sanitize=all",
    ],
    linkstatic = True,
    deps = ["@cuda//:headers"],
)

oar_sim_test(
    name = "curand_test",
    deps = [
        ":curand_words",
        "//framework/ir",
    ],
)

op_suites(test = oar_sim_suite)

executor_suites(
    devices = 3,
    env = {"OARLOCK_SIM_GRAPHS": "30"},
    test = oar_sim_suite,
)

oar_sim_suite(
    name = "replicas_test",
    srcs = ["//tests/executor:replicas_test.c"],
    devices = 8,
    deps = ["//tests/executor:sharding"],
)

replica_suites(
    devices = 8,
    env = {
        "OARLOCK_SIM_SEED": "1",
        "OARLOCK_SIM_GRAPHS": "40",
    },
    prefix = "more_",
    tags = ["full"],
    test = oar_sim_suite,
)

gpu_suites(test = oar_sim_suite)

oar_sim_test(
    name = "peers_test",
    data = ["//bench:models"],
    devices = 3,
    tags = ["threaded"],
    deps = [
        "//executor/gpu/cuda:libraries",
        "//tests/executor:sharding",
    ],
)

oar_sim_test(
    name = "lost_rank_test",
    devices = 2,
    tags = ["threaded"],
    deps = [
        "//executor/gpu/cuda:libraries",
        "//tests/base:process",
        "//tests/executor:sharding",
    ],
)

oar_sim_suite(
    name = "more_random_graphs_test",
    srcs = ["//tests/executor:random_graph_test.c"],
    env = {
        "OARLOCK_CUDA_DEBUG": "1",
        "OARLOCK_SIM_SEED": "1",
        "OARLOCK_SIM_GRAPHS": "300",
        "OARLOCK_TEST_SEED": "30",
    },
    tags = ["full"],
    deps = ["//tests/executor:random_graph"],
)

oar_library(
    name = "counted_calls",
    testonly = True,
    srcs = if_cuda(["counted_calls.c"]),
    hdrs = ["counted_calls.h"],
    deps = [
        "//executor/gpu/cuda:libraries",
        "//tests:testing",
    ],
)

oar_sim_test(
    name = "loop_launches_test",
    devices = 2,
    tags = ["threaded"],
    deps = [
        ":counted_calls",
        "//tests/base:process",
        "//tests/executor:sharding",
    ],
)

oar_sim_test(
    name = "device_test",
    data = [
        "//bench:models",
        "//cli:oarlock",
    ],
    devices = 2,
    tags = ["threaded"],
    deps = [
        ":counted_calls",
        "//tests/base:process",
        "//tests/sketch",
    ],
)

oar_sim_suite(
    name = "benchmark_test",
    srcs = ["benchmark_test.c"],
    data = ["//bench:models"],
    spills = False,
    deps = ["//tests/sketch"],
)
