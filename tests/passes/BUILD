load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "optimization_test",
    deps = [
        "//executor",
        "//passes",
        "//tests/sketch",
    ],
)

oar_test(
    name = "inference_test",
    deps = ["//tests/framework:programs"],
)

oar_test(
    name = "decompose_test",
    deps = [
        "//tests/framework:programs",
        "//tests/ops:cases",
    ],
)
