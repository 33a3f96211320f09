load("//tools:layers.bzl", "oar_layer")

oar_layer(
    linkopts = [
        "-l:libopenblas.a",
        "-Wl,--wrap=openblas_num_threads_env",  # See blas.c.
    ],
    deps = [
        "//base",
        "//executor/cpu/jit",
        "//executor/cpu/microkernels",
        "//framework/ir",
        "//ops/primitive",
        "//passes/print",
        "//passes/schedule",
    ],
)
