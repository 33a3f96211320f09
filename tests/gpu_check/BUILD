load("//tests/executor:suites.bzl", "executor_suites", "op_suites", "replica_suites")
load("//tests/executor/gpu/cuda:suites.bzl", "gpu_suites")
load(":defs.bzl", "command_with_suites", "linked_suite")

op_suites(test = linked_suite)

executor_suites(test = linked_suite)

replica_suites(test = linked_suite)

gpu_suites(test = linked_suite)

command_with_suites(name = "oarlock")
