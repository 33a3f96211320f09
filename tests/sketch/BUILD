load("//tools:layers.bzl", "TESTS")
load("//tools:rules.bzl", "oar_library")

package(default_visibility = TESTS)

oar_library(
    name = "sketch",
    testonly = True,
    srcs = [
        "notation.c",
        "notation.h",
        "plan_json.c",
        "sketch.c",
        "trial.c",
    ],
    hdrs = [
        "plan_json.h",
        "sketch.h",
        "trial.h",
    ],
    deps = [
        "//api:oarlock",
        "//framework/ir",
        "//tests:testing",
    ],
)
