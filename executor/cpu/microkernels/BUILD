load("//tools:layers.bzl", "later_layers")
load("//tools:rules.bzl", "oar_library")

X86 = "@bazel_tools//src/conditions:linux_x86_64"

INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": [
        "-mavx2",
        "-mf16c",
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
HEADERS = [
    "attention.h",
    "exponentials.h",
    "microkernels.h",
    "prefetch.h",
    "window.h",
]

DEPS = [
    "//base",
    "//framework/ir",
    "//ops/primitive",
]

[
    oar_library(
        name = name,
        srcs = glob(
            [
                "*.c",
                "*.h",
            ],
            exclude = HEADERS,
        ),
        hdrs = HEADERS,
        copts = flags + [
            "-DOAR_ISA=" + name,
            "-O3",
            # These flags let selections and square roots vectorise, and change no result.
            "-fno-trapping-math",
            "-fno-math-errno",
        ],
        tags = ["manual"],
        deps = DEPS,
    )
    for name, flags in INSTRUCTION_SETS.items()
]

oar_library(
    name = "microkernels",
    hdrs = HEADERS,
    visibility = later_layers(),
    deps = DEPS + [":baseline"] + select({
        X86: [
            ":avx2",
            ":avx512",
        ],
        "//conditions:default": [],
    }),
)
