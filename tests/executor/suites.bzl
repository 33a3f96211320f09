"""The suites that every device must pass. Each device declares them, with its own kind of test.

They read these from the environment:
    OARLOCK_TEST_DEVICES  what to run on, by default "cpu"
    OARLOCK_TEST_GRAPHS   how many random graphs to try
    OARLOCK_TEST_SEED     the seed of the first
"""

load("//tools:rules.bzl", "COPTS")

def _cpu_test(name, deps, **kwargs):
    native.cc_test(name = name, copts = COPTS, deps = deps + ["//tests:testing"], **kwargs)

def _declare(suites, prefix = "", test = _cpu_test, tags = [], **kwargs):
    for source, deps, own_tags in suites:
        test(
            name = prefix + source.split(":")[1][:-len(".c")],
            srcs = [source],
            deps = deps,
            tags = tags + own_tags,
            **kwargs
        )

def op_suites(**kwargs):
    """Declares the tests of single ops. Takes `prefix`, a `test` macro, and that macro's arguments."""
    _declare([
        ("//tests/ops:accuracy_test.c", ["//tests/sketch"], []),
        ("//tests/ops:agreement_test.c", ["//tests/ops:cases"], []),
        ("//tests/ops:answers_test.c", ["//tests/ops:answers"], []),
        ("//tests/ops:image_layers_test.c", ["//tests/sketch"], []),
        ("//tests/ops:long_sums_test.c", ["//tests/executor:sharding"], []),
        ("//tests/ops:window_test.c", ["//tests/sketch"], []),
    ], **kwargs)

def executor_suites(**kwargs):
    """Declares the tests of whole programs and of the executor's calls. Arguments as above."""
    sketch = ["//tests/sketch"]
    _declare([
        ("//tests/executor:calls_test.c", sketch, ["threaded"]),
        ("//tests/executor:control_test.c", sketch, []),
        ("//tests/executor:failure_test.c", sketch, ["threaded"]),
        ("//tests/executor:huge_test.c", sketch, ["full"]),
        ("//tests/executor:in_place_test.c", ["//tests/executor:sharding"], []),
        ("//tests/executor:large_bodies_test.c", sketch, []),
        ("//tests/executor:metrics_test.c", sketch, []),
        ("//tests/executor:precision_test.c", ["//tests/executor:sharding"], []),
        ("//tests/executor:random_control_test.c", ["//tests/executor:random_control"], ["threaded"]),
        ("//tests/executor:random_graph_test.c", ["//tests/executor:random_graph"], ["threaded"]),
        ("//tests/executor:randomness_test.c", sketch, ["threaded"]),
        ("//tests/executor:steady_test.c", sketch + ["//tests/executor:allocations"], []),
        ("//tests/executor:training_test.c", sketch, []),
        ("//tests/executor:user_op_test.c", sketch, ["threaded"]),
    ], **kwargs)

def replica_suites(**kwargs):
    """Declares the tests of replicas. They need 8 devices, unless OARLOCK_TEST_REPLICAS is lower."""
    _declare([
        ("//tests/executor:batch_rules_test.c", ["//tests/executor:sharding"], ["threaded"]),
        ("//tests/executor:replicas_test.c", ["//tests/executor:sharding"], ["threaded"]),
        ("//tests/executor:sparse_test.c", ["//tests/executor:sharding"], ["threaded"]),
    ], **kwargs)
