load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "dry_run_test",
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "fit_test",
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "resume_test",
    deps = ["//tests/trainer:fixtures"],
)
