load("//tools:rules.bzl", "layers", "oar_library")

package(default_visibility = layers())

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
        "//framework",
        "//tests:testing",
    ],
)
