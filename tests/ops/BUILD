load("//tests/executor:suites.bzl", "op_suites")
load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library", "oar_test")

package(default_visibility = TESTS)

exports_files(glob(["*_test.c"]))

[genrule(
    name = "all_" + folder,
    srcs = glob([folder + "/*/*.inc"]),
    outs = ["all_%s.inc" % folder],
    cmd = "cat $(SRCS) > $@",
) for folder in [
    "answers",
    "cases",
]]

oar_library(
    name = "answers",
    testonly = True,
    textual_hdrs = ["all_answers.inc"],
    deps = [":cases"],
)

oar_library(
    name = "cases",
    testonly = True,
    srcs = [
        "all_cases.inc",
        "cases.c",
    ],
    hdrs = ["cases.h"],
    deps = [
        "//ops",
        "//tests/sketch",
    ],
)

oar_test(
    name = "gradient_test",
    deps = [":cases"],
)

oar_test(
    name = "registry_test",
    data = ["//docs:pages"],
    deps = [
        "//ops",
        "//tests/base:process",
    ],
)

op_suites()
