"""The C rules that every package uses, so that all code is built alike."""

COPTS = [
    "-std=c11",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wshadow",
    "-Wstrict-prototypes",
    "-Wmissing-prototypes",
    "-Wvla",
    "-Wno-missing-field-initializers",
    # A result must not depend on whether the compiler chose to fuse a multiply and an add.
    "-ffp-contract=off",
    # Position-independent code would otherwise inline no function that other files can call.
    "-fno-semantic-interposition",
]

def oar_library(name, copts = [], **kwargs):
    native.cc_library(name = name, copts = COPTS + copts, linkstatic = True, **kwargs)

def oar_binary(name, copts = [], **kwargs):
    native.cc_binary(name = name, copts = COPTS + copts, **kwargs)

def oar_test(name, srcs = [], deps = [], size = "medium", **kwargs):
    """A cmocka test in NAME.c. Tags: `full` (long or huge), `threaded` (also run under TSan)."""
    native.cc_test(
        name = name,
        srcs = [name + ".c"] + srcs,
        copts = COPTS,
        size = size,
        deps = deps + ["//tests:testing"],
        **kwargs
    )

def embedded_text(name, srcs):
    """NAME.c, which defines `const char NAME[]` as the files' text."""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".c"],
        cmd = """{
            echo 'const char %s[] = {'
            cat $(SRCS) | od -An -v -tx1 | sed "s/ \\(..\\)/'\\\\\\\\x\\1',/g"
            echo '0};'
        } > $@""" % name,
    )
