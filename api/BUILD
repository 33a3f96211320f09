load("//tools:rules.bzl", "oar_binary", "oar_library")

package(default_visibility = ["//visibility:public"])

# All of Oarlock, for linking statically.
oar_library(
    name = "oarlock",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["jansson_stdin.c"],
    ),
    deps = [
        "//base",
        "//data",
        "//framework/ir",
        "//framework/model_file",
        "//include",
        "//ops",
        "//trainer",
    ],
)

# Lists the header's functions for the linker. The shared library takes from the archives only what
# they need, and exports nothing else, so that its own OpenBLAS, protobuf-c and zlib cannot clash
# with other copies in the host's process.
genrule(
    name = "exports",
    srcs = ["//include:oarlock.h"],
    outs = [
        "exports.flags",
        "exports.lds",
    ],
    cmd = r"""
        names=$$(sed -n '/^typedef/d; s/^[a-z][^(]*[ *]\(oar_[a-z0-9_]*\)(.*/\1/p' $<)
        printf -- '--undefined=%s\n' $$names > $(location exports.flags)
        echo "{ global: $$(printf '%s; ' $$names) local: *; };" > $(location exports.lds)
    """,
    visibility = ["//visibility:private"],
)

# The number rises with each release that changes a struct or a function of the header.
SONAME = "liboarlock.so.1"

oar_binary(
    name = SONAME,
    srcs = ["jansson_stdin.c"],
    additional_linker_inputs = [
        "exports.flags",
        "exports.lds",
    ],
    linkopts = [
        "-Wl,-soname," + SONAME,
        "-Wl,-rpath,$$ORIGIN",  # For the MPI plug-in.
        "-Wl,@$(location exports.flags)",
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--no-undefined-version,-z,defs",
        "-Wl,--wrap=stdin",
    ],
    linkshared = True,
    deps = [":oarlock"],
)

# A copy under the name that -loarlock finds.
genrule(
    name = "link",
    srcs = [SONAME],
    outs = ["liboarlock.so"],
    cmd = "cp $< $@",
)
