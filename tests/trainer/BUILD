load("//tools:rules.bzl", "layers", "oar_library", "oar_test")

oar_library(
    name = "fixtures",
    testonly = True,
    srcs = ["fixtures.c"],
    hdrs = ["fixtures.h"],
    visibility = layers(),
    deps = [
        "//api:oarlock",
        "//tests/base:process",
        "//trainer",
    ],
)

[
    oar_test(
        name = name,
        deps = [":fixtures"],
    )
    for name in [
        "checkpoint_test",
        "fit_test",
        "memory_test",
        "rehearsal_test",
        "resume_test",
    ]
]

oar_test(
    name = "large_checkpoint_test",
    size = "large",
    tags = ["full"],
    deps = [":fixtures"],
)
