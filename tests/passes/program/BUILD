load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "decompose_test",
    deps = [
        "//tests/framework:programs",
        "//tests/ops:cases",
    ],
)

oar_test(
    name = "inference_test",
    deps = [
        "//passes",
        "//tests/framework:programs",
    ],
)
