load("@mpi//:defs.bzl", "if_mpi")
load("//tools:rules.bzl", "oar_test")
load(":defs.bzl", "oar_ranks_test")

[
    oar_test(
        name = name,
        data = [
            "mpirun",
            "tsan.supp",
        ],
        tags = ["threaded"],
        deps = ["//tests/cli:command"],
    )
    for name in if_mpi(["mpirun_test"])
]

oar_ranks_test(
    name = "batch_rules_test",
    src = "//tests/executor:batch_rules_test.c",
    ranks = {3: "vader"},
    tags = ["unsanitized"],  # It takes too long under a sanitizer.
    deps = ["//tests/executor:sharding"],
)

oar_ranks_test(
    name = "host_test",
    src = "host_test.c",
    ranks = {
        2: "tcp",  # Over TCP, a send completes even if its receiver is not ready.
        4: "vader",
    },
    tags = ["threaded"],
    deps = [
        "//tests/executor:sharding",
        "//tests/trainer:fixtures",
        "@mpi",
    ],
)
