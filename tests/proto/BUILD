load("//tools:rules.bzl", "oar_test")

oar_test(
    name = "protoc_test",
    data = ["//proto:program.proto"],
    deps = [
        "//proto",
        "//tests/base:process",
    ],
)

oar_test(
    name = "document_test",
    deps = [
        "//proto",
        "//tests/base:process",
    ],
)
