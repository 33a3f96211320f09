load("//tools:rules.bzl", "oar_binary")

# The command as packages hold it. It finds liboarlock.so beside itself, or in ../lib.
oar_binary(
    name = "oarlock",
    additional_linker_inputs = ["//api:liboarlock.so"],
    linkopts = [
        "$(location //api:liboarlock.so)",
        "-Wl,-rpath,$$ORIGIN:$$ORIGIN/../lib",
    ],
    deps = ["//cli:commands"],
)
