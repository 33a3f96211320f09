load("//tools:rules.bzl", "layers", "oar_library")

X86 = "@bazel_tools//src/conditions:linux_x86_64"

INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": [
        "-mavx2",
        "-mfma",
    ],
    "avx512": [
        "-mavx512f",
        "-mavx512bw",
        "-mavx512dq",
        "-mavx512vl",
        "-mfma",
        "-mprefer-vector-width=512",
    ],
}

# The interface of the microkernels, which is the same for every instruction set.
MICROKERNEL_HEADERS = [
    "microkernels/microkernels.h",
    "microkernels/prefetch.h",
    "microkernels/window.h",
]

[
    oar_library(
        name = "microkernels_" + name,
        srcs = glob(
            ["microkernels/*"],
            exclude = MICROKERNEL_HEADERS,
        ),
        hdrs = MICROKERNEL_HEADERS,
        copts = flags + [
            "-DOAR_ISA=" + name,
            "-O3",
            # These let selections and square roots vectorise, and change no result.
            "-fno-trapping-math",
            "-fno-math-errno",
        ],
        tags = ["manual"],
        deps = ["//passes"],
    )
    for name, flags in INSTRUCTION_SETS.items()
]

oar_library(
    name = "cpu",
    srcs = glob(
        [
            "*.c",
            "*.h",
            "kernels/*",
        ],
        exclude = ["cpu.h"],
    ),
    hdrs = ["cpu.h"],
    linkopts = [
        "-l:libopenblas.a",
        "-Wl,--wrap=openblas_num_threads_env",  # See kernels/blas.c.
    ],
    visibility = layers("executor"),
    deps = [
        ":microkernels_baseline",
        "//executor:device",
    ] + select({
        X86: [
            ":microkernels_avx2",
            ":microkernels_avx512",
        ],
        "//conditions:default": [],
    }),
)
