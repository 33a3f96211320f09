load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "dataset_test",
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "mapped_test",
    tags = ["full"],
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "shuffle_test",
    deps = ["//data"],
)

oar_test(
    name = "subset_test",
    deps = ["//data"],
)
