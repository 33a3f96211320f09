load("@cuda//:defs.bzl", "if_cuda")
load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "embedded_text", "oar_binary")
load(":defs.bzl", "oar_sim_test", "stand_in")

package(default_visibility = TESTS + ["//tools:__pkg__"])

exports_files(["then_nvrtc.sh"])

filegroup(
    name = "cuda_sim",
    testonly = True,
    srcs = if_cuda([
        ":libcublas.so.13",
        ":libcuda.so.1",
        ":libnccl.so.2",
        ":libnvrtc.so.13",
    ]),
)

stand_in(
    name = "libcuda.so.1",
    srcs = [
        "abi.h",
        "context.c",
        "driver.h",
        "errors.c",
        "fiber.c",
        "fiber.h",
        "graph.c",
        "grid.c",
        "grid.h",
        "image.h",
        "memory.c",
        "module.c",
        "queue.c",
        "stream.c",
    ],
    deps = ["//executor/gpu/cuda:libraries"],
)

stand_in(
    name = "libnvrtc.so.13",
    srcs = [
        "compile.c",
        "compile.h",
        "image.h",
        "nvrtc.c",
        ":sim_prelude",
    ],
    deps = ["//executor/gpu/cuda:libraries"],
)

stand_in(
    name = "libcublas.so.13",
    srcs = [
        "cublas.c",
        "driver.h",
        "gemm.c",
        "gemm.h",
        ":libcuda.so.1",
    ],
    deps = [
        "//executor/gpu/cuda:libraries",
        "//framework/ir",
    ],
)

stand_in(
    name = "libnccl.so.2",
    srcs = [
        "driver.h",
        "nccl.c",
        ":libcuda.so.1",
    ],
    deps = ["//executor/gpu/cuda:libraries"],
)

embedded_text(
    name = "sim_prelude",
    srcs = [
        "abi.h",
        "prelude.cuh",
    ],
)

[
    oar_binary(
        name = name,
        srcs = [name + ".c"],
        deps = ["//executor/gpu/cuda:libraries"],
    )
    for name in if_cuda(["check_kernels"])
]

oar_sim_test(
    name = "planted_test",
    devices = 2,
    deps = [
        "//tests/base:process",
        "//tests/executor/gpu/cuda:gpu",
    ],
)

oar_sim_test(
    name = "simulator_test",
    data = [
        ":check_kernels",
        "//tools:cuda-sim",
    ],
    devices = 2,
    tags = ["threaded"],
    deps = [
        "//tests/base:process",
        "//tests/executor/gpu/cuda:gpu",
    ],
)
