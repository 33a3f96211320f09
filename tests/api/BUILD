load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "model_file_test",
    data = ["//examples:fashion_mlp.pbtxt"],
    deps = [
        "//api:oarlock",
        "//tests/base:process",
    ],
)

oar_test(
    name = "ops_test",
    data = ["//docs:ops.md"],
    deps = [
        "//api:oarlock",
        "//tests/base:process",
    ],
)

oar_test(
    name = "exports_test",
    data = [
        "//api:liboarlock.so",
        "//include:oarlock.h",
    ],
    tags = ["unsanitized"],
    deps = ["//tests/base:process"],
)

oar_test(
    name = "struct_size_test",
    deps = ["//api:oarlock"],
)
