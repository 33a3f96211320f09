load("//tools:rules.bzl", "oar_library", "oar_test")

oar_library(
    name = "command",
    testonly = True,
    srcs = ["command.c"],
    hdrs = ["command.h"],
    data = ["//cli:oarlock"],
    deps = ["//tests/trainer:fixtures"],
)

[
    oar_test(
        name = name,
        deps = [":command"],
    )
    for name in [
        "commands_test",
        "train_test",
    ]
]

oar_test(
    name = "fashion_test",
    data = ["//examples:fashion_mlp.pbtxt"],
    tags = ["full"],
    deps = [":command"],
)
