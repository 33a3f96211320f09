load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_binary")

[
    oar_binary(
        name = name,
        srcs = [name + ".c"],
        visibility = TESTS,
        deps = [
            "//api:oarlock",
            "//include",
        ],
    )
    for name in [
        "classify",
        "custom_ops",
    ]
]
