workspace(name = "oarlock")

# Bazel's built-in rules load these repositories. Stand-ins let it build with no download.
[
    local_repository(
        name = name,
        path = "tools/offline",
    )
    for name in [
        "bazel_skylib",
        "remote_coverage_tools",
        "rules_cc",
        "rules_java",
        "rules_python",
    ]
]

load("//tools:cuda.bzl", "cuda_headers")

cuda_headers(name = "cuda")

load("//tools:mpi.bzl", "open_mpi")

open_mpi(name = "mpi")
