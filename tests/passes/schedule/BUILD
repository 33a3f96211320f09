load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "verify_test",
    deps = [
        "//executor",
        "//passes",
        "//tests/sketch",
    ],
)

oar_test(
    name = "fusion_test",
    deps = ["//tests/passes:planned_sketch"],
)

oar_test(
    name = "images_test",
    deps = ["//tests/passes:planned_sketch"],
)

oar_test(
    name = "loop_test",
    deps = [
        "//passes/print",
        "//tests/passes:planned_sketch",
    ],
)

oar_test(
    name = "verify_loop_test",
    deps = [
        "//passes/schedule",
        "//tests/passes:planned_sketch",
    ],
)

oar_test(
    name = "in_place_test",
    deps = [
        "//passes/print",
        "//tests/passes:planned_sketch",
    ],
)

oar_test(
    name = "verify_in_place_test",
    deps = [
        "//passes/schedule",
        "//tests/passes:planned_sketch",
    ],
)
