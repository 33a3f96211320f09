load("//tools:rules.bzl", "layers", "oar_binary")

[
    oar_binary(
        name = name,
        srcs = [name + ".c"],
        visibility = layers(),
        deps = ["//api:oarlock"],
    )
    for name in [
        "classify",
        "custom_ops",
    ]
]
