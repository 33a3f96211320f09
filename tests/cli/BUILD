load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")

oar_library(
    name = "command",
    testonly = True,
    srcs = ["command.c"],
    hdrs = ["command.h"],
    data = ["//cli:oarlock"],
    visibility = TESTS,
    deps = ["//tests/trainer:fixtures"],
)

oar_test(
    name = "commands_test",
    deps = [":command"],
)

oar_test(
    name = "format_1_test",
    data = glob(["format_1/*"]),
    deps = [":command"],
)

oar_test(
    name = "interruption_test",
    tags = ["unsanitized"],  # It starts many processes, for code that resume_test covers.
    deps = [":command"],
)

oar_test(
    name = "train_test",
    tags = ["threaded"],
    deps = [":command"],
)

oar_test(
    name = "fashion_images_test",
    size = "enormous",
    data = [
        "//examples:fashion_cnn.pbtxt",
        "//examples:fashion_resnet.pbtxt",
    ],
    tags = ["full"],
    deps = [":command"],
)

oar_test(
    name = "fashion_test",
    data = ["//examples:fashion_mlp.pbtxt"],
    tags = ["full"],
    deps = [":command"],
)

oar_test(
    name = "table_test",
    deps = [":command"],
)
