"""Macros that link many test suites into one program, which keeps the check's bundle small."""

load("@cuda//:defs.bzl", "CUDA_FOUND")
load("//tools:rules.bzl", "oar_binary", "oar_library")

def linked_suite(name, srcs, deps, tags = []):
    """A test whose main() is called suite_NAME(). Long ones are left out."""
    if "full" not in tags:
        oar_library(
            name = name,
            testonly = True,
            srcs = srcs,
            copts = ["-Dmain=suite_" + name, "-Wno-missing-prototypes"],
            deps = deps + ["//tests:testing"],
            alwayslink = True,
        )

def command_with_suites(name):
    """The command, with all the suites that its package has declared, and their list."""
    if not CUDA_FOUND:
        return
    suites = sorted(native.existing_rules().keys())
    native.genrule(
        name = "suites",
        outs = ["suites.txt"],
        cmd = "echo %s > $@" % " ".join(suites),
    )
    oar_binary(
        name = name,
        testonly = True,
        srcs = ["libraries.c", "libraries.h", "main.c"],
        linkopts = ["-Wl,--wrap=main,--wrap=_cmocka_run_group_tests"] +
                   ["-Wl,--export-dynamic-symbol=suite_" + suite for suite in suites],
        deps = ["//cli:commands"] + suites + [
            "//api:oarlock",
            "//executor/gpu/cuda:libraries",
            "//tests:testing",
        ],
    )
